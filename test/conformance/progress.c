/* Who makes progress: the agent's thread, a manual caller with its fd, or many threads at once. */
#include "conformance/fixtures.h"
#include <poll.h>
#include <pthread.h>

static void settle(xfer_agent *agent)
{
    assert_soon(xfer_progress(agent, GLANCE_MS) == 0);
}

TEST(a_manual_agent_works_only_when_called)
{
    struct ending ending = {0};
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
    unsigned char *data = buffer_new(SHORT_LENGTH);
    settle(pair.a.agent);
    assert_ok(xfer_recv(pair.a.agent, NULL, 0, 0, data, SHORT_LENGTH, NOTING(&ending), NULL));
    send_pattern(pair.b.peer, 1, SHORT_LENGTH);
    sleep_ms(GLANCE_MS);
    assert_int_equal(ending.count, 0);
    while (ending.count == 0)
        assert_status(xfer_progress(pair.a.agent, PATIENCE_MS), 1);
    assert_pattern(data, SHORT_LENGTH, 1, 0);

    xfer_request *request = post_recv(pair.a, 2, NULL, 0, NULL);
    send_pattern(pair.b.peer, 2, 0);
    assert_soon(xfer_wait(request, 0, NULL) == 0);
    assert_status(xfer_arm(pair.b.agent), -EINVAL);
    assert_error_names("XFER_MANUAL");
    pair_close(&pair);
}

/* An event loop that never spins or wakes by itself, so that a lost wake-up fails. */
static void run_loop_until(xfer_agent *agent, atomic_int *count, int goal)
{
    while (*count < goal) {
        struct pollfd ready = {.fd = xfer_arm(agent), .events = POLLIN};
        if (ready.fd != -EAGAIN) {
            assert_true(ready.fd >= 0);
            assert_int_equal(poll(&ready, 1, PATIENCE_MS), 1);
        }
        assert_in_range(xfer_progress(agent, 0), 0, 1);
    }
}

#define LOOP_ROUNDS 60

static uint64_t length_in_round(int round)
{
    return round % 20 == 19 ? LONG_LENGTH : SHORT_LENGTH;
}

/* Connects, trades messages, writes and closes with nothing but the fd. */
static void run_on_the_fd(struct process *other, unsigned flags, bool dialing)
{
    char address[XFER_ADDRESS_SIZE];
    struct events events = {0};
    struct ending received = {0}, sent = {0};
    unsigned char *memory = buffer_new(LONG_LENGTH), *in = buffer_new(LONG_LENGTH);
    unsigned char *out = buffer_patterned(LONG_LENGTH, dialing);
    xfer_agent *agent = agent_open(RECORDING(&events, .flags = flags));
    xfer_region_info key = region_info(region_register(agent, memory, LONG_LENGTH, NULL));
    xfer_region *local = region_register(agent, out, LONG_LENGTH, NULL), *remote;
    xfer_peer *peer;
    assert_ok(xfer_agent_address(agent, address));
    tell(other, address, sizeof address);
    tell(other, key.key, sizeof key.key);
    hear(other, address, sizeof address);
    hear(other, key.key, sizeof key.key);
    if (dialing)
        assert_ok(xfer_connect_address(agent, address, sizeof address, 0, &peer));
    run_loop_until(agent, &events.of[XFER_EVENT_CONNECTED].count, 1);
    peer = events.of[XFER_EVENT_CONNECTED].event.peer;
    assert_string_equal(peer_info(peer).provider, tested_provider());

    assert_ok(xfer_region_import(peer, key.key, sizeof key.key, &remote));
    assert_ok(xfer_put(local, 0, remote, 0, LONG_LENGTH, NOTING(&sent), NULL));
    run_loop_until(agent, &sent.count, 1);
    assert_ok(sent.result.status);
    assert_method(sent.result.method);
    for (int round = 1; round <= LOOP_ROUNDS; round++) {
        uint64_t length = length_in_round(round);
        buffer_blank(in, length);
        assert_ok(xfer_recv(agent, peer, 0, 0, in, length, NOTING(&received), NULL));
        assert_ok(xfer_send(peer, 0, out, length, NOTING(&sent), NULL));
        run_loop_until(agent, &received.count, round);
        run_loop_until(agent, &sent.count, 1 + round);
        assert_true(received.result.status == 0 && sent.result.status == 0);
        assert_pattern(in, length, !dialing, 0);
    }
    assert_pattern(memory, LONG_LENGTH, !dialing, 0);
    if (!dialing)
        run_loop_until(agent, &events.of[XFER_EVENT_CLOSED].count, 1);
    agent_close(agent);
}

static void accept_on_the_fd(struct process *parent)
{
    run_on_the_fd(parent, XFER_SINGLE_THREAD, false);
}

TEST(two_processes_run_on_their_fds_alone)
{
    run_on_the_fd(child_start(accept_on_the_fd), XFER_MANUAL, true);
}

TEST(the_fd_is_quiet_until_a_deadline_is_due)
{
    struct ending ending = {0};
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
    struct pollfd ready = {.events = POLLIN};
    assert_soon(xfer_progress(pair.a.agent, 0) == 0 && (ready.fd = xfer_arm(pair.a.agent)) >= 0 &&
                poll(&ready, 1, GLANCE_MS) == 0);
    assert_ok(xfer_recv(pair.a.agent, NULL, 0, 0, NULL, 0, NOTING(&ending, .deadline_ms = GLANCE_MS), NULL));
    run_loop_until(pair.a.agent, &ending.count, 1);
    assert_status(ending.result.status, -ETIMEDOUT);
    pair_close(&pair);
}

TEST(a_send_that_has_ended_needs_no_more_calls)
{
    enum { BURST = 200 };
    struct pair pair = pair_open(CONFIG(.flags = XFER_SINGLE_THREAD), NULL);
    xfer_request *sends[BURST];
    unsigned char *data = buffer_patterned(SHORT_LENGTH, 1);
    for (size_t i = 0; i < BURST; i++)
        sends[i] = post_send(pair.a.peer, 1, data, SHORT_LENGTH, NULL);
    for (size_t i = 0; i < BURST; i++)
        assert_done(sends[i]);
    for (size_t i = 0; i < BURST; i++)
        expect_pattern(pair.b, 1, SHORT_LENGTH);
    pair_close(&pair);
}

#define THREADS 4
#define THREAD_ROUNDS 60

struct worker {
    struct pair pair;
    uint64_t id;
    atomic_int *in_callback, *callbacks;
};

static void run_alone(void *context, const xfer_result *result)
{
    struct worker *worker = context;
    assert_ok(result->status);
    assert_int_equal(atomic_fetch_add(worker->in_callback, 1), 0);
    sched_yield();
    ++*worker->callbacks;
    --*worker->in_callback;
}

static void *mix_operations(void *context)
{
    struct worker *worker = context;
    struct pair pair = worker->pair;
    const xfer_options *counted = OPTIONS(.on_end = run_alone, .context = worker);
    uint64_t random = test_seed() + worker->id;
    for (uint64_t round = 0; round < THREAD_ROUNDS; round++) {
        uint64_t length = 1 + random_below(&random, round % 10 ? 4 * KIB : LONG_LENGTH);
        uint64_t tag = round * THREADS + worker->id;
        unsigned char *near = buffer_patterned(length, tag), *far = buffer_new(length);
        xfer_request *send = post_send(pair.a.peer, tag, near, length, counted);
        expect_pattern(pair.b, tag, length);
        assert_done(send);

        xfer_region *local = region_register(pair.a.agent, near, length, NULL);
        xfer_region *target = region_register(pair.b.agent, far, length, NULL);
        xfer_entry entry = {local, 0, region_import(pair.a.peer, target), 0, length};
        assert_done(post_rma(XFER_WRITE, entry, counted));
        buffer_blank(near, length);
        assert_done(post_rma(XFER_READ, entry, counted));
        assert_pattern(near, length, tag, 0);
        assert_ok(xfer_region_close(entry.remote, PATIENCE_MS));
        assert_ok(xfer_region_close(target, PATIENCE_MS));
        assert_ok(xfer_region_close(local, PATIENCE_MS));
        buffer_free(near);
        buffer_free(far);
    }
    return NULL;
}

TEST(threads_share_agents_and_callbacks_run_one_at_a_time)
{
    struct pair pair = pair_open(NULL, NULL);
    atomic_int in_callback = 0, callbacks = 0;
    struct worker workers[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){pair, i, &in_callback, &callbacks};
        assert_int_equal(pthread_create(&threads[i], NULL, mix_operations, &workers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    assert_int_equal(callbacks, 3 * THREADS * THREAD_ROUNDS);
    pair_close(&pair);
}

static void *wait_for_end(void *request)
{
    assert_ends(request, -ECANCELED);
    return NULL;
}

TEST(sleeping_waiters_of_a_manual_agent_each_wake_for_their_own)
{
    xfer_agent *agent = agent_open(CONFIG(.flags = XFER_MANUAL));
    xfer_request *requests[THREADS];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        requests[i] = post_recv((struct side){.agent = agent}, i, NULL, 0, NULL);
        assert_int_equal(pthread_create(&threads[i], NULL, wait_for_end, requests[i]), 0);
    }
    sleep_ms(GLANCE_MS);
    int64_t start = now_ms();
    for (size_t i = 0; i < THREADS; i++) {
        assert_ok(xfer_cancel(requests[i]));
        assert_int_equal(pthread_join(threads[i], NULL), 0);
    }
    assert_true(now_ms() - start < PATIENCE_MS / 2);
    agent_close(agent);
}

static void *wait_in_vain(void *agent)
{
    xfer_peer *nobody;
    assert_status(xfer_peer_find(agent, "nobody", GLANCE_MS, &nobody), -ENOENT);
    return NULL;
}

TEST(another_threads_wait_leaves_the_event_loop_its_wake_up)
{
    struct ending ending = {0};
    xfer_agent *agent = agent_open(CONFIG(.flags = XFER_MANUAL));
    pthread_t waiter;
    assert_ok(xfer_recv(agent, NULL, 0, 0, NULL, 0, NOTING(&ending, .deadline_ms = 10 * GLANCE_MS), NULL));
    struct pollfd ready = {.fd = xfer_arm(agent), .events = POLLIN};
    assert_true(ready.fd >= 0);
    assert_ok(pthread_create(&waiter, NULL, wait_in_vain, agent));
    assert_ok(pthread_join(waiter, NULL));
    assert_int_equal(poll(&ready, 1, PATIENCE_MS), 1);
    run_loop_until(agent, &ending.count, 1);
    assert_status(ending.result.status, -ETIMEDOUT);
    agent_close(agent);
}
