/* What is particular to the memory of any GPU. The conformance suite, with TEST_MEMORY, covers the rest. */
#include "gpu/pools.h"
#include <stdlib.h>

TEST(memory_is_opened_in_another_network_namespace)
{
    between_containers(PLAIN, PLAIN);
}

TEST(part_of_an_allocation_is_opened_once_and_closed_with_its_region)
{
    between_processes(PLAIN, PLAIN, on_one_host());
}

TEST(a_second_gpu_opens_the_memory_of_the_first)
{
    between_processes(SECOND_GPU, PLAIN, on_one_host());
}

TEST(host_and_gpu_memory_mix_between_processes)
{
    between_processes(HOST, PLAIN, staged());
    between_processes(PLAIN, HOST, staged());
}

static void close_under_an_idle_peer(struct process *parent)
{
    struct side side = side_accept(parent, NULL);
    xfer_region *region = region_register(side.agent, pool_of(PLAIN), POOL, ACCESS(.name = "pool"));
    barrier(parent);
    int status = xfer_region_close(region, GLANCE_MS);
    assert_status(status, testing_provider("shm") ? -EBUSY : 0);
    barrier(parent);
    assert_ok(status ? xfer_region_close(region, PATIENCE_MS) : 0);
    assert_done(post_send(side.peer, 1, NULL, 0, NULL));
    barrier(parent);
    assert_ok(xfer_agent_close(side.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
}

TEST(closing_is_busy_while_an_idle_peer_has_the_memory_open)
{
    struct process *child = child_start(close_under_an_idle_peer);
    struct side side = side_dial(child, CONFIG(.flags = XFER_MANUAL));
    xfer_region *local = region_register(side.agent, pool_of(PLAIN), POOL, NULL);
    assert_string_equal(move_reversed(XFER_READ, local, region_find(side.peer, "pool"), 0), on_one_host());
    barrier(child);
    barrier(child);
    assert_done(post_recv(side, 1, NULL, 0, NULL));
    barrier(child);
    assert_ok(xfer_agent_close(side.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    child_finish(child);
}

/* Each of the two kinds has every other piece, so that one request has both. */
static void mix_in_one_request(enum kind other)
{
    unsigned char *pools[] = {pool_of(PLAIN), pool_of(other)}, *far = buffer_patterned(POOL, 3);
    struct pair pair = pair_open(NULL, NULL);
    xfer_region *remote = region_import(pair.a.peer, region_register(pair.b.agent, far, POOL, NULL));
    xfer_region *locals[] = {region_register(pair.a.agent, pools[0], POOL, NULL),
                             region_register(pair.a.agent, pools[1], POOL, NULL)};
    enum { COUNT = 64, LENGTH = 5001 };
    xfer_entry entries[COUNT];
    xfer_part parts[COUNT];
    xfer_request *send, *receive;
    for (size_t i = 0; i < COUNT; i++) {
        entries[i] = (xfer_entry){locals[i / 16 % 2], 2 * i * LENGTH, remote, i * LENGTH, LENGTH};
        parts[i] = (xfer_part){pools[i / 16 % 2] + 2 * i * LENGTH, LENGTH};
    }
    assert_done(post_batch(XFER_READ, entries, COUNT, NULL));
    for (size_t i = 0; i < COUNT; i++)
        assert_pattern(parts[i].data, LENGTH, 3, i * LENGTH);

    buffer_blank(far, POOL);
    assert_ok(xfer_sendv(pair.a.peer, 1, parts, COUNT, NULL, &send));
    assert_done(post_recv(pair.b, 1, far, POOL, NULL));
    assert_done(send);
    assert_pattern(far, COUNT * LENGTH, 3, 0);

    pattern_fill(far, POOL, 4, 0);
    assert_ok(xfer_recvv(pair.a.agent, pair.a.peer, 2, XFER_EXACT_TAG, parts, COUNT, NULL, &receive));
    assert_done(post_send(pair.b.peer, 2, far, COUNT * LENGTH, NULL));
    assert_done(receive);
    for (size_t i = 0; i < COUNT; i++)
        assert_pattern(parts[i].data, LENGTH, 4, i * LENGTH);
    pair_close(&pair);
}

TEST(one_request_has_host_and_gpu_pieces)
{
    mix_in_one_request(HOST);
}

TEST(one_request_has_pieces_on_two_gpus)
{
    mix_in_one_request(SECOND_GPU);
}

static void get_from_second_gpu(const char *require, int status)
{
    unsigned char *ours = pool_of(PLAIN), *theirs = pool_of(SECOND_GPU);
    struct pair pair = pair_open(CONFIG(.require = require), NULL);
    pattern_fill(theirs, PIECE, 5, 0);
    xfer_entry entry = {region_register(pair.a.agent, ours, PIECE, NULL), 0,
                        region_import(pair.a.peer, region_register(pair.b.agent, theirs, PIECE, NULL)), 0,
                        PIECE};
    xfer_result result = assert_ends(post_rma(XFER_READ, entry, NULL), status);
    if (!status) {
        assert_string_equal(result.method, on_one_host());
        assert_pattern(ours, PIECE, 5, 0);
    }
    pair_close(&pair);
}

/* Without it the driver copies through host memory. */
TEST(two_gpus_of_one_process_get_peer_access_and_gpudirect_needs_it)
{
    _Atomic bool *refuses = gpu_symbol("stand_in_refuses_peer_access");
    get_from_second_gpu(NULL, 0);
    if (!refuses || !testing_provider("shm"))
        return;
    assert_true(counted("stand_in_peer_accesses") > 0);
    get_from_second_gpu("gpudirect", 0);
    *refuses = true;
    get_from_second_gpu(NULL, 0);
    get_from_second_gpu("gpudirect", -ENOTSUP);
    *refuses = false;
}

TEST(a_transfer_waits_for_the_callers_event_and_holds_up_only_later_sends)
{
    struct arena arena = arena_open(POOL, NULL);
    unsigned char *received = buffer_new(PIECE), *seen = buffer_new(PIECE);
    xfer_entry other = arena_entry(&arena, 2 * PIECE, 2 * PIECE, PIECE);
    unsigned char *zeros = buffer_new(PIECE);
    _Atomic uint64_t *go = gpu_allocate_pinned(sizeof *go);
    assert_done(post_rma(XFER_READ, other, NULL));
    *go = 0;
    buffer_write(zeros, (char[PIECE]){0}, PIECE);
    void *stream = gpu_stream_open();
    gpu_stream_copy(stream, seen, zeros, PIECE); /* its first use may load a kernel, and wait */
    gpu_stream_close(stream);
    stream = gpu_stream_open();
    gpu_stream_wait_word(stream, (void *)go, 1);
    gpu_stream_copy(stream, arena.near, zeros, PIECE);
    void *event = gpu_stream_record(stream);

    const xfer_options *gated = OPTIONS(.cuda_event = event);
    xfer_request *put = post_rma(XFER_WRITE, arena_entry(&arena, 0, 0, PIECE), gated);
    xfer_request *dropped = post_send(arena.pair.a.peer, 1, seen, 1, gated);
    xfer_request *first = post_send(arena.pair.a.peer, 1, arena.near, PIECE, gated);
    xfer_request *second = post_send(arena.pair.a.peer, 1, "host", 4, NULL);
    assert_ends(post_rma(XFER_WRITE, other, OPTIONS(.cuda_event = event, .deadline_ms = 5)), -ETIMEDOUT);
    assert_ok(xfer_cancel(dropped));
    assert_ends(dropped, -ECANCELED);
    assert_done(post_rma(XFER_READ, other, NULL));
    assert_pending(put);
    assert_no_message(arena.pair.b, 0);
    assert_status(xfer_recv(arena.pair.a.agent, NULL, 1, 0, seen, 1, gated, NULL), -EINVAL);

    *go = 1;
    assert_done(put);
    assert_zeroed(arena.far, PIECE);
    assert_int_equal(assert_done(post_recv(arena.pair.b, 1, received, PIECE, NULL)).length, PIECE);
    assert_zeroed(received, PIECE);
    assert_int_equal(assert_done(post_recv(arena.pair.b, 1, seen, PIECE, NULL)).length, 4);
    assert_done(first);
    assert_done(second);
    gpu_event_free(event);
    gpu_stream_close(stream);
    pair_close(&arena.pair);
}

/* The stand-ins lie side by side, so the agent has both drivers, and the test has started one. */
TEST(a_send_of_host_memory_takes_an_event_of_the_driver_in_use)
{
    struct pair pair = pair_open(NULL, NULL);
    _Atomic uint64_t *go = gpu_allocate_pinned(sizeof *go);
    void *stream = gpu_stream_open();
    *go = 0;
    gpu_stream_wait_word(stream, (void *)go, 1);
    void *event = gpu_stream_record(stream);
    xfer_request *send = post_send(pair.a.peer, 1, "host", 4, OPTIONS(.cuda_event = event));
    assert_pending(send);
    *go = 1;
    assert_done(post_recv(pair.b, 1, (char[4]){0}, 4, NULL));
    assert_done(send);
    gpu_event_free(event);
    gpu_stream_close(stream);
    pair_close(&pair);
}

TEST(memory_that_is_not_what_the_caller_says_is_refused)
{
    struct pair pair = pair_open(NULL, NULL);
    const xfer_access *on_gpu = ACCESS(.memory = gpu_kind());
    unsigned char *pool = pool_of(PLAIN);
    xfer_region *region;
    void *memory;
    assert_status(xfer_register(pair.a.agent, pool_of(HOST), POOL, on_gpu, &region), -EINVAL);
    assert_error_names(gpu_kind() == XFER_MEMORY_CUDA ? "not CUDA memory" : "not ROCm memory");
    assert_status(xfer_register(pair.a.agent, pool, 1024 * POOL, NULL, &region), -EINVAL);
    assert_status(xfer_send(pair.a.peer, 1, pool, 1024 * POOL, NULL, NULL), -EINVAL);
    assert_error_names("reach beyond their");
    assert_status(xfer_allocate(pair.a.agent, (uint64_t)1 << 46, on_gpu, &memory, &region), -ENOMEM);
    assert_status(
        xfer_register(pair.a.agent, pool, POOL, ACCESS(.flags = XFER_DMABUF, .dmabuf_fd = -1), &region),
        -EBADF);
    assert_int_equal(agent_info(pair.a.agent).regions, 0);
    pair_close(&pair);
}

static void ask_with_no_gpu(struct process *parent)
{
    xfer_region *region;
    void *memory;
    (void)parent;
    setenv("CUDA_VISIBLE_DEVICES", "-1", 1);
    setenv("HIP_VISIBLE_DEVICES", "-1", 1);
    xfer_agent *agent = agent_open(NULL);
    assert_status(xfer_allocate(agent, 1, ACCESS(.memory = gpu_kind()), &memory, &region), -ENODEV);
    assert_error_names("cannot find a GPU");
    assert_int_equal(region_info(region_register(agent, &memory, sizeof memory, NULL)).memory,
                     XFER_MEMORY_HOST);
    agent_close(agent);
}

TEST(a_driver_with_no_gpu_says_so_and_host_memory_works)
{
    child_finish(child_start(ask_with_no_gpu));
}

TEST(a_copy_that_the_driver_refuses_fails_its_request_alone)
{
    _Atomic bool *refuses = gpu_control("stand_in_refuses_copies");
    struct arena arena = arena_open(POOL, NULL);
    struct pair *pair = &arena.pair;
    unsigned char *host = pool_of(HOST);
    xfer_region *locals[] = {arena.local, region_register(pair->a.agent, host, POOL, NULL)};
    *refuses = true;
    EACH_DIRECTION (direction)
        for (size_t i = 0; i < COUNT_OF(locals); i++)
            assert_ends(post_rma(direction, (xfer_entry){locals[i], 0, arena.remote, 0, POOL}, NULL), -EIO);
    assert_ends(post_send(pair->a.peer, 1, arena.near, SHORT_LENGTH, NULL), -EIO);
    assert_error_names("cannot start a copy");
    xfer_request *send = post_send(pair->a.peer, 1, arena.near, LONG_LENGTH, NULL);
    assert_ends(post_recv(pair->b, 1, host, POOL, NULL), -EIO);
    assert_ends(send, -EIO);
    EACH_PROTOCOL (length) {
        send = post_send(pair->a.peer, 1, host, length, NULL);
        assert_ends(post_recv(pair->b, 1, arena.far, POOL, NULL), -EIO);
        assert_int_not_equal(xfer_wait(send, PATIENCE_MS, NULL), -EINPROGRESS);
    }
    *refuses = false;
    arena_prepare(&arena, XFER_READ);
    assert_done(post_rma(XFER_READ, arena_entry(&arena, 0, 0, POOL), NULL));
    assert_pattern(arena.near, POOL, FAR_SEED, 0);
    pair_close(pair);
}
