/* A peer is killed in the middle of its work, or of ours. */
#include "work.h"
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

static void expect_lost(const struct end *end)
{
    xfer_request *request = NULL;
    assert_status(peer_info(end->peer).status, -ECONNRESET);
    assert_status(work_try_post(end, WORK_PUT, NULL, &request), -ECONNRESET);
    assert_error_names(peer_info(end->peer).name);
    assert_null(request);
    assert_ok(xfer_region_close(end->remote, 0));
    assert_ok(xfer_peer_close(end->peer, 0, PATIENCE_MS));
}

/* Each victim streams too, so it dies both as an initiator and as a target. */
TEST(in_the_middle_of_a_copy_and_a_busy_third_peer_notices_nothing)
{
    EACH_SETUP (setup) {
        struct duo third = duo_open(setup);
        for (enum work work = 0; work < WORKS; work++) {
            struct end end = end_beside(&third.end), target = end_beside(&third.end);
            struct other victim = other_start(setup);
            struct stream busy, failing;
            end_dial(&end, &victim.card);
            other_dial(&victim, &target);
            other_stream(&victim, work);
            stream_start(&busy, &third.end, work);
            stream_start(&failing, &end, (work + 1) % WORKS);
            sleep_a_little();
            int64_t deadline = other_kill(&victim);
            assert_status(stream_join(&failing), -ECONNRESET);
            assert_in_range(failing.ended_at, 0, deadline);
            stream_await_round(&busy);
            assert_ok(stream_stop(&busy));

            area_close(&target);
            area_close(&end);
            expect_lost(&end);
            child_kill(victim.process);
        }
        errand_run(&third.other, errand_work_all, 0);
        duo_close(&third);
    }
}

static void kill_with_a_full_ring(struct duo *duo, bool reaped)
{
    struct pending pending;
    work_all(&duo->end);
    errand_run(&duo->other, errand_work_all, 0);
    child_freeze(duo->other.process);
    pending_post(&pending, &duo->end);
    assert_pending(pending.requests[0]);
    int64_t deadline = other_kill(&duo->other);
    if (reaped)
        child_kill(duo->other.process);
    pending_expect(&pending, -ECONNRESET, deadline);
    expect_lost(&duo->end);
    assert_int_equal(agent_info(duo->end.agent).requests, 0);
    end_close(&duo->end);
    if (!reaped)
        child_kill(duo->other.process);
}

TEST(with_a_full_ring)
{
    EACH_SETUP (setup) {
        struct duo duo = duo_open(setup);
        kill_with_a_full_ring(&duo, true);
    }
}

/* The heir lives until its grandparent reaps its parent, and so closes the side channel. */
static int64_t leave_heir(struct end *end, struct process *parent, int64_t runs_fork_handlers)
{
    (void)end;
    pid_t heir = runs_fork_handlers ? fork() : (pid_t)syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0);
    if (heir)
        return heir;
    syscall(SYS_ppoll, &(struct pollfd){.fd = parent->fd}, 1, NULL, NULL, 0);
    syscall(SYS_exit_group, 0);
    return 0;
}

TEST(unreaped_and_with_forked_children_that_hold_its_sockets)
{
    struct duo duo = duo_open((struct setup){0});
    work_all(&duo.end);
    errand_run(&duo.other, errand_work_all, 0);
    assert_true(errand_run(&duo.other, leave_heir, true) > 0);
    assert_true(errand_run(&duo.other, leave_heir, false) > 0);
    kill_with_a_full_ring(&duo, false);
}

static int64_t offer_two_messages(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    assert_done(post_send(end->peer, 1, end->data, 8, NULL));
    assert_ok(xfer_send(end->peer, 2, end->data, end->setup.length, NULL, NULL));
    return 0;
}

TEST(its_whole_messages_stay_and_calls_that_wait_for_it_return)
{
    struct duo duo = duo_open((struct setup){0});
    struct side side = {duo.end.agent, duo.end.peer};
    unsigned char *small = buffer_new(8);
    xfer_region *region;
    errand_run(&duo.other, offer_two_messages, 0);
    assert_ok(xfer_probe(side.agent, side.peer, 2, XFER_EXACT_TAG, NULL, PATIENCE_MS, NULL));
    xfer_request *from_anyone = post_recv((struct side){side.agent, NULL}, 3, NULL, 0, NULL);
    int64_t deadline = other_kill(&duo.other);
    assert_status(xfer_region_find(side.peer, "absent", XFER_FOREVER, &region), -ECONNRESET);
    assert_status(xfer_probe(side.agent, side.peer, 3, XFER_EXACT_TAG, NULL, XFER_FOREVER, NULL),
                  -ECONNRESET);
    assert_in_range(now_ms(), 0, deadline);
    assert_done(post_recv(side, 1, small, 8, NULL));
    assert_pattern(small, 8, AREA_SEED, 0);
    assert_status(xfer_recv(side.agent, side.peer, 2, XFER_EXACT_TAG, NULL, 0, NULL, NULL), -ECONNRESET);
    assert_pending(from_anyone);
    child_kill(duo.other.process);
    end_close(&duo.end);
}
