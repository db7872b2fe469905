#include "gpu/scene.h"

/* More than the windows of reads and of staging, so that it shows if a stalled request has used them up. */
#define FLOW_LENGTH (9 * MIB)

typedef void range_control(const void *address, size_t length);

void gpu_stall(const void *address, size_t length)
{
    ((range_control *)gpu_control("stand_in_stall"))(address, length);
}

void gpu_resume(void)
{
    gpu_stall(NULL, 0);
}

void gpu_fail_once(const void *address, size_t length)
{
    ((range_control *)gpu_control("stand_in_fail"))(address, length);
}

void gpu_set(const char *flag, bool value)
{
    *(_Atomic bool *)gpu_control(flag) = value;
}

long gpu_counted(const char *count)
{
    return *(_Atomic long *)gpu_control(count);
}

struct arena host_arena_open(struct pair pair, uint64_t length)
{
    struct arena arena = {pair, length, calloc(1, length), .far = calloc(1, length)};
    assert_true(arena.near && arena.far);
    arena.local = region_register(pair.a.agent, arena.near, length, NULL);
    arena.target = region_register(pair.b.agent, arena.far, length, NULL);
    arena.remote = region_import(pair.a.peer, arena.target);
    return arena;
}

void host_arena_close(struct arena *arena)
{
    assert_ok(xfer_region_close(arena->remote, 0));
    assert_ok(xfer_region_close(arena->local, PATIENCE_MS));
    assert_ok(xfer_region_close(arena->target, PATIENCE_MS));
    free(arena->near);
    free(arena->far);
}

void assert_host_traffic_flows(struct pair pair, bool with_messages)
{
    struct arena host = host_arena_open(pair, FLOW_LENGTH);
    EACH_DIRECTION (direction) {
        assert_done(post_rma(direction, arena_entry(&host, 0, 0, SHORT_LENGTH), NULL));
        assert_done(post_whole(&host, direction, NULL));
    }
    assert_int_equal(word_update(host.remote, 0, 8, XFER_SUM, 1, 0).previous, 0);
    EACH_PROTOCOL (length) {
        xfer_request *send = with_messages ? post_send(pair.a.peer, 99, host.near, length, NULL) : NULL;
        if (send) {
            assert_done(post_recv(pair.b, 99, host.far, length, NULL));
            assert_done(send);
        }
    }
    host_arena_close(&host);
}

xfer_request *post_whole(struct arena *arena, unsigned direction, const xfer_options *options)
{
    return post_rma(direction, arena_entry(arena, 0, 0, arena->length), options);
}

void assert_whole_moved(struct arena *arena, unsigned direction)
{
    arena_take(arena, direction, arena_entry(arena, 0, 0, arena->length));
}
