/* A request ends while its peer is stopped, and its buffer is then the caller's. */
#include "work.h"

#define DEADLINE_MS 10
#define MESSAGE_TAG 5

static int64_t echo(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    assert_done(post_recv((struct side){end->agent, end->peer}, 0, NULL, 0, NULL));
    assert_done(post_send(end->peer, 0, NULL, 0, NULL));
    return 0;
}

static int64_t check_area(struct end *end, struct process *parent, int64_t seed)
{
    (void)parent;
    assert_pattern(end->data, end->setup.length, (uint64_t)seed, 0);
    return 0;
}

/* Whatever the peer had left to do comes before its answers to these. */
static void let_it_catch_up(struct duo *duo)
{
    struct end spare = end_beside(&duo->end);
    errand_start(&duo->other, echo, 0);
    assert_done(post_send(spare.peer, 0, NULL, 0, NULL));
    assert_done(post_recv((struct side){spare.agent, spare.peer}, 0, NULL, 0, NULL));
    errand_wait(&duo->other);
    assert_ok(work_try(&spare, WORK_GATHER, PATIENCE_MS));
    assert_ok(work_try(&spare, WORK_SEND, PATIENCE_MS)); /* its handler takes one message at a time */
    area_close(&spare);
}

/* On one host, or by a NIC, a copy may need no help from the peer, and so succeed. */
static void expect_end(struct duo *duo, xfer_request *request, int expected, bool may_succeed)
{
    struct end *end = &duo->end;
    bool waits_for_helper = end->setup.request_flags & XFER_UNCANCELLABLE;
    int status = xfer_wait(request, waits_for_helper ? 5 * DEADLINE_MS : PATIENCE_MS, NULL);
    if (status == -EINPROGRESS && waits_for_helper) {
        child_thaw(duo->other.process);
        status = xfer_wait(request, PATIENCE_MS, NULL);
    }
    if (status || !may_succeed)
        assert_status(status, expected);
    buffer_blank(end->data, end->setup.length);
    end_synchronise(end);
    child_thaw(duo->other.process);
    let_it_catch_up(duo);
    assert_blank(end->data, end->setup.length);
    errand_run(&duo->other, check_area, AREA_SEED);
    pattern_fill(end->data, end->setup.length, AREA_SEED, 0);
}

TEST(a_deadline_ends_each_kind_of_request)
{
    EACH_SETUP (setup) {
        struct duo duo = duo_open(setup);
        for (enum work work = 0; work < WORKS; work++) {
            assert_ok(work_try(&duo.end, work, PATIENCE_MS));
            child_freeze(duo.other.process);
            expect_end(&duo, work_post(&duo.end, work, OPTIONS(.deadline_ms = DEADLINE_MS)), -ETIMEDOUT,
                       testing_passive_target() && work != WORK_SEND);
        }
        work_all(&duo.end);
        duo_close(&duo);
    }
}

TEST_WITHIN(cancel_ends_each_kind_of_request_in_the_middle, 300)
{
    EACH_SETUP (setup) {
        struct duo duo = duo_open(setup);
        for (int round = 0; round < (is_thorough() ? 20 : 1) * WORKS; round++) {
            assert_ok(work_try(&duo.end, round % WORKS, PATIENCE_MS));
            xfer_request *request = work_post(&duo.end, round % WORKS, NULL);
            xfer_progress(duo.end.agent, 0);
            if (round >= WORKS)
                sleep_a_little();
            child_freeze(duo.other.process);
            assert_ok(xfer_cancel(request));
            expect_end(&duo, request, -ECANCELED, true);
        }
        work_all(&duo.end);
        duo_close(&duo);
    }
}

static int64_t offer_area(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    return xfer_send(end->peer, MESSAGE_TAG, end->data, end->setup.length, NULL, NULL);
}

TEST(a_deadline_ends_a_receive_that_has_matched)
{
    EACH_SETUP (setup) {
        struct duo duo = duo_open(setup);
        struct end *end = &duo.end;
        assert_ok((int)errand_run(&duo.other, offer_area, 0));
        assert_ok(xfer_probe(end->agent, end->peer, MESSAGE_TAG, XFER_EXACT_TAG, NULL, PATIENCE_MS, NULL));
        child_freeze(duo.other.process);
        xfer_request *receive =
            post_recv((struct side){end->agent, end->peer}, MESSAGE_TAG, end->data, end->setup.length,
                      OPTIONS(.flags = setup.request_flags, .deadline_ms = DEADLINE_MS));
        expect_end(&duo, receive, -ETIMEDOUT, testing_provider("shm") && testing_passive_target());
        duo_close(&duo);
    }
}

/* The two take different ways, so the first could be overtaken and then land on the second. */
TEST(a_cancelled_write_does_not_undo_a_later_one)
{
    const enum work pairs[][2] = {{WORK_SCATTER, WORK_PUT}, {WORK_PUT, WORK_SCATTER}};
    struct duo duo = duo_open((struct setup){0});
    struct end *end = &duo.end;
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        work_all(end);
        child_freeze(duo.other.process);
        pattern_fill(end->data, end->setup.length, AREA_SEED + 1, 0);
        int status = work_try(end, pairs[i][0], DEADLINE_MS);
        if (status)
            assert_status(status, -ETIMEDOUT);
        pattern_fill(end->data, end->setup.length, AREA_SEED, 0);
        xfer_request *later = work_post(end, pairs[i][1], NULL);
        status = xfer_wait(later, GLANCE_MS, NULL);
        child_thaw(duo.other.process);
        assert_ok(status == -EINPROGRESS ? xfer_wait(later, PATIENCE_MS, NULL) : status);
        let_it_catch_up(&duo);
        errand_run(&duo.other, check_area, AREA_SEED);
    }
    duo_close(&duo);
}

TEST(other_peers_go_on)
{
    struct duo frozen = duo_open((struct setup){0});
    struct other third = other_start(frozen.end.setup);
    struct end end = end_beside(&frozen.end);
    struct pending pending;
    struct stream busy;
    end_dial(&end, &third.card);
    work_all(&frozen.end);
    child_freeze(frozen.other.process);
    pending_post(&pending, &frozen.end);
    work_all(&end);
    stream_start(&busy, &end, WORK_PUT);
    for (size_t i = 0; i < PENDING_REQUESTS; i++)
        assert_ok(xfer_cancel(pending.requests[i]));
    pending_expect(&pending, -ECANCELED, now_ms() + PATIENCE_MS);
    stream_await_round(&busy);
    assert_ok(stream_stop(&busy));
    child_thaw(frozen.other.process);
    work_all(&frozen.end);
    other_finish(&third);
    duo_close(&frozen);
    area_free(&end);
}
