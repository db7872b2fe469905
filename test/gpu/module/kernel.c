/* What the copy kernel moves, and how. */
#include "gpu/module/rig.h"
#include <stdlib.h>
#include <string.h>

#define POOL (4 * MIB)
#define NO_SIGNAL ((struct memory_signal){0})

/* Two pools on the GPU, and what the target should hold. */
struct model {
    struct memory_queue *queue;
    unsigned char *to, *from, *expected, *source;
};

static struct model model_open(void)
{
    static unsigned char expected[POOL], source[POOL];
    struct model model = {queue_open(), buffer_new(POOL), buffer_patterned(POOL, 1), expected, source};
    memset(expected, BLANK_BYTE, POOL);
    buffer_read(model.from, source, POOL);
    return model;
}

static struct memory_copy model_copy(struct model model, uint64_t to, uint64_t from, uint64_t length)
{
    memcpy(model.expected + to, model.source + from, length);
    return (struct memory_copy){ADDRESS(model.to + to), ADDRESS(model.from + from), length};
}

static void model_close(struct model model)
{
    assert_bytes(model.to, model.expected, POOL);
    kind->close_queue(model.queue);
    buffer_free(model.to);
    buffer_free(model.from);
}

TEST(every_pair_of_alignments_arrives_at_every_short_length)
{
    struct model model = model_open();
    size_t count = 0;
    if (!model.queue->has_kernels)
        fail_at(HERE, "%s", kind_warning);
    for (uint64_t to = 0; to < 16; to++)
        for (uint64_t from = 0; from < 16; from++)
            for (uint64_t length = 1; length <= 50; length++, count++)
                model.queue->slots->copies[count] =
                    model_copy(model, count * 80 + to, count * 16 + from, length);
    submit_copies(model.queue, 0, count, NO_SIGNAL);
    assert_ok(outcome(model.queue, 0));
    model_close(model);
}

/* The lengths decide the shape of the grid. In odd rounds, one piece is far longer than the average. */
TEST(random_lists_arrive_and_touch_nothing_between_their_pieces)
{
    uint64_t seed = test_seed();
    for (unsigned round = 0; round < 18; round++) {
        struct model model = model_open();
        uint64_t most = (uint64_t)4 << round,
                 wanted = 2 + random_below(&seed, round % 2 ? 200 : SLOT_COPIES - 1), at = 0;
        size_t count = 0;
        for (; count < wanted && at + most + 32 < POOL; count++) {
            uint64_t length = round % 2 && !count ? MIB + 5 : 1 + random_below(&seed, most);
            model.queue->slots[round % QUEUE_SLOTS].copies[count] =
                model_copy(model, at, random_below(&seed, POOL - length), length);
            at += length + random_below(&seed, 32);
        }
        submit_copies(model.queue, round % QUEUE_SLOTS, count, NO_SIGNAL);
        assert_ok(outcome(model.queue, round % QUEUE_SLOTS));
        model_close(model);
    }
}

TEST(pieces_move_by_the_widest_word_that_their_alignment_allows)
{
    enum { COUNT = 64, STRIDE = 512 };
    _Atomic size_t *narrowest = gpu_control("stand_in_narrowest_access");
    for (uint64_t word = 1; word <= 16; word *= 2) {
        struct model model = model_open();
        for (size_t i = 0; i < COUNT; i++)
            model.queue->slots->copies[i] = model_copy(model, i * STRIDE + word, i * STRIDE, 256 + word);
        *narrowest = SIZE_MAX;
        submit_copies(model.queue, 0, COUNT, NO_SIGNAL);
        assert_ok(outcome(model.queue, 0));
        assert_int_equal(*narrowest, word);
        model_close(model);
    }
}

TEST(pieces_are_gathered_into_the_slot_and_scattered_from_it)
{
    enum { LENGTH = 260, COUNT = SLOT_BYTES / LENGTH };
    struct model model = model_open();
    struct memory_slot *slot = &model.queue->slots[QUEUE_SLOTS - 1];
    for (size_t i = 0; i < COUNT; i++)
        slot->copies[i] =
            (struct memory_copy){ADDRESS(slot->bytes + i * LENGTH), ADDRESS(model.from + i * 1000), LENGTH};
    submit_copies(model.queue, QUEUE_SLOTS - 1, COUNT, NO_SIGNAL);
    assert_ok(outcome(model.queue, QUEUE_SLOTS - 1));
    for (size_t i = 0; i < COUNT; i++) {
        assert_memory_equal(slot->bytes + i * LENGTH, model.source + i * 1000, LENGTH);
        slot->copies[i] = model_copy(model, i * 777, i * 1000, LENGTH);
        slot->copies[i].from = ADDRESS(slot->bytes + i * LENGTH);
    }
    submit_copies(model.queue, QUEUE_SLOTS - 1, COUNT, NO_SIGNAL);
    assert_ok(outcome(model.queue, QUEUE_SLOTS - 1));
    model_close(model);
}

#define BLOCK 36
#define TO_STRIDE 44
#define FROM_STRIDE 40

/* Block i lies at i * stride, whichever span holds it. With `per_span` 0, the spans grow. */
static struct memory_table table_of(const unsigned char *pool, uint64_t stride, uint32_t per_span)
{
    static struct memory_span spans[SLOT_PAIRS];
    uint32_t count = 0;
    for (uint32_t first = 0; first < SLOT_PAIRS; first += spans[count++].count)
        spans[count] = (struct memory_span){ADDRESS(pool + first * stride), stride, BLOCK, first,
                                            per_span ? per_span : count + 1};
    unsigned char *on_gpu = buffer_new(count * sizeof *spans);
    buffer_write(on_gpu, spans, count * sizeof *spans);
    return (struct memory_table){ADDRESS(on_gpu), count, per_span};
}

TEST(a_copy_between_tables_sends_only_its_indices_to_the_gpu)
{
    const _Atomic long *uploaded = gpu_symbol("stand_in_uploaded");
    uint64_t seed = test_seed();
    for (int turn = 0; turn < 2; turn++) {
        struct model model = model_open();
        struct memory_submission submission = {SLOT_PAIRS, SLOT_PAIRS * BLOCK, BLOCK,
                                               .to = table_of(model.to, TO_STRIDE, turn ? 0 : 1024),
                                               .from = table_of(model.from, FROM_STRIDE, turn ? 3 : 0)};
        for (uint32_t i = 0; i < SLOT_PAIRS; i++) {
            struct memory_pair pair = {SLOT_PAIRS - 1 - i, (uint32_t)random_below(&seed, SLOT_PAIRS)};
            model.queue->slots->pairs[i] = pair;
            model_copy(model, (uint64_t)pair.to * TO_STRIDE, (uint64_t)pair.from * FROM_STRIDE, BLOCK);
        }
        long before = uploaded ? *uploaded : 0;
        kind->submit(model.queue, 0, &submission);
        assert_ok(outcome(model.queue, 0));
        if (uploaded)
            assert_int_equal(*uploaded - before, SLOT_PAIRS * sizeof(struct memory_pair));
        model_close(model);
    }
}

static void copy_without_kernels(struct process *parent)
{
    (void)parent;
    CONTROL(_Atomic bool, "refuses_kernels") = true;
    struct model model = model_open();
    assert_false(model.queue->has_kernels);
    assert_contains(kind_warning, "small pieces will be slow on GPU 0000:a0:00.0");
    for (size_t i = 0; i < 100; i++)
        model.queue->slots->copies[i] = model_copy(model, i * 64, i * 32, 33);
    submit_copies(model.queue, 0, 100, NO_SIGNAL);
    assert_ok(outcome(model.queue, 0));
    model_close(model);
}

TEST(a_gpu_that_cannot_load_the_kernel_still_copies)
{
    gpu_control("stand_in_refuses_kernels");
    child_finish(child_start(copy_without_kernels));
}
