/* One side is killed before the connection is up. */
#include "usage.h"
#include "work.h"
#include <unistd.h>

#define ROUNDS (is_thorough() ? 100 : 4)

/* A handshake that loads a provider takes a hundred times longer than one over shm. */
static void sleep_into_handshake(uint64_t *state)
{
    if (testing_provider("shm"))
        usleep((useconds_t)random_below(state, 1500));
    else
        sleep_ms((int)random_below(state, 2U << random_below(state, 8)));
}

TEST_WITHIN(of_the_listener, 300)
{
    struct end end = end_open((struct setup){.length = SMALL_AREA});
    struct other living = other_start(end.setup);
    uint64_t state = test_seed();
    assert_ok(run_trial(&end, &living.card, PATIENCE_MS).status);
    for (int round = 0; round < ROUNDS; round++) {
        struct other victim = other_start(end.setup);
        if (round == 0)
            child_freeze(victim.process);
        assert_ok(end_try_dial(&end, &victim.card, 0));
        xfer_request *receive = post_recv((struct side){end.agent, end.peer}, 0, NULL, 0, NULL);
        sleep_into_handshake(&state);
        int status = xfer_wait(receive, ms_until(other_kill(&victim)), NULL);
        if (status != -ECONNRESET)
            assert_status(status, -EHOSTUNREACH);
        assert_ok(xfer_region_close(end.remote, 0));
        assert_ok(xfer_peer_close(end.peer, 0, PATIENCE_MS));
        child_kill(victim.process);
    }
    assert_ok(run_trial(&end, &living.card, PATIENCE_MS).status);
    other_finish(&living);
    end_close(&end);
}

static int64_t start_dialing(struct end *end, struct process *parent, int64_t unused)
{
    struct card card;
    (void)unused;
    hear(parent, &card, sizeof card);
    return end_try_dial(end, &card, 0);
}

TEST_WITHIN(of_the_caller, 300)
{
    struct duo living = duo_open((struct setup){.length = SMALL_AREA});
    uint64_t state = test_seed();
    work_all(&living.end);
    errand_run(&living.other, errand_work_all, 0);
    size_t fds = usage_now().fds;
    for (int round = 0; round < ROUNDS; round++) {
        struct other victim = other_start(living.end.setup);
        errand_start(&victim, start_dialing, 0);
        tell(victim.process, &living.end.card, sizeof living.end.card);
        assert_ok((int)errand_wait(&victim));
        sleep_into_handshake(&state);
        child_kill(victim.process);
        work_all(&living.end);
    }
    assert_soon(agent_info(living.end.agent).peers == 1 && usage_now().fds <= fds);
    duo_close(&living);
}
