/* A GPU that is late, that fails, or whose driver does not return. None of these tests is timed: the stall
 * lasts until the test ends it, so whatever waited for it would meet the watchdog. */
#include "gpu/scene.h"
#include <poll.h>

#define LENGTH (3 * MIB)
#define PART (64 * KIB)

/* Returns once the driver has the request's copy, which from then on cannot be recalled. */
static xfer_request *post_into_stall(struct arena *arena, unsigned direction, const xfer_options *options)
{
    long stalls = gpu_counted("stand_in_stalls");
    xfer_request *request = post_whole(arena, direction, options);
    assert_soon(gpu_counted("stand_in_stalls") > stalls);
    return request;
}

TEST(host_traffic_passes_a_put_or_get_that_is_stalled_at_either_end)
{
    struct arena arena = arena_open(10 * MIB, NULL);
    EACH_DIRECTION (direction) {
        for (int far = 0; far < 2; far++) {
            arena_prepare(&arena, direction);
            gpu_stall(far ? arena.far : arena.near, arena.length);
            xfer_request *request = post_into_stall(&arena, direction, NULL);
            assert_host_traffic_flows(arena.pair, true);
            assert_pending(request);
            gpu_resume();
            assert_done(request);
            assert_whole_moved(&arena, direction);
        }
    }
    pair_close(&arena.pair);
}

TEST(a_stalled_message_holds_up_only_later_messages_and_only_if_it_is_eager)
{
    struct arena arena = arena_open(LENGTH, NULL);
    struct pair pair = arena.pair;
    char later[4];
    EACH_PROTOCOL (length) {
        for (int far = 0; far < 2; far++) {
            bool holds_order = length == SHORT_LENGTH && !far;
            arena_prepare(&arena, XFER_WRITE);
            gpu_stall(far ? arena.far : arena.near, LENGTH);
            xfer_request *first = post_recv(pair.b, 1, arena.far, length, NULL);
            xfer_request *second = post_recv(pair.b, 1, later, sizeof later, NULL);
            xfer_request *send = post_send(pair.a.peer, 1, arena.near, length, NULL);
            assert_ok(xfer_send(pair.a.peer, 1, "host", 4, NULL, NULL));
            assert_host_traffic_flows(pair, !holds_order);
            assert_pending(first);
            gpu_resume();
            assert_int_equal(assert_done(first).length, length);
            assert_int_equal(assert_done(second).length, 4);
            assert_done(send);
            assert_pattern(arena.far, length, NEAR_SEED, 0);
        }
    }
    pair_close(&arena.pair);
}

TEST(a_notice_stays_behind_an_earlier_message)
{
    struct arena arena = arena_open(PART, NULL), host = host_arena_open(arena.pair, PART);
    gpu_stall(arena.near, PART);
    xfer_request *send = post_send(arena.pair.a.peer, 1, arena.near, SHORT_LENGTH, NULL);
    xfer_request *put = post_whole(&host, XFER_WRITE, OPTIONS(.notice = "", .notice_tag = 1));
    assert_pending(put);
    gpu_resume();
    assert_int_equal(assert_done(post_recv(arena.pair.b, 1, host.far, PART, NULL)).length, SHORT_LENGTH);
    assert_int_equal(assert_done(post_recv(arena.pair.b, 1, host.far, PART, NULL)).length, 0);
    assert_done(send);
    assert_done(put);
    host_arena_close(&host);
    pair_close(&arena.pair);
}

static void own_gpu_memory(struct process *parent)
{
    struct side side = side_accept(parent, NULL);
    region_register(side.agent, buffer_patterned(LENGTH, FAR_SEED), LENGTH, ACCESS(.name = "gpu"));
    assert_ok(xfer_send(side.peer, 1, "host", 4, NULL, NULL));
    barrier(parent);
    agent_close(side.agent);
}

/* On one host, the first get has to open the peer's handle. */
TEST(a_driver_call_that_does_not_return_holds_up_no_post_and_no_message)
{
    struct process *child = child_start(own_gpu_memory);
    struct side side = side_dial(child, NULL);
    unsigned char *near = buffer_new(LENGTH), word[4];
    xfer_entry entry = {region_register(side.agent, near, LENGTH, NULL), 0, region_find(side.peer, "gpu"), 0,
                        LENGTH};
    gpu_set("stand_in_blocks_calls", true);
    xfer_request *get = post_rma(XFER_READ, entry, NULL);
    assert_pending(get);
    assert_done(post_recv(side, 1, word, sizeof word, OPTIONS(.flags = XFER_HOST_MEMORY)));
    assert_ok(xfer_region_close(region_find(side.peer, "gpu"), 0)); /* a round trip */
    assert_pending(get);
    gpu_set("stand_in_blocks_calls", false);
    assert_done(get);
    assert_pattern(near, LENGTH, FAR_SEED, 0);
    barrier(child);
    agent_close(side.agent);
}

TEST(other_copies_on_the_same_gpu_pass_a_stalled_one)
{
    enum { COUNT = LENGTH / PART - 1 };
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_request *requests[COUNT];
    EACH_DIRECTION (direction) {
        arena_prepare(&arena, direction);
        gpu_stall(direction == XFER_READ ? arena.far : arena.near, PART);
        xfer_request *stalled = post_rma(direction, arena_entry(&arena, 0, 0, PART), NULL);
        for (size_t i = 0; i < COUNT; i++)
            requests[i] =
                post_rma(direction, arena_entry(&arena, (i + 1) * PART, (i + 1) * PART, PART), NULL);
        for (size_t i = 0; i < COUNT; i++)
            assert_done(requests[i]);
        assert_pending(stalled);
        gpu_resume();
        assert_done(stalled);
        assert_whole_moved(&arena, direction);
    }
    pair_close(&arena.pair);
}

TEST(a_deadline_says_why_it_cannot_end_a_request_whose_buffer_the_gpu_has)
{
    struct arena arena = arena_open(LENGTH, NULL);
    EACH_DIRECTION (direction) {
        assert_done(post_whole(&arena, direction, NULL));
        gpu_stall(arena.near, LENGTH);
        xfer_request *request = post_into_stall(&arena, direction, OPTIONS(.deadline_ms = slowed(500)));
        assert_soon(xfer_wait(request, 1, NULL) != -EINPROGRESS || strstr(xfer_error(), "deadline"));
        assert_error_names("passed its deadline, but it cannot end until GPU 0000:");
        assert_host_traffic_flows(arena.pair, true);
        gpu_resume();
        assert_ends(request, -ETIMEDOUT);
    }
    pair_close(&arena.pair);
}

TEST(a_deadline_ends_a_request_whose_copy_the_driver_does_not_have_yet)
{
    struct arena arena = arena_open(PART, NULL);
    assert_done(post_whole(&arena, XFER_WRITE, NULL));
    gpu_set("stand_in_blocks_calls", true);
    xfer_request *first = post_whole(&arena, XFER_WRITE, NULL);
    assert_ends(post_whole(&arena, XFER_WRITE, OPTIONS(.deadline_ms = 10)), -ETIMEDOUT);
    assert_ends(post_send(arena.pair.a.peer, 1, arena.near, SHORT_LENGTH, OPTIONS(.deadline_ms = 10)),
                -ETIMEDOUT);
    gpu_set("stand_in_blocks_calls", false);
    assert_done(first);
    pair_exchange(&arena.pair);
    assert_no_message(arena.pair.b, 0);
    pair_close(&arena.pair);
}

/* An arena whose near side is host memory, so that the peer's GPU does all the copying. */
static struct arena to_peers_gpu(const struct arena *gpu, const struct arena *host)
{
    struct arena arena = *gpu;
    arena.near = host->near;
    arena.local = host->local;
    return arena;
}

TEST(a_deadline_ends_a_request_that_waits_for_the_peers_gpu)
{
    struct arena gpu = arena_open(LENGTH, NULL), host = host_arena_open(gpu.pair, LENGTH);
    struct arena arena = to_peers_gpu(&gpu, &host);
    gpu_stall(gpu.far, LENGTH);
    EACH_DIRECTION (direction) {
        assert_ends(post_whole(&arena, direction, OPTIONS(.deadline_ms = 10)), -ETIMEDOUT);
        assert_host_traffic_flows(gpu.pair, true);
    }
    gpu_resume();
    host_arena_close(&host);
    pair_close(&gpu.pair);
}

TEST(an_abandoned_write_cannot_land_on_a_later_one)
{
    struct arena gpu = arena_open(2 * PART, NULL), host = host_arena_open(gpu.pair, 2 * PART);
    struct arena arena = to_peers_gpu(&gpu, &host);
    arena_prepare(&gpu, XFER_WRITE);
    gpu_stall(gpu.far, 1); /* the later one does not touch this byte */
    xfer_request *abandoned = post_into_stall(&arena, XFER_WRITE, NULL);
    assert_ok(xfer_cancel(abandoned));
    assert_ends(abandoned, -ECANCELED);
    xfer_request *later = post_rma(XFER_WRITE, arena_entry(&gpu, 1, 1, PART), NULL);
    assert_pending(later);
    gpu_resume();
    assert_done(later);
    assert_ok(xfer_region_close(gpu.target, PATIENCE_MS));
    assert_pattern(gpu.far + 1, PART, NEAR_SEED, 1);
    host_arena_close(&host);
    pair_close(&gpu.pair);
}

TEST(an_owner_holds_a_bounded_part_of_a_write_to_its_stalled_gpu)
{
    struct arena gpu = arena_open(4 * BACKLOG_MAX, NULL), host = host_arena_open(gpu.pair, gpu.length);
    struct arena arena = to_peers_gpu(&gpu, &host);
    gpu_stall(gpu.far, gpu.length);
    xfer_request *put = post_whole(&arena, XFER_WRITE, NULL);
    assert_soon(peer_info(gpu.pair.b.peer).bytes_written_by_peer > BACKLOG_MAX);
    pair_exchange(&gpu.pair);
    assert_status(xfer_wait(put, 10 * GLANCE_MS, NULL), -EINPROGRESS);
    assert_in_range(peer_info(gpu.pair.b.peer).bytes_written_by_peer, 0, 3 * BACKLOG_MAX);
    assert_host_traffic_flows(gpu.pair, true);
    gpu_resume();
    assert_done(put);
    assert_zeroed(gpu.far, gpu.length);
    host_arena_close(&host);
    pair_close(&gpu.pair);
}

TEST(a_failed_copy_fails_its_request_alone)
{
    enum { COUNT = 8, FAILING = 3 };
    struct arena arena = arena_open(COUNT * PART, NULL);
    xfer_request *requests[COUNT];
    EACH_DIRECTION (direction) {
        for (int far = 0; far < 2; far++) {
            arena_prepare(&arena, direction);
            gpu_fail_once((far ? arena.far : arena.near) + FAILING * PART, 1);
            for (size_t i = 0; i < COUNT; i++)
                requests[i] = post_rma(direction, arena_entry(&arena, i * PART, i * PART, PART), NULL);
            for (size_t i = 0; i < COUNT; i++) {
                assert_ends(requests[i], i == FAILING ? -EIO : 0);
                if (i == FAILING)
                    assert_error_names("GPU");
                else
                    arena_take(&arena, direction, arena_entry(&arena, i * PART, i * PART, PART));
            }
        }
    }
    assert_host_traffic_flows(arena.pair, true);
    pair_close(&arena.pair);
}

TEST(a_refusal_waits_for_the_entries_before_it)
{
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_region *gone = region_register(arena.pair.b.agent, arena.far, PART, NULL);
    xfer_entry entries[] = {arena_entry(&arena, 0, 0, LENGTH - PART),
                            {arena.local, LENGTH - PART, region_import(arena.pair.a.peer, gone), 0, PART}};
    int statuses[2];
    assert_ok(xfer_region_close(gone, PATIENCE_MS));
    EACH_DIRECTION (direction) {
        for (int far = 0; far < 2; far++) {
            arena_prepare(&arena, direction);
            gpu_stall(far ? arena.far : arena.near, 1);
            xfer_request *batch = post_batch(direction, entries, 2, OPTIONS(.statuses = statuses));
            assert_pending(batch);
            gpu_resume();
            assert_int_equal(assert_ends(batch, -ESTALE).entry, 1);
            assert_int_equal(statuses[0], 0);
            arena_take(&arena, direction, entries[0]);
        }
    }
    pair_close(&arena.pair);
}

TEST(the_end_of_a_copy_wakes_an_agent_that_sleeps_on_its_fd)
{
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
    unsigned char *gpu = buffer_new(PART);
    struct ending ending = {0};
    assert_ok(xfer_send(pair.b.peer, 1, "host", 4, NULL, NULL));
    await_message(pair.a, 1, NULL);
    gpu_stall(gpu, PART);
    assert_ok(
        xfer_recv(pair.a.agent, pair.a.peer, 1, XFER_EXACT_TAG, gpu, 4, NOTING(&ending, .flags = 0), NULL));
    struct pollfd watched = {.events = POLLIN};
    /* It is asleep for good once the fd has stayed quiet, which also shows that it does not poll the GPU. */
    assert_soon(xfer_progress(pair.a.agent, 0) >= 0 && (watched.fd = xfer_arm(pair.a.agent)) >= 0 &&
                poll(&watched, 1, 3 * GLANCE_MS) == 0);
    gpu_resume();
    assert_int_equal(poll(&watched, 1, PATIENCE_MS), 1);
    assert_soon(xfer_progress(pair.a.agent, 0) >= 0 && ending.count);
    assert_ok(ending.result.status);
    assert_bytes(gpu, "host", 4);
    assert_ok(xfer_agent_close(pair.a.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    agent_close(pair.b.agent);
}

TEST(a_message_whose_send_has_ended_lands_though_its_sender_is_gone)
{
    unsigned char *host = malloc(LONG_LENGTH), *gpu = buffer_new(LONG_LENGTH);
    EACH_PROTOCOL (length) {
        struct pair pair = pair_open(NULL, NULL);
        pattern_fill(host, length, length, 0);
        gpu_stall(gpu, length);
        xfer_request *receive = post_recv(pair.b, 1, gpu, length, NULL);
        assert_done(post_send(pair.a.peer, 1, host, length, NULL));
        assert_ok(xfer_agent_close(pair.a.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
        assert_soon(peer_info(pair.b.peer).status);
        assert_ok(xfer_cancel(receive));
        assert_pending(receive);
        assert_error_names("a GPU has not finished a copy");
        gpu_resume();
        assert_done(receive);
        assert_pattern(gpu, length, length, 0);
        agent_close(pair.b.agent);
    }
    free(host);
}

struct delivery {
    unsigned char *gpu;
    atomic_int handled, handled_before_close, closes;
};

static void *place_on_gpu(void *context, const xfer_result *message)
{
    (void)message;
    return ((struct delivery *)context)->gpu;
}

static void count_message(void *context, const xfer_result *message)
{
    assert_ok(message->status);
    ((struct delivery *)context)->handled++;
}

static void note_close(void *context, const xfer_event *event)
{
    struct delivery *delivery = context;
    delivery->handled_before_close = delivery->handled;
    delivery->closes += event->type == XFER_EVENT_CLOSED;
}

/* A program that closes the peer on that event would otherwise lose the second. */
TEST(the_closed_event_follows_a_message_that_is_landing_and_those_behind_it)
{
    struct delivery delivery = {.gpu = buffer_new(LONG_LENGTH)};
    unsigned char *host = calloc(1, LONG_LENGTH);
    struct pair pair = pair_open(NULL, CONFIG(.on_event = note_close, .context = &delivery));
    assert_ok(xfer_set_handler(pair.b.agent, 0, count_message, &delivery));
    assert_ok(xfer_set_allocator(pair.b.agent, XFER_MEMORY_HOST, place_on_gpu, &delivery));
    gpu_stall(delivery.gpu, LONG_LENGTH);
    assert_done(post_send(pair.a.peer, 1, host, LONG_LENGTH, NULL));
    assert_done(post_send(pair.a.peer, 2, host, SHORT_LENGTH, NULL));
    assert_ok(xfer_agent_close(pair.a.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    assert_soon(peer_info(pair.b.peer).status);
    assert_status(xfer_peer_close(pair.b.peer, 0, 0), -EBUSY);
    assert_error_names("a GPU has not finished");
    gpu_resume();
    assert_soon(delivery.closes);
    assert_int_equal(delivery.handled_before_close, 2);
    agent_close(pair.b.agent);
    assert_int_equal(delivery.closes, 1);
    free(host);
}

TEST(a_graceful_close_delivers_a_rendezvous_that_was_held_behind_a_stalled_message)
{
    struct arena arena = arena_open(LENGTH, NULL);
    struct pair pair = arena.pair;
    arena_prepare(&arena, XFER_WRITE);
    gpu_stall(arena.near, LENGTH);
    xfer_request *first = post_send(pair.a.peer, 1, arena.near, SHORT_LENGTH, NULL);
    xfer_request *second = post_send(pair.a.peer, 2, arena.near, LONG_LENGTH, NULL);
    assert_ok(xfer_peer_close_after(pair.a.peer, 0, 0));
    assert_pending(second);
    gpu_resume();
    assert_done(first);
    assert_done(second);
    assert_done(post_recv(pair.b, 2, arena.far, LONG_LENGTH, NULL));
    assert_pattern(arena.far, LONG_LENGTH, NEAR_SEED, 0);
    pair_close(&pair);
}

TEST(no_close_succeeds_while_a_stalled_copy_may_still_touch_the_memory)
{
    struct arena arena = arena_open(PART, NULL);
    struct pair pair = arena.pair;
    gpu_stall(arena.far, PART);
    xfer_request *put = post_into_stall(&arena, XFER_WRITE, NULL);
    assert_status(xfer_region_close(arena.target, GLANCE_MS), -EBUSY);
    assert_status(xfer_peer_close(pair.b.peer, XFER_ABORT, 0), -EBUSY);
    assert_status(xfer_agent_close(pair.b.agent, XFER_FORCE | XFER_ABORT, 0), -EBUSY);
    assert_error_names(testing_provider("shm") ? "in the middle of a copy" : "has not finished a copy");
    gpu_resume();
    assert_int_not_equal(xfer_wait(put, PATIENCE_MS, NULL), -EINPROGRESS);
    assert_ok(xfer_region_close(arena.target, PATIENCE_MS));
    assert_ok(xfer_agent_close(pair.b.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    agent_close(pair.a.agent);
}

TEST(an_initiator_that_aborts_does_not_pass_for_gone_while_its_gpu_writes)
{
    struct arena arena = arena_open(PART, NULL);
    gpu_stall(arena.far, PART);
    xfer_request *put = post_into_stall(&arena, XFER_WRITE, NULL);
    int status = xfer_peer_close(arena.pair.a.peer, XFER_ABORT, 0);
    assert_status(status, testing_provider("shm") ? -EBUSY : 0);
    assert_status(xfer_region_close(arena.target, 5 * GLANCE_MS), -EBUSY);
    gpu_resume();
    assert_ends(put, -ECANCELED);
    assert_ok(xfer_region_close(arena.target, PATIENCE_MS));
    pair_close(&arena.pair);
}
