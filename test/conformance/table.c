/* Prepared tables: numbering, posting by index, and travelling as bytes. */
#include "conformance/fixtures.h"

#define LENGTH (256 * KIB)
#define BLOCK ((uint64_t)96)

static xfer_table *table_of(const xfer_span *spans, size_t count)
{
    xfer_table *table = NULL;
    assert_ok(xfer_table_create(spans, count, &table));
    return table;
}

static xfer_request *post_indexed(unsigned direction, xfer_table *local, const uint32_t *local_indices,
                                  xfer_table *remote, const uint32_t *remote_indices, size_t count,
                                  const xfer_options *options)
{
    xfer_request *request = NULL;
    assert_ok(
        xfer_table_batch(direction, local, local_indices, remote, remote_indices, count, options, &request));
    return request;
}

/* `b` sends its table to `a` in a message. */
static xfer_table *send_table(struct pair *pair, xfer_table *table)
{
    xfer_table *imported = NULL;
    void *bytes;
    size_t length;
    assert_ok(xfer_table_export(table, &bytes, &length));
    xfer_request *receive = post_recv(pair->a, 1, NULL, 0, OPTIONS(.flags = XFER_ANY_LENGTH));
    assert_done(post_send(pair->b.peer, 1, bytes, length, NULL));
    free(bytes);
    xfer_result result = assert_done(receive);
    assert_ok(xfer_table_import(pair->a.peer, result.data, result.length, &imported));
    free(result.data);
    return imported;
}

/* The target's table has a lone block, 499 that touch, and 500 strided ones in a second region. */
#define BLOCKS 1000
#define SECOND_REGION (LENGTH / 2)

static uint64_t far_offset(uint64_t index)
{
    return index == 0    ? 7
           : index < 500 ? 1001 + (index - 1) * BLOCK
                         : SECOND_REGION + 3 + (index - 500) * 201;
}

TEST(an_exported_table_is_posted_often_by_index)
{
    uint32_t near[BLOCKS], far[BLOCKS];
    uint64_t random = test_seed();
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_region *second = region_register(arena.pair.b.agent, arena.far + SECOND_REGION, LENGTH / 2, NULL);
    const xfer_span spans[] = {
        {arena.target, 7, .length = BLOCK},
        {arena.target, 1001, BLOCK, .count = 499},
        {second, 3, BLOCK, 500, 201},
    };
    xfer_table *local = table_of(&(xfer_span){arena.local, 1, BLOCK, .count = BLOCKS}, 1);
    xfer_table *remote = send_table(&arena.pair, table_of(spans, COUNT_OF(spans)));

    for (unsigned round = 0; round < 16; round++) {
        unsigned direction = round & 1 ? XFER_READ : XFER_WRITE;
        bool near_counts = round & 2, far_counts = round & 4;
        size_t count = round & 8 ? BLOCKS : 1 + random_below(&random, BLOCKS);
        uint64_t shift = random_below(&random, BLOCKS);
        xfer_entry expected[BLOCKS];
        for (size_t i = 0; i < count; i++) {
            near[i] = (uint32_t)(near_counts ? i : (i + shift) % BLOCKS);
            far[i] = (uint32_t)(far_counts ? i : (i * 37 + shift) % BLOCKS);
            expected[i] = arena_entry(&arena, 1 + near[i] * BLOCK, far_offset(far[i]), BLOCK);
        }
        arena_prepare(&arena, direction);
        xfer_request *request =
            post_indexed(direction, local, near_counts ? NULL : near, remote, far_counts ? NULL : far, count,
                         OPTIONS(.notice = "", .notice_tag = 9));
        explicit_bzero(near, sizeof near);
        explicit_bzero(far, sizeof far);
        xfer_result result = assert_done(request);
        assert_int_equal(result.length, count * BLOCK);
        assert_method(result.method);
        expect_pattern(arena.pair.b, 9, 0);
        for (size_t i = 0; i < count; i++)
            arena_take(&arena, direction, expected[i]);
        assert_nothing_else_moved(&arena, direction);
    }
    pair_close(&arena.pair);
}

TEST(a_table_batch_names_its_bad_entry)
{
    struct arena arena = arena_open(LENGTH, ACCESS(.flags = XFER_READ));
    xfer_region *brief = region_register(arena.pair.b.agent, arena.far, LENGTH, NULL);
    const xfer_span spans[] = {
        {region_import(arena.pair.a.peer, brief), 0, BLOCK, .count = 4},
        {arena.remote, 0, BLOCK, .count = 4},
        {arena.remote, 0, .length = BLOCK + 1},
    };
    xfer_table *local = table_of(&(xfer_span){arena.local, 0, BLOCK, .count = 8}, 1),
               *remote = table_of(spans, 3);
    arena_prepare(&arena, XFER_WRITE);
    assert_status(xfer_table_batch(XFER_READ, local, NULL, remote, (uint32_t[]){0, 1, 9}, 3, NULL, NULL),
                  -ERANGE);
    assert_error_names("entry 2");
    assert_status(
        xfer_table_batch(XFER_READ, local, (uint32_t[]){0, UINT32_MAX}, remote, NULL, 2, NULL, NULL),
        -ERANGE);
    assert_error_names("entry 1");
    assert_status(xfer_table_batch(XFER_READ, local, NULL, remote, NULL, 9, NULL, NULL), -ERANGE);
    assert_status(xfer_table_batch(XFER_READ, local, NULL, remote, (uint32_t[]){0, 8}, 2, NULL, NULL),
                  -EINVAL);
    assert_error_names("entry 1");
    assert_status(xfer_table_batch(XFER_WRITE, local, NULL, remote, NULL, 5, NULL, NULL), -EACCES);
    assert_error_names("entry 4");
    assert_status(xfer_table_batch(XFER_READ, remote, NULL, local, NULL, 1, NULL, NULL), -EINVAL);
    pair_exchange(&arena.pair);
    assert_nothing_else_moved(&arena, XFER_WRITE);

    int statuses[4];
    assert_ok(xfer_region_close(brief, PATIENCE_MS));
    xfer_request *request = post_indexed(XFER_READ, local, NULL, remote, (uint32_t[]){4, 5, 0, 6}, 4,
                                         OPTIONS(.statuses = statuses));
    assert_int_equal(assert_ends(request, -ESTALE).entry, 2);
    assert_memory_equal(statuses, ((int[]){0, 0, -ESTALE, -ECANCELED}), sizeof statuses);
    pair_close(&arena.pair);
}

TEST(spans_must_fit_and_have_one_owner)
{
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_span good = {arena.local, LENGTH - 3 * BLOCK, BLOCK, 2, 2 * BLOCK};
    const xfer_span outside[] = {
        {arena.local, good.offset + 1, BLOCK, 2, 2 * BLOCK},
        {arena.local, 0, .length = LENGTH + 1},
        {arena.local, UINT64_MAX, .length = 2},
        {arena.local, 0, 1, 3, (uint64_t)1 << 63},
    };
    xfer_table *table;
    for (size_t i = 0; i < COUNT_OF(outside); i++)
        assert_status(xfer_table_create((xfer_span[]){good, outside[i]}, 2, &table), -ERANGE);
    assert_status(xfer_table_create((xfer_span[]){good, {arena.remote, .length = 1}}, 2, &table), -EINVAL);
    assert_status(xfer_table_create((xfer_span[]){good, {arena.target, .length = 1}}, 2, &table), -EINVAL);
    assert_status(xfer_table_create((xfer_span[]){good, {NULL, .length = 1}}, 2, &table), -EINVAL);

    table = table_of(&good, 1);
    assert_status(xfer_region_close(arena.local, 0), -EBUSY);
    assert_ok(xfer_table_close(table));
    assert_ok(xfer_region_close(arena.local, 0));
    pair_close(&arena.pair);
}

TEST(a_damaged_or_foreign_table_is_refused)
{
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_table *table = table_of(&(xfer_span){arena.target, 0, BLOCK, .count = 4}, 1);
    void *exported;
    size_t length;
    assert_ok(xfer_table_export(table, &exported, &length));
    unsigned char *bytes = exported;
    for (size_t i = 0; i < length; i++) {
        assert_status(xfer_table_import(arena.pair.a.peer, bytes, i, &table), -EINVAL);
        bytes[i] ^= 0x40;
        assert_status(xfer_table_import(arena.pair.a.peer, bytes, length, &table), -EINVAL);
        bytes[i] ^= 0x40;
    }
    assert_status(xfer_table_import(arena.pair.b.peer, bytes, length, &table), -ESTALE);
    assert_ok(xfer_table_import(arena.pair.a.peer, bytes, length, &table));
    assert_ok(xfer_table_close(table));
    free(bytes);
    pair_close(&arena.pair);
}

TEST(millions_of_strided_blocks_travel_as_a_few_bytes)
{
    const uint64_t blocks = 8000000;
    struct arena arena = arena_open(2 * blocks, NULL);
    xfer_table *local = table_of(&(xfer_span){arena.local, 0, 1, .count = blocks}, 1);
    xfer_table *remote = send_table(&arena.pair, table_of(&(xfer_span){arena.target, 1, 1, blocks, 2}, 1));
    uint32_t last = (uint32_t)blocks - 1;
    assert_in_range(peer_info(arena.pair.a.peer).bytes_received, 1, KIB);
    pattern_fill(arena.near + last, 1, 1, 0);
    assert_done(post_indexed(XFER_WRITE, local, &last, remote, &last, 1, NULL));
    assert_pattern(arena.far + 2 * blocks - 1, 1, 1, 0);
    pair_close(&arena.pair);
}
