/* Batches between tables of GPU memory, which go by indices where the GPU can map the peer's. */
#include "gpu/scene.h"

#define BLOCK ((uint64_t)24)
#define REGIONS 3
#define EACH 20000 /* blocks in a region, so that a batch of all takes more than one submission */
#define BLOCKS (REGIONS * EACH)

struct tables {
    struct arena arena;
    xfer_region *targets[REGIONS], *remotes[REGIONS];
    xfer_table *local, *remote;
    uint32_t *shuffled;
};

static struct tables tables_open(void)
{
    struct tables tables = {arena_open(BLOCKS * BLOCK, NULL), .shuffled = malloc(BLOCKS * sizeof(uint32_t))};
    struct pair pair = tables.arena.pair;
    xfer_span spans[REGIONS];
    uint64_t seed = test_seed();
    for (size_t i = 0; i < REGIONS; i++) {
        tables.targets[i] =
            region_register(pair.b.agent, tables.arena.far + i * EACH * BLOCK, EACH * BLOCK, NULL);
        tables.remotes[i] = region_import(pair.a.peer, tables.targets[i]);
        spans[i] = (xfer_span){tables.remotes[i], 0, BLOCK, EACH, 0};
    }
    assert_ok(xfer_table_create(spans, REGIONS, &tables.remote));
    assert_ok(xfer_table_create(&(xfer_span){tables.arena.local, 0, BLOCK, BLOCKS, 0}, 1, &tables.local));
    for (uint32_t i = 0; i < BLOCKS; i++) {
        uint64_t other = random_below(&seed, i + 1);
        tables.shuffled[i] = other < i ? tables.shuffled[other] : i;
        tables.shuffled[other] = i;
    }
    return tables;
}

static void tables_close(struct tables *tables)
{
    free(tables->shuffled);
    pair_close(&tables->arena.pair);
}

static xfer_request *post_shuffled(struct tables *tables, unsigned direction, const xfer_options *options)
{
    xfer_request *request;
    assert_ok(xfer_table_batch(direction, tables->local, NULL, tables->remote, tables->shuffled, BLOCKS,
                               options, &request));
    return request;
}

static void assert_shuffled(const struct tables *tables)
{
    static unsigned char near[BLOCKS * BLOCK], far[BLOCKS * BLOCK];
    buffer_read(tables->arena.near, near, sizeof near);
    buffer_read(tables->arena.far, far, sizeof far);
    for (size_t i = 0; i < BLOCKS; i++)
        assert_true(near[i * BLOCK] != BLANK_BYTE &&
                    memcmp(near + i * BLOCK, far + tables->shuffled[i] * BLOCK, BLOCK) == 0);
}

TEST(a_batch_sends_the_gpu_only_its_indices)
{
    struct tables tables = tables_open();
    const _Atomic long *uploaded = testing_provider("shm") ? gpu_symbol("stand_in_uploaded") : NULL;
    EACH_DIRECTION (direction) {
        arena_prepare(&tables.arena, direction);
        long before = uploaded ? *uploaded : 0;
        xfer_result result = assert_done(post_shuffled(&tables, direction, NULL));
        assert_int_equal(result.length, BLOCKS * BLOCK);
        assert_string_equal(result.method, testing_provider("shm") ? "ipc" : "served");
        assert_shuffled(&tables);
        /* The first also uploads the spans. */
        if (uploaded)
            assert_int_equal(*uploaded - before,
                             BLOCKS * 8 + (direction == XFER_READ ? (REGIONS + 1) * 32 : 0));
    }
    tables_close(&tables);
}

TEST(blocks_of_several_lengths_are_paired_and_checked)
{
    enum { COUNT = 300, SHORT = 8, LONG = 40, STRIDE = 64 };
    struct arena arena = arena_open((uint64_t)2 * COUNT * STRIDE, NULL);
    xfer_span ours[] = {{arena.local, 0, SHORT, COUNT, STRIDE},
                        {arena.local, (uint64_t)COUNT * STRIDE, LONG, COUNT - 1, STRIDE}};
    xfer_span theirs[] = {{arena.remote, 0, LONG, COUNT - 1, STRIDE},
                          {arena.remote, (uint64_t)COUNT * STRIDE, SHORT, COUNT, STRIDE}};
    uint32_t indices[2 * COUNT - 1];
    xfer_table *local, *remote;
    xfer_request *request;
    assert_ok(xfer_table_create(ours, 2, &local));
    assert_ok(xfer_table_create(theirs, 2, &remote));
    for (uint32_t i = 0; i < COUNT_OF(indices); i++)
        indices[i] = i < COUNT ? COUNT - 1 + i : i - COUNT;
    arena_prepare(&arena, XFER_WRITE);
    assert_ok(xfer_table_batch(XFER_WRITE, local, NULL, remote, indices, COUNT_OF(indices), NULL, &request));
    assert_int_equal(assert_done(request).length, COUNT * SHORT + (COUNT - 1) * LONG);
    for (uint64_t i = 0; i < COUNT_OF(indices); i++)
        arena_take(&arena, XFER_WRITE,
                   arena_entry(&arena, i * STRIDE, (i < COUNT ? COUNT + i : i - COUNT) * STRIDE,
                               i < COUNT ? SHORT : LONG));

    indices[280] = 0;
    assert_status(xfer_table_batch(XFER_WRITE, local, NULL, remote, indices, COUNT_OF(indices), NULL, NULL),
                  -EINVAL);
    assert_error_names_number("entry ", 280);
    indices[270] = COUNT_OF(indices);
    assert_status(xfer_table_batch(XFER_WRITE, local, NULL, remote, indices, COUNT_OF(indices), NULL, NULL),
                  -ERANGE);
    assert_error_names_number("entry ", 270);
    assert_nothing_else_moved(&arena, XFER_WRITE);
    pair_close(&arena.pair);
}

TEST(a_batch_outlives_its_tables_and_waits_for_its_event)
{
    struct tables tables = tables_open();
    unsigned char *gate = buffer_new(sizeof(uint64_t));
    void *stream = gpu_stream_open();
    assert_done(post_shuffled(&tables, XFER_READ, NULL)); /* a first use may wait for running kernels */
    arena_prepare(&tables.arena, XFER_READ);
    buffer_write(gate, &(uint64_t){0}, sizeof(uint64_t));
    gpu_stream_wait_word(stream, gate, 1);
    void *event = gpu_stream_record(stream);
    xfer_request *request = post_shuffled(&tables, XFER_READ, OPTIONS(.cuda_event = event));
    assert_ends(post_shuffled(&tables, XFER_READ, OPTIONS(.cuda_event = event, .deadline_ms = 1)),
                -ETIMEDOUT);
    assert_ok(xfer_table_close(tables.local));
    assert_ok(xfer_table_close(tables.remote));
    assert_pending(request);
    buffer_write(gate, &(uint64_t){1}, sizeof(uint64_t));
    assert_done(request);
    assert_shuffled(&tables);
    assert_ok(xfer_region_close(tables.arena.local, 0));
    gpu_event_free(event);
    gpu_stream_close(stream);
    tables_close(&tables);
}

TEST(a_region_that_has_closed_is_refused_at_its_first_entry_and_the_rest_still_move)
{
    for (int is_resident = 0; is_resident < 2; is_resident++) {
        struct tables tables = tables_open();
        xfer_request *request;
        if (is_resident)
            assert_done(post_shuffled(&tables, XFER_READ, NULL));
        assert_ok(xfer_region_close(tables.targets[2], PATIENCE_MS));
        arena_prepare(&tables.arena, XFER_READ);
        assert_ok(
            xfer_table_batch(XFER_READ, tables.local, NULL, tables.remote, NULL, BLOCKS, NULL, &request));
        assert_int_equal(assert_ends(request, -ESTALE).entry, 2 * EACH);
        assert_pattern(tables.arena.near, 2 * EACH * BLOCK, FAR_SEED, 0);
        assert_ok(
            xfer_table_batch(XFER_READ, tables.local, NULL, tables.remote, NULL, 2 * EACH, NULL, &request));
        assert_done(request);
        tables_close(&tables);
    }
}

TEST(a_batch_still_moves_if_its_tables_cannot_be_uploaded)
{
    struct tables tables = tables_open();
    const char *refusal = "stand_in_refuses_allocations";
    arena_prepare(&tables.arena, XFER_WRITE);
    gpu_set(refusal, true);
    assert_done(post_shuffled(&tables, XFER_WRITE, NULL));
    assert_done(post_shuffled(&tables, XFER_WRITE, NULL));
    gpu_set(refusal, false);
    assert_shuffled(&tables);
    tables_close(&tables);
}
