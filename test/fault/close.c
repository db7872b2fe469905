/* Closing with work pending, whatever state the peer is in. */
#include "usage.h"
#include "work.h"

#define TIMEOUT_MS 50
/* Far less than any wait for the peer itself would take. */
#define SLACK_MS slowed(5000)
#define MESSAGES 1000

/* Of the peer or of the agent, and gracefully or not. */
#define CLOSES 4

static void close_in_time(struct end *end, struct pending *pending, int way)
{
    unsigned flags = way & 1 ? XFER_ABORT : 0;
    int64_t deadline = now_ms() + TIMEOUT_MS + SLACK_MS;
    for (size_t i = 0; i < PENDING_REQUESTS; i++)
        assert_ok(xfer_release(pending->requests[i]));
    int status = way & 2 ? xfer_agent_close(end->agent, XFER_FORCE | flags, TIMEOUT_MS)
                         : xfer_peer_close(end->peer, flags, TIMEOUT_MS);
    if (status != -ETIMEDOUT || flags)
        assert_ok(status);
    assert_in_range(now_ms(), 0, deadline);
    if (!(way & 2)) {
        assert_ok(xfer_region_close(end->remote, 0));
        assert_ok(xfer_region_close(end->region, PATIENCE_MS));
        /* Without XFER_FORCE, this fails if any request is left. */
        assert_ok(xfer_agent_close(end->agent, 0, PATIENCE_MS));
    }
    for (size_t i = 0; i < PENDING_REQUESTS; i++)
        assert_int_equal(pending->ends[i], 1);
    area_free(end);
}

/* A provider keeps some things from its first use on. */
static struct usage usage_after_a_trial(const struct other *other)
{
    struct end end = end_open((struct setup){0});
    assert_ok(run_trial(&end, &other->card, PATIENCE_MS).status);
    end_close(&end);
    return usage_now();
}

static void expect_nothing_kept(struct usage before)
{
    assert_soon(usage_now().fds <= before.fds && usage_now().threads <= before.threads);
}

static void close_while_stopped(bool dies)
{
    struct other other = other_start((struct setup){0});
    struct usage before = usage_after_a_trial(&other);
    struct end ends[CLOSES];
    struct pending pending[CLOSES];
    for (int way = 0; way < CLOSES; way++) {
        ends[way] = end_open((struct setup){0});
        end_dial(&ends[way], &other.card);
        assert_ok(work_try(&ends[way], WORK_PUT, PATIENCE_MS));
    }
    child_freeze(other.process);
    for (int way = 0; way < CLOSES; way++)
        pending_post(&pending[way], &ends[way]);
    if (dies)
        other_kill(&other);
    for (int way = 0; way < CLOSES; way++)
        close_in_time(&ends[way], &pending[way], way);
    expect_nothing_kept(before);
    if (dies) {
        child_kill(other.process);
        return;
    }
    child_thaw(other.process);
    usage_after_a_trial(&other);
    other_finish(&other);
}

TEST(while_the_peer_is_dead)
{
    close_while_stopped(true);
}

TEST(while_the_peer_is_stopped_and_it_survives_that)
{
    close_while_stopped(false);
}

/* A stopped peer never answers the handshake. An idle manual one does, but brings no link up. */
TEST(while_the_peer_is_half_connected)
{
    struct other stopped = other_start((struct setup){0});
    struct other idle = other_start((struct setup){.agent_flags = XFER_MANUAL});
    struct usage before = usage_after_a_trial(&stopped);
    child_freeze(stopped.process);
    for (int way = 0; way < 2 * CLOSES; way++) {
        struct end end = end_open((struct setup){.length = SMALL_AREA});
        struct pending pending;
        assert_ok(end_try_dial(&end, way < CLOSES ? &stopped.card : &idle.card, 0));
        pending_post(&pending, &end);
        if (way >= CLOSES)
            assert_soon(*peer_info(end.peer).name);
        close_in_time(&end, &pending, way % CLOSES);
    }
    expect_nothing_kept(before);
    child_thaw(stopped.process);
    usage_after_a_trial(&stopped);
    other_finish(&stopped);
    other_finish(&idle);
}

static int64_t close_too(struct end *own, struct process *parent, int64_t way)
{
    struct end end = end_open(own->setup);
    struct card card;
    struct pending pending;
    tell(parent, &end.card, sizeof end.card);
    hear(parent, &card, sizeof card);
    end_dial(&end, &card);
    barrier(parent);
    pending_post(&pending, &end);
    barrier(parent);
    /* Under native RMA a peer's close waits for the other side, which a short timeout may not allow. */
    close_in_time(&end, &pending, (int)way | 2);
    return 0;
}

TEST(while_the_peer_is_closing_too)
{
    struct other other = other_start((struct setup){.length = SMALL_AREA});
    struct end own = {.setup.length = SMALL_AREA};
    for (int ways = 0; ways < 4; ways++) {
        errand_start(&other, close_too, ways / 2);
        close_too(&own, other.process, ways % 2);
        errand_wait(&other);
    }
    other_finish(&other);
}

static int64_t send_and_close(struct end *end, struct process *parent, int64_t unused)
{
    (void)unused;
    for (uint64_t tag = 0; tag < 100; tag++)
        assert_ok(xfer_send(end->peer, tag, end->data, end->setup.length, NULL, NULL));
    barrier(parent);
    return xfer_peer_close(end->peer, 0, PATIENCE_MS);
}

TEST(two_graceful_closes_do_not_wait_for_each_other)
{
    struct setup setup = {.length = SMALL_AREA};
    struct duo duo = duo_open(setup);
    errand_start(&duo.other, send_and_close, 0);
    assert_ok((int)send_and_close(&duo.end, duo.other.process, 0));
    assert_ok((int)errand_wait(&duo.other));
    duo_close(&duo);
}

/* Most go whole until the credit is spent, and every fiftieth is too long for that. */
static uint64_t length_of_message(uint64_t number)
{
    return number % 50 == 49 ? 200 * KIB : 1 + number * 37 % (12 * KIB);
}

static void send_close_and_exit(struct process *parent)
{
    struct side side = side_dial(parent, NULL);
    unsigned char *data = buffer_patterned(200 * KIB + MESSAGES, AREA_SEED);
    for (uint64_t i = 0; i < MESSAGES; i++)
        assert_ok(xfer_send(side.peer, i, data + i, length_of_message(i), NULL, NULL));
    agent_close(side.agent);
}

static void receive_slowly(struct side side)
{
    unsigned char *data = buffer_new(200 * KIB);
    for (uint64_t i = 0; i < MESSAGES; i++) {
        xfer_request *request;
        if (i % 50 == 0)
            sleep_ms(5);
        assert_ok(xfer_recv(side.agent, side.peer, 0, 0, data, 200 * KIB, NULL, &request));
        xfer_result result = assert_done(request);
        assert_int_equal(result.tag, i);
        assert_int_equal(result.length, length_of_message(i));
        assert_pattern(data, result.length, AREA_SEED, i);
    }
    assert_status(xfer_probe(side.agent, side.peer, 0, 0, NULL, PATIENCE_MS, NULL), -ESHUTDOWN);
    agent_close(side.agent);
}

TEST(messages_sent_before_it_reach_a_slow_receiver)
{
    receive_slowly(side_accept(child_start(send_close_and_exit), CONFIG(.flags = XFER_MANUAL)));
}

TEST(messages_sent_before_it_can_be_received_after_the_sender_has_exited)
{
    struct process *sender = child_start(send_close_and_exit);
    struct side side = side_accept(sender, NULL);
    child_finish(sender);
    receive_slowly(side);
}
