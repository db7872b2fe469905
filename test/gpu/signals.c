/* Signal words in GPU memory. */
#include "gpu/scene.h"

#define LAYER (64 * KIB)
#define LAYERS 4

/* A region of the arena's owner, with one word that is 0. */
struct word {
    unsigned char *address;
    xfer_region *own, *remote;
};

static struct word word_open(struct pair pair)
{
    struct word word = {.address = buffer_new(sizeof(uint64_t))};
    buffer_write(word.address, &(uint64_t){0}, sizeof(uint64_t));
    word.own = region_register(pair.b.agent, word.address, sizeof(uint64_t), ACCESS(.flags = XFER_WRITE));
    word.remote = region_import(pair.a.peer, word.own);
    return word;
}

static uint64_t value_of(const void *word)
{
    uint64_t value;
    buffer_read(word, &value, sizeof value);
    return value;
}

TEST(a_stream_waits_for_each_layer_and_then_sees_its_data)
{
    struct arena arena = arena_open(LAYERS * LAYER, NULL);
    struct word word = word_open(arena.pair);
    unsigned char *seen = buffer_new(arena.length);
    void *stream = gpu_stream_open(), *events[LAYERS];
    arena_prepare(&arena, XFER_WRITE);
    /* A first use may wait for running kernels. */
    assert_done(post_rma(XFER_WRITE, arena_entry(&arena, 0, 0, 1), OPTIONS(.signal = word.remote)));
    for (uint64_t layer = 0; layer < LAYERS; layer++) {
        gpu_stream_wait_word(stream, word.address, layer + 1);
        gpu_stream_copy(stream, seen + layer * LAYER, arena.far + layer * LAYER, LAYER);
        events[layer] = gpu_stream_record(stream);
    }
    for (uint64_t layer = 0; layer < LAYERS; layer++) {
        assert_false(gpu_event_done(events[layer]));
        assert_done(post_rma(XFER_WRITE, arena_entry(&arena, layer * LAYER, layer * LAYER, LAYER),
                             OPTIONS(.signal = word.remote, .signal_value = layer + 1)));
        assert_soon(gpu_event_done(events[layer]));
        gpu_event_free(events[layer]);
    }
    gpu_stream_close(stream);
    assert_pattern(seen, arena.length, NEAR_SEED, 0);
    pair_close(&arena.pair);
}

TEST(additions_from_puts_and_gets_of_either_memory_are_all_counted)
{
    enum { COUNT = 64 };
    struct arena gpu = arena_open(LAYER, NULL), host = host_arena_open(gpu.pair, LAYER);
    struct word word = word_open(gpu.pair);
    const xfer_options *adding = OPTIONS(.flags = XFER_SIGNAL_ADD, .signal = word.remote, .signal_value = 3);
    xfer_request *requests[COUNT];
    for (uint64_t round = 1; round <= 2; round++) {
        for (size_t i = 0; i < COUNT; i++)
            requests[i] = post_rma(i % 4 < 2 ? XFER_WRITE : XFER_READ,
                                   arena_entry(i % 2 ? &gpu : &host, 64 * i, 64 * i, 64), adding);
        for (size_t i = 0; i < COUNT; i++)
            assert_done(requests[i]);
        assert_int_equal(value_of(word.address), round * 3 * COUNT);
    }
    host_arena_close(&host);
    pair_close(&gpu.pair);
}

TEST(the_word_changes_only_after_the_data_and_never_after_a_failure)
{
    struct arena arena = arena_open(LAYER, NULL);
    struct word word = word_open(arena.pair);
    assert_done(post_whole(&arena, XFER_WRITE, OPTIONS(.signal = word.remote, .signal_value = 1)));
    const xfer_options *second = OPTIONS(.signal = word.remote, .signal_value = 2);

    gpu_fail_once(arena.far + LAYER - 1, 1);
    assert_ends(post_whole(&arena, XFER_WRITE, second), -EIO);
    gpu_stall(arena.far + LAYER - 1, 1);
    xfer_request *cancelled = post_whole(&arena, XFER_WRITE, second);
    assert_pending(cancelled);
    assert_ok(xfer_cancel(cancelled));
    gpu_resume();
    assert_ends(cancelled, -ECANCELED);
    assert_done(post_whole(&arena, XFER_WRITE, NULL));

    gpu_stall(arena.far + LAYER - 1, 1);
    xfer_request *late = post_whole(&arena, XFER_WRITE, second);
    assert_pending(late);
    assert_int_equal(value_of(word.address), 1);
    gpu_resume();
    assert_done(late);
    assert_int_equal(value_of(word.address), 2);

    gpu_fail_once(word.address, 1);
    assert_ends(post_whole(&arena, XFER_WRITE, OPTIONS(.signal = word.remote, .notice = "")), -EIO);
    pair_exchange(&arena.pair);
    assert_no_message(arena.pair.b, 0);
    pair_close(&arena.pair);
}

/* Its notice could wait for ever, so the put must not forget that it was stopped. */
TEST(a_cancel_while_the_word_changes_stops_the_notice)
{
    struct arena arena = arena_open(LAYER, NULL);
    struct word word = word_open(arena.pair);
    for (int warm_ups = 0; warm_ups < 3; warm_ups++) /* until the word's region is open */
        assert_done(post_whole(&arena, XFER_WRITE, OPTIONS(.signal = word.remote)));
    long stalls = gpu_counted("stand_in_stalls");
    gpu_stall(word.address, 1);
    xfer_request *put = post_whole(&arena, XFER_WRITE, OPTIONS(.signal = word.remote, .notice = ""));
    assert_soon(gpu_counted("stand_in_stalls") > stalls);
    assert_ok(xfer_cancel(put));
    gpu_resume();
    assert_ends(put, -ECANCELED);
    pair_exchange(&arena.pair);
    assert_no_message(arena.pair.b, 0);
    pair_close(&arena.pair);
}

TEST(a_gpu_word_takes_no_atomic_and_must_be_aligned)
{
    struct arena arena = arena_open(LAYER, NULL);
    assert_status(xfer_atomic(arena.remote, 0, XFER_UINT64, XFER_SUM, 1, 0, NULL, NULL), -ENOTSUP);
    assert_status(xfer_put(arena.local, 0, arena.remote, 0, 1,
                           OPTIONS(.signal = arena.remote, .signal_offset = 4), NULL),
                  -EINVAL);
    pair_close(&arena.pair);
}

TEST(the_host_can_wait_for_a_gpu_word_too)
{
    struct arena arena = arena_open(LAYER, NULL);
    struct word word = word_open(arena.pair);
    xfer_request *waits[2];
    uint64_t seen;
    assert_ok(xfer_signal_wait_start(word.own, 0, 7, NULL, NULL, &waits[0]));
    assert_ok(xfer_signal_wait_start(word.own, 0, 8, arena.pair.b.peer, NULL, &waits[1]));
    assert_pending(waits[0]);
    assert_done(post_whole(&arena, XFER_WRITE, OPTIONS(.signal = word.remote, .signal_value = 7)));
    assert_ok(xfer_peer_close(arena.pair.a.peer, 0, PATIENCE_MS));
    assert_int_equal(assert_done(waits[0]).previous, 7);
    assert_int_equal(assert_ends(waits[1], -ESHUTDOWN).previous, 7);
    assert_ok(xfer_signal_wait(word.own, 0, 7, arena.pair.b.peer, PATIENCE_MS, NULL));
    assert_soon(xfer_signal_wait(word.own, 0, 8, NULL, 0, &seen) == -EINPROGRESS && seen == 7);
    gpu_fail_once(word.address, 1);
    assert_status(xfer_signal_wait(word.own, 0, 8, NULL, PATIENCE_MS, NULL), -EIO);
    assert_ok(xfer_signal_wait_start(word.own, 0, 8, NULL, NULL, NULL));
    pair_close(&arena.pair);
}

static void await_signals(struct process *parent)
{
    struct side side = side_accept(parent, NULL);
    unsigned char *memory = buffer_new(LAYER);
    buffer_write(memory, &(uint64_t){0}, sizeof(uint64_t));
    region_register(side.agent, memory, LAYER, ACCESS(.name = "layer"));
    barrier(parent);
    assert_int_equal(value_of(memory), 8);
    agent_close(side.agent);
}

TEST(on_one_host_a_signal_needs_no_cpu_at_its_target)
{
    struct process *child = child_start(await_signals);
    struct side side = side_dial(child, NULL);
    xfer_entry entry = {region_register(side.agent, buffer_new(LAYER), LAYER, NULL), 64,
                        region_find(side.peer, "layer"), 64, LAYER - 64};
    assert_done(post_rma(XFER_WRITE, entry, NULL));
    if (testing_provider("shm"))
        child_freeze(child);
    assert_done(post_rma(XFER_WRITE, entry, OPTIONS(.signal = entry.remote, .signal_value = 5)));
    assert_done(post_rma(XFER_WRITE, entry,
                         OPTIONS(.flags = XFER_SIGNAL_ADD, .signal = entry.remote, .signal_value = 3)));
    if (testing_provider("shm"))
        child_thaw(child);
    barrier(child);
    agent_close(side.agent);
}
