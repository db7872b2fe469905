/* Handles that were closed. Each test first opens another object of the kind, which takes the old one's
 * place. */
#include "conformance/fixtures.h"
#include "support/sanitized.h"
#include <malloc.h>
#include <pthread.h>

#define assert_stale(call) assert_status(call, -EBADF)
#define LENGTH 64

static void assert_request_is_stale(xfer_request *request)
{
    size_t index;
    assert_stale(xfer_cancel(request));
    assert_error_names("the request");
    assert_stale(xfer_release(request));
    assert_stale(xfer_wait(request, 0, NULL));
    assert_stale(xfer_wait_any(&request, 1, 0, &index, NULL));
}

TEST(a_stale_request_spares_the_next_one)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_request *waited = post_send(pair.a.peer, 1, "", 1, NULL);
    assert_done(waited);
    xfer_request *next = post_recv(pair.a, 2, NULL, 0, NULL);
    assert_request_is_stale(waited);

    xfer_request *released = post_recv(pair.a, 3, NULL, 0, NULL), *both[] = {next, released};
    size_t index;
    assert_ok(xfer_release(released));
    assert_request_is_stale(released);
    assert_stale(xfer_wait_any(both, 2, PATIENCE_MS, &index, NULL));
    assert_true(index == 2 && both[0] == next);
    send_pattern(pair.b.peer, 2, 0);
    assert_done(next);
    pair_close(&pair);
}

struct canceller {
    _Atomic(xfer_request *) request;
    atomic_bool stop;
    atomic_int late;
};

static void *keep_cancelling(void *argument)
{
    struct canceller *canceller = argument;
    while (!canceller->stop) {
        xfer_request *request = canceller->request;
        int status = request ? xfer_cancel(request) : 0;
        if (status) {
            assert_stale(status);
            canceller->late++;
        }
        sched_yield();
    }
    return NULL;
}

TEST(a_cancel_that_races_with_a_wait_hits_no_other_request)
{
    struct side side = {.agent = agent_open(NULL)};
    struct canceller canceller = {.stop = false};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, keep_cancelling, &canceller), 0);
    for (int round = 0; round < 20; round++) {
        xfer_request *doomed = post_recv(side, 1, NULL, 0, NULL);
        canceller.request = doomed;
        assert_ends(doomed, -ECANCELED);
        xfer_request *bystander = post_recv(side, 2, NULL, 0, OPTIONS(.deadline_ms = 1));
        int late = canceller.late;
        assert_soon(canceller.late > late);
        assert_ends(bystander, -ETIMEDOUT);
    }
    canceller.stop = true;
    pthread_join(thread, NULL);
    agent_close(side.agent);
}

static void *wait_in_vain(void *request)
{
    assert_stale(xfer_wait(request, XFER_FOREVER, NULL));
    return NULL;
}

static void *wait_for_any_in_vain(void *request)
{
    size_t index;
    assert_stale(xfer_wait_any(&(xfer_request *){request}, 1, XFER_FOREVER, &index, NULL));
    return NULL;
}

TEST(waits_end_when_another_thread_releases_their_request)
{
    struct side side = {.agent = agent_open(NULL)};
    xfer_request *request = post_recv(side, 1, NULL, 0, NULL);
    pthread_t threads[2];
    assert_int_equal(pthread_create(&threads[0], NULL, wait_in_vain, request), 0);
    assert_int_equal(pthread_create(&threads[1], NULL, wait_for_any_in_vain, request), 0);
    sleep_ms(GLANCE_MS);
    assert_ok(xfer_release(request));
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    agent_close(side.agent);
}

static xfer_table *table_over(xfer_region *region)
{
    xfer_table *table;
    assert_ok(xfer_table_create(&(xfer_span){.region = region, .length = LENGTH}, 1, &table));
    return table;
}

static void assert_region_is_stale(const struct arena *arena, xfer_region *region)
{
    xfer_entry good = arena_entry(arena, 0, 0, 8);
    xfer_table *table;
    assert_stale(xfer_region_close(region, 0));
    assert_stale(xfer_region_query(region, SIZED(xfer_region_info, .length = 0)));
    assert_stale(xfer_gpu_flush(region));
    assert_stale(xfer_region_prepare(region, region_info(arena->remote).owner, PATIENCE_MS));
    assert_stale(xfer_region_abort(region));
    assert_stale(xfer_put(region, 0, arena->remote, 0, 8, NULL, NULL));
    assert_stale(xfer_get(arena->local, 0, region, 0, 8, NULL, NULL));
    assert_stale(xfer_put(arena->local, 0, arena->remote, 0, 8, OPTIONS(.signal = region), NULL));
    assert_stale(
        xfer_batch(XFER_WRITE, (xfer_entry[]){good, {region, 0, arena->remote, 0, 8}}, 2, NULL, NULL));
    assert_error_names("entry 1: the local region");
    assert_stale(
        xfer_batch(XFER_WRITE, (xfer_entry[]){good, {arena->local, 0, region, 0, 8}}, 2, NULL, NULL));
    assert_error_names("entry 1: the remote region");
    assert_stale(xfer_atomic(region, 0, XFER_UINT64, XFER_SUM, 1, 0, NULL, NULL));
    assert_stale(xfer_signal_wait(region, 0, 0, NULL, 0, NULL));
    assert_stale(xfer_table_create(&(xfer_span){.region = region}, 1, &table));
    assert_stale(xfer_table_create((xfer_span[]){{.region = arena->local}, {.region = region}}, 2, &table));
    assert_int_equal(agent_info(arena->pair.a.agent).requests, 0);
}

TEST(a_stale_region_is_refused_everywhere)
{
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_region *local = arena.local, *remote = arena.remote;
    arena_prepare(&arena, XFER_WRITE);
    assert_ok(xfer_region_close(local, 0));
    arena.local = region_register(arena.pair.a.agent, arena.near, LENGTH, NULL);
    assert_region_is_stale(&arena, local);

    /* The table keeps the region itself, so the next import finds the same one. */
    table_over(remote);
    assert_ptr_equal(region_import(arena.pair.a.peer, arena.target), remote);
    assert_ok(xfer_region_close(remote, 0));
    assert_int_equal(region_info(remote).length, LENGTH);
    assert_ok(xfer_region_close(remote, 0));
    arena.remote = region_import(arena.pair.a.peer, arena.target);
    assert_region_is_stale(&arena, remote);

    assert_nothing_else_moved(&arena, XFER_WRITE);
    assert_done(post_rma(XFER_WRITE, arena_entry(&arena, 0, 0, LENGTH), NULL));
    arena_take(&arena, XFER_WRITE, arena_entry(&arena, 0, 0, LENGTH));
    pair_close(&arena.pair);
}

static void *close_region(void *region)
{
    return (void *)(intptr_t)xfer_region_close(region, PATIENCE_MS);
}

TEST(of_two_waiting_closes_of_a_region_one_succeeds)
{
    xfer_agent *agent = agent_open(NULL);
    xfer_region *region = region_register(agent, buffer_new(LENGTH), LENGTH, NULL);
    xfer_table *table = table_over(region);
    pthread_t threads[2];
    void *statuses[2];
    assert_status(xfer_region_close(region, 0), -EBUSY);
    for (int i = 0; i < 2; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, close_region, region), 0);
    sleep_ms(GLANCE_MS);
    assert_ok(xfer_table_close(table));
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], &statuses[i]);
    assert_true(!statuses[0] || !statuses[1]);
    assert_stale((int)((intptr_t)statuses[0] + (intptr_t)statuses[1]));
    agent_close(agent);
}

TEST(a_stale_table_is_refused_everywhere)
{
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_table *stale = table_over(arena.local);
    assert_ok(xfer_table_close(stale));
    xfer_table *local = table_over(arena.local), *remote = table_over(arena.remote);
    xfer_request *request;
    assert_stale(xfer_table_close(stale));
    assert_stale(xfer_table_export(stale, &(void *){NULL}, &(size_t){0}));
    assert_stale(xfer_table_batch(XFER_READ, stale, NULL, remote, NULL, 1, NULL, NULL));
    assert_stale(xfer_table_batch(XFER_READ, local, NULL, stale, NULL, 1, NULL, NULL));
    assert_ok(xfer_table_batch(XFER_READ, local, NULL, remote, NULL, 1, NULL, &request));
    assert_done(request);
    pair_close(&arena.pair);
}

static void assert_peer_is_stale(const struct arena *arena, xfer_peer *peer)
{
    xfer_agent *agent = arena->pair.a.agent;
    xfer_region *region;
    xfer_table *table = table_over(arena->target);
    void *bytes;
    size_t length;
    assert_stale(xfer_peer_close(peer, 0, 0));
    assert_error_names("the peer");
    assert_stale(xfer_peer_close_after(peer, 1, 0));
    assert_stale(xfer_peer_query(peer, SIZED(xfer_peer_info, .status = 0)));
    assert_stale(xfer_peer_set_context(peer, NULL));
    assert_stale(xfer_send(peer, 1, "", 1, NULL, NULL));
    assert_stale(xfer_sendv(peer, 1, NULL, 0, NULL, NULL));
    assert_stale(xfer_try_send(peer, 1, "", 1, NULL));
    assert_stale(xfer_recv(agent, peer, 1, 0, NULL, 0, NULL, NULL));
    assert_stale(xfer_probe(agent, peer, 1, 0, NULL, 0, NULL));
    assert_stale(xfer_flush(agent, peer, 0));
    assert_stale(xfer_signal_wait(arena->local, 0, 0, peer, 0, NULL));
    assert_stale(xfer_region_find(peer, NULL, 0, &region));
    assert_stale(xfer_region_import(peer, region_info(arena->target).key, XFER_REGION_KEY_SIZE, &region));
    assert_ok(xfer_table_export(table, &bytes, &length));
    assert_stale(xfer_table_import(peer, bytes, length, &table));
    free(bytes);
}

TEST(a_stale_peer_is_refused_everywhere)
{
    struct arena arena = arena_open(LENGTH, NULL);
    struct pair old = arena.pair;
    assert_ok(xfer_peer_close(old.a.peer, 0, PATIENCE_MS));
    assert_ok(xfer_peer_close(old.b.peer, 0, PATIENCE_MS));
    assert_peer_is_stale(&arena, old.a.peer); /* while its region keeps it */
    assert_ok(xfer_region_close(arena.remote, 0));
    arena.pair = pair_connect(old.a.agent, old.b.agent);
    assert_peer_is_stale(&arena, old.a.peer);
    pair_exchange(&arena.pair);
    pair_close(&arena.pair);
}

struct late_use {
    xfer_peer *peer;
    int status;
    void *context;
};

static void use_peer(void *context, const xfer_result *result)
{
    struct late_use *use = context;
    xfer_peer_info info = {.size = sizeof info};
    use->status = xfer_peer_query(use->peer, &info);
    use->context = info.context;
    if (result->peer)
        assert_ok(xfer_peer_close(result->peer, 0, 0));
}

/* Callbacks run one at a time, so those of the peer's requests run only once it is closed. */
static void close_with_work_pending(void *context, const xfer_result *result)
{
    (void)context;
    assert_ok(xfer_peer_close(result->peer, XFER_ABORT, PATIENCE_MS));
}

TEST(a_callback_may_use_its_own_closed_peer_and_no_other)
{
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
    struct side anyone = {.agent = pair.a.agent};
    struct late_use own = {pair.a.peer, 1, NULL}, other = own;
    xfer_region *keeper;
    assert_ok(xfer_region_find(pair.a.peer, NULL, 0, &keeper));
    assert_ok(xfer_peer_set_context(pair.a.peer, &pair));
    xfer_request *closer = post_recv(pair.a, 1, NULL, 0, OPTIONS(.on_end = close_with_work_pending));
    xfer_request *of_peer = post_recv(pair.a, 2, NULL, 0, OPTIONS(.on_end = use_peer, .context = &own));
    xfer_request *unrelated = post_recv(anyone, 3, NULL, 0, OPTIONS(.on_end = use_peer, .context = &other));
    assert_ok(xfer_cancel(closer));
    assert_null(assert_ends(of_peer, -ECANCELED).peer);
    assert_true(own.status == 0 && own.context == &pair);
    assert_stale(xfer_peer_close(pair.a.peer, 0, 0));
    assert_ok(xfer_cancel(unrelated));
    assert_ends(unrelated, -ECANCELED);
    assert_stale(other.status);
    pair_close(&pair);
}

TEST(a_stale_listener_spares_the_next_one)
{
    xfer_agent *agent = agent_open(NULL);
    xfer_listener *stale, *next;
    assert_ok(xfer_listen(agent, "127.0.0.1:0", &stale));
    assert_ok(xfer_listener_close(stale));
    assert_ok(xfer_listen(agent, "127.0.0.1:0", &next));
    assert_null(xfer_listener_address(stale));
    assert_error_names("the listener is stale");
    assert_stale(xfer_listener_close(stale));
    assert_contains(xfer_listener_address(next), "127.0.0.1:");
    agent_close(agent);
}

static xfer_message *claim(struct pair *pair, uint64_t tag)
{
    send_pattern(pair->a.peer, tag, 0);
    return await_message(pair->b, tag, OPTIONS(.flags = XFER_CLAIM)).message;
}

TEST(a_message_is_received_only_once)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_message *stale = claim(&pair, 1);
    assert_done(post_recv(pair.b, 0, NULL, 0, OPTIONS(.message = stale)));
    xfer_message *next = claim(&pair, 2);
    assert_stale(xfer_recv(pair.b.agent, NULL, 0, 0, NULL, 0, OPTIONS(.message = stale), NULL));
    assert_int_equal(assert_done(post_recv(pair.b, 0, NULL, 0, OPTIONS(.message = next))).tag, 2);
    pair_close(&pair);
}

TEST(the_close_of_an_agent_makes_its_handles_stale)
{
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_request *request = post_recv(arena.pair.a, 1, NULL, 0, NULL);
    xfer_table *table = table_over(arena.local);
    pair_close(&arena.pair);
    struct arena next = arena_open(LENGTH, NULL);
    assert_request_is_stale(request);
    assert_region_is_stale(&next, arena.local);
    assert_region_is_stale(&next, arena.remote);
    assert_peer_is_stale(&next, arena.pair.a.peer);
    assert_stale(xfer_table_close(table));
    pair_close(&next.pair);
}

static void open_and_close(struct arena *arena, int rounds)
{
    struct side side = arena->pair.a;
    for (int round = 0; round < rounds; round++) {
        xfer_region *own = region_register(side.agent, arena->near, LENGTH, NULL), *theirs;
        xfer_request *request = post_recv(side, 1, NULL, 0, NULL);
        assert_ok(xfer_region_find(side.peer, NULL, 0, &theirs));
        assert_ok(xfer_table_close(table_over(own)));
        assert_ok(xfer_region_close(own, 0));
        assert_ok(xfer_region_close(theirs, 0));
        assert_ok(xfer_cancel(request));
        assert_ends(request, -ECANCELED);
    }
}

static size_t allocated_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
}

/* A sanitizer has its own allocator, and finds leaks by itself. */
TEST(closed_handles_take_no_memory)
{
    struct arena arena = arena_open(LENGTH, NULL);
    open_and_close(&arena, 10);
    size_t before = allocated_bytes();
    open_and_close(&arena, SANITIZED ? 10 : thinned(20000, 2000));
    assert_in_range(allocated_bytes(), 0, before + 64 * KIB);
    pair_close(&arena.pair);
}
