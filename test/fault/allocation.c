/* Each allocation of a whole conversation fails in turn. */
#include "interposer.h"
#include "usage.h"
#include "work.h"
#include <string.h>

#define AREA (128 * KIB)
#define BURST 6

static int64_t await_messages(struct end *end, struct process *parent, int64_t count)
{
    (void)end, (void)parent;
    assert_soon(messages_sunk() >= count);
    return messages_sunk();
}

/* A send that ended well must arrive. */
static struct trial converse(struct end *end, struct other *other, bool dials)
{
    unsigned before = dials ? (unsigned)errand_run(other, await_messages, 0) : messages_sunk();
    struct trial made =
        dials ? run_trial(end, &other->card, PATIENCE_MS) : other_run_trial(other, end, PATIENCE_MS);
    if (!made.status && dials)
        errand_run(other, await_messages, before + 1);
    else if (!made.status)
        await_messages(end, NULL, before + 1);
    return made;
}

/* Returns whether an allocation failed. */
static bool converse_short_of_memory(struct other *other, bool dials, int spared, int count)
{
    struct setup setup = {.length = AREA};
    struct end end = dials ? (struct end){0} : end_open(setup);
    struct trial made = {0};
    interposer_fail(spared, count);
    int status = dials ? end_try_open(&end, setup) : 0;
    if (!status)
        made = converse(&end, other, dials);
    bool failed = interposer_stop();
    if (status) {
        assert_status(status, -ENOMEM);
        assert_error_names("memory");
    } else if (made.status) {
        /* The other side may learn only that the connection was lost, and a burst may take the sentence. */
        bool is_clear = dials && count == 1 ? strstr(made.why, "memory") != NULL : made.status != -ETIMEDOUT;
        if (!failed || !is_clear)
            fail_at(HERE, "with allocation %d failing, status %d: %s", spared, made.status, made.why);
        made = converse(&end, other, dials);
        if (made.status)
            fail_at(HERE, "no recovery from the failure of allocation %d: %s", spared, made.why);
    }
    end_close(&end);
    return failed;
}

static void fail_each_in_turn(bool dials)
{
    struct other other = other_start((struct setup){.length = AREA});
    struct end first = end_open((struct setup){.length = AREA});
    assert_ok(converse(&first, &other, dials).status);
    end_close(&first);
    size_t fds = usage_now().fds;
    interposer_install();
    /* A slow machine takes a sample, which TEST_SEED shifts. */
    int stride = slowed(1), spared = (int)(test_seed() % (unsigned)stride);
    for (; converse_short_of_memory(&other, dials, spared, 1); spared += stride)
        if (is_thorough() || setup_count() > 1)
            converse_short_of_memory(&other, dials, spared, BURST);
    assert_in_range(spared, 10, 1000);
    assert_soon(usage_now().fds <= fds);
    other_finish(&other);
}

TEST_WITHIN(in_the_caller, 300)
{
    fail_each_in_turn(true);
}

TEST_WITHIN(in_the_listener, 300)
{
    fail_each_in_turn(false);
}

#define LAST_MESSAGES 3

static int64_t send_last_messages(struct end *end, struct process *parent, int64_t unused)
{
    (void)unused;
    for (uint64_t tag = 0; tag <= LAST_MESSAGES; tag++)
        assert_ok(xfer_send(end->peer, tag, end->data, tag < LAST_MESSAGES ? AREA : 8, OPTIONS(.channel = 1),
                            NULL));
    barrier(parent);
    barrier(parent);
    return xfer_peer_close(end->peer, 0, PATIENCE_MS);
}

/* A closing peer's long messages are fetched ahead of their receives. */
TEST(leaves_no_silent_gap_among_a_closing_peers_messages)
{
    struct setup setup = {.length = AREA};
    interposer_install();
    struct duo duo = duo_open(setup);
    struct end *end = &duo.end;
    const xfer_options *options = OPTIONS(.channel = 1);
    for (int spared = 0, failed = true; failed; spared++) {
        xfer_request *request;
        errand_start(&duo.other, send_last_messages, 0);
        barrier(duo.other.process);
        assert_ok(
            xfer_probe(end->agent, end->peer, LAST_MESSAGES, XFER_EXACT_TAG, options, PATIENCE_MS, NULL));
        interposer_fail(spared, 1);
        barrier(duo.other.process);
        for (int64_t until = now_ms() + GLANCE_MS; !peer_info(end->peer).status && now_ms() < until;)
            xfer_progress(end->agent, 1);
        failed = interposer_stop();
        uint64_t whole = 0;
        while (!xfer_recv(end->agent, end->peer, 0, 0, end->data, AREA, options, &request))
            whole += !xfer_wait(request, PATIENCE_MS, NULL);
        if (whole != LAST_MESSAGES + 1)
            assert_status(peer_info(end->peer).status, -ENOMEM);
        assert_ok((int)errand_wait(&duo.other));
        assert_ok(xfer_peer_close(end->peer, 0, PATIENCE_MS));
        end_dial(end, &duo.other.card);
        other_dial(&duo.other, end);
    }
    duo_close(&duo);
}
