/* What a batch reports, strides, and notices. */
#include "base/clock.h"
#include "conformance/fixtures.h"
#include <limits.h>

#define LENGTH (64 * KIB)

TEST(a_batch_reports_its_entries_bytes_time_and_method)
{
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_entry entries[] = {arena_entry(&arena, 1, 9001, 500), arena_entry(&arena, 0, 0, 0),
                            arena_entry(&arena, 20001, 3, 7000)};
    EACH_DIRECTION (direction) {
        int statuses[] = {1, 1, 1, 1};
        arena_prepare(&arena, direction);
        uint64_t start = clock_now();
        xfer_result result = assert_done(post_batch(direction, entries, 3, OPTIONS(.statuses = statuses)));
        assert_in_range(result.nanoseconds, 1, clock_now() - start);
        assert_int_equal(result.length, 7500);
        assert_ptr_equal(result.peer, arena.pair.a.peer);
        assert_method(result.method);
        assert_memory_equal(statuses, ((int[]){0, 0, 0, 1}), sizeof statuses);
        arena_take(&arena, direction, entries[0]);
        arena_take(&arena, direction, entries[2]);
        assert_nothing_else_moved(&arena, direction);
    }
    pair_close(&arena.pair);
}

TEST(every_edge_count_of_scattered_pieces_moves)
{
    const size_t thresholds[] = {CMA_FEW_PIECES, NATIVE_WINDOW_OPS, IOV_MAX, READ_PIECES};
    const uint64_t piece = 19, slot = 24;
    static xfer_entry entries[READ_PIECES + 1];
    struct arena arena = arena_open(COUNT_OF(entries) * slot, NULL);
    for (size_t i = 0; i < 3 * COUNT_OF(thresholds); i++) {
        size_t count = thresholds[i / 3] + i % 3 - 1;
        assert_true(count <= COUNT_OF(entries));
        for (size_t n = 0; n < count; n++)
            entries[n] = arena_entry(&arena, n * slot + 1, (count - 1 - n) * slot + 3, piece);
        EACH_DIRECTION (direction) {
            arena_prepare(&arena, direction);
            assert_method(assert_done(post_batch(direction, entries, count, NULL)).method);
            for (size_t n = 0; n < count; n++)
                arena_take(&arena, direction, entries[n]);
            assert_nothing_else_moved(&arena, direction);
        }
    }
    pair_close(&arena.pair);
}

TEST(with_workers_batches_move_beside_messages_and_cancels)
{
    const uint64_t piece = NATIVE_PIECE_MIN, count = 3 * PIECES_FOR_WORKERS, stride = piece + 8;
    const xfer_options *apart = OPTIONS(.repeat = count, .local_stride = stride, .remote_stride = stride);
    struct arena arena = arena_of(pair_open(CONFIG(.workers = "2"), NULL), count * stride, NULL);
    xfer_entry first = arena_entry(&arena, 0, 0, piece);
    for (int round = 0; round < 4; round++) {
        unsigned direction = round % 2 ? XFER_READ : XFER_WRITE;
        arena_prepare(&arena, direction);
        xfer_request *batch = post_batch(direction, &first, 1, apart);
        pair_exchange(&arena.pair);
        assert_method(assert_done(batch).method);
        for (uint64_t n = 0; n < count; n++)
            arena_take(&arena, direction, arena_entry(&arena, n * stride, n * stride, piece));
        assert_nothing_else_moved(&arena, direction);

        batch = post_batch(XFER_READ, &first, 1, apart);
        xfer_cancel(batch);
        int status = xfer_wait(batch, PATIENCE_MS, NULL);
        assert_status(status, status ? -ECANCELED : 0);
        pair_exchange(&arena.pair);
    }
    pair_close(&arena.pair);
}

TEST(a_stale_entry_is_named_and_sends_no_notice)
{
    enum { ENTRIES = 1000, STALE = 617, PIECE = 50 };
    static xfer_entry entries[ENTRIES];
    static int statuses[ENTRIES];
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_region *withdrawn = region_register(arena.pair.b.agent, arena.far, LENGTH, NULL);
    /* They all touch, so the entry must be known after merging. */
    for (size_t i = 0; i < ENTRIES; i++)
        entries[i] = arena_entry(&arena, i * PIECE, i * PIECE, PIECE);
    entries[STALE].remote = region_import(arena.pair.a.peer, withdrawn);
    assert_ok(xfer_region_close(withdrawn, PATIENCE_MS));

    EACH_DIRECTION (direction) {
        const xfer_options *options = OPTIONS(.statuses = statuses, .notice = "no", .notice_length = 2);
        memset(statuses, 1, sizeof statuses);
        arena_prepare(&arena, direction);
        assert_int_equal(assert_ends(post_batch(direction, entries, ENTRIES, options), -ESTALE).entry, STALE);
        assert_error_names_number("entry ", STALE);
        for (size_t i = 0; i < ENTRIES; i++)
            assert_status(statuses[i], i < STALE ? 0 : i == STALE ? -ESTALE : -ECANCELED);
        pair_exchange(&arena.pair);
        assert_no_message(arena.pair.b, 0);
        arena_take(&arena, direction, arena_entry(&arena, 0, 0, (uint64_t)STALE * PIECE));
        assert_blank(arena_destination(&arena, direction) + (size_t)STALE * PIECE, PIECE);
    }
    pair_close(&arena.pair);
}

TEST(strides_repeat_each_entry)
{
    const struct {
        uint64_t length, local_stride, remote_stride;
    } shapes[] = {{33, 100, 201}, {33, 33, 201}, {33, 100, 33}, {33, 33, 33},
                  {1, 2, 3},      {33, 0, 201},  {33, 100, 0}};
    const uint64_t repeat = 150, second = LENGTH / 2;
    struct arena arena = arena_open(LENGTH, NULL);
    for (size_t i = 0; i < 2 * COUNT_OF(shapes); i++) {
        unsigned direction = i % 2 ? XFER_READ : XFER_WRITE;
        uint64_t length = shapes[i / 2].length, near = shapes[i / 2].local_stride;
        uint64_t far = shapes[i / 2].remote_stride;
        xfer_entry entries[] = {arena_entry(&arena, 1, second, length),
                                arena_entry(&arena, second, 5, length)};
        int statuses[] = {1, 1, 1};
        const xfer_options *options =
            OPTIONS(.repeat = repeat, .local_stride = near, .remote_stride = far, .statuses = statuses);
        /* By default the pieces touch. */
        near = near ? near : length;
        far = far ? far : length;
        arena_prepare(&arena, direction);
        assert_int_equal(assert_done(post_batch(direction, entries, 2, options)).length, 2 * repeat * length);
        assert_memory_equal(statuses, ((int[]){0, 0, 1}), sizeof statuses);
        for (uint64_t n = 0; n < repeat; n++) {
            arena_take(&arena, direction, arena_entry(&arena, 1 + n * near, second + n * far, length));
            arena_take(&arena, direction, arena_entry(&arena, second + n * near, 5 + n * far, length));
        }
        assert_nothing_else_moved(&arena, direction);
    }
    pair_close(&arena.pair);
}

static int put_strided(struct arena *arena, uint64_t offset, uint64_t length, const xfer_options *options)
{
    xfer_request *request;
    return outcome(xfer_put(arena->local, 0, arena->remote, offset, length, options, &request), &request);
}

TEST(the_last_stride_must_fit)
{
    struct arena arena = arena_open(LENGTH, NULL);
    const xfer_options *to_the_end = OPTIONS(.repeat = 3, .local_stride = 8, .remote_stride = LENGTH / 2 - 4);
    arena_prepare(&arena, XFER_WRITE);
    assert_status(put_strided(&arena, 1, 8, to_the_end), -ERANGE);
    assert_status(
        put_strided(&arena, 0, 8, OPTIONS(.repeat = 2, .local_stride = LENGTH - 7, .remote_stride = 8)),
        -ERANGE);
    assert_status(put_strided(&arena, 0, 8,
                              OPTIONS(.repeat = 3, .local_stride = 8, .remote_stride = (uint64_t)1 << 63)),
                  -ERANGE);
    assert_status(put_strided(&arena, 0, 0, OPTIONS(.repeat = XFER_MAX_PIECES + 1)), -E2BIG);
    xfer_entry two[] = {arena_entry(&arena, 0, 0, 0), arena_entry(&arena, 0, 0, 0)};
    assert_status(xfer_batch(XFER_WRITE, two, 2, OPTIONS(.repeat = (uint64_t)1 << 63), NULL), -E2BIG);
    assert_status(xfer_batch(XFER_WRITE, two, XFER_MAX_PIECES + 1, NULL, NULL), -E2BIG);
    pair_exchange(&arena.pair);
    assert_nothing_else_moved(&arena, XFER_WRITE);

    assert_ok(put_strided(&arena, 0, 8, to_the_end));
    arena_take(&arena, XFER_WRITE, arena_entry(&arena, 16, LENGTH - 8, 8));
    pair_close(&arena.pair);
}

TEST(a_batch_is_of_one_agent_and_one_peer)
{
    struct arena arena = arena_open(LENGTH, NULL);
    struct pair third = pair_connect(arena.pair.a.agent, agent_open(NULL));
    xfer_region *elsewhere =
        region_import(third.a.peer, region_register(third.b.agent, arena.far, LENGTH, NULL));
    const xfer_entry strays[] = {
        {arena.local, 0, elsewhere, 0, 1},     {arena.target, 0, arena.remote, 0, 1},
        {arena.remote, 0, arena.remote, 0, 1}, {arena.local, 0, arena.local, 0, 1},
        {NULL, 0, arena.remote, 0, 1},         {arena.local, 0, NULL, 0, 1},
    };
    for (size_t i = 0; i < COUNT_OF(strays); i++) {
        xfer_entry entries[] = {arena_entry(&arena, 0, 0, 1), strays[i]};
        assert_status(xfer_batch(XFER_WRITE, entries, 2, NULL, NULL), -EINVAL);
        assert_error_names("entry 1");
    }
    agent_close(third.b.agent);
    pair_close(&arena.pair);
}

TEST(a_notice_is_a_copied_message_of_up_to_the_limit)
{
    const uint64_t lengths[] = {0, 1, SHORT_LENGTH, XFER_MAX_NOTICE};
    static unsigned char notice[XFER_MAX_NOTICE + 1];
    struct arena arena = arena_open(LENGTH, NULL);
    xfer_options options = {sizeof options, .channel = 3, .immediate = 4, .notice = notice, .notice_tag = 5};
    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        /* With no bytes to move, the notice goes alone. */
        xfer_entry entry = arena_entry(&arena, 0, 0, i % 4 < 2 ? LENGTH : 0);
        unsigned char *received = buffer_new(options.notice_length = lengths[i / 2]);
        pattern_fill(notice, options.notice_length, i, 0);
        xfer_request *request = post_rma(i % 2 ? XFER_READ : XFER_WRITE, entry, &options);
        memset(notice, 0, options.notice_length);
        xfer_result result =
            assert_done(post_recv(arena.pair.b, 5, received, options.notice_length, OPTIONS(.channel = 3)));
        assert_true(result.immediate == 4 && result.length == options.notice_length);
        assert_pattern(received, options.notice_length, i, 0);
        assert_int_equal(assert_done(request).length, entry.length);
    }
    options.notice_length = XFER_MAX_NOTICE + 1;
    assert_status(xfer_put(arena.local, 0, arena.remote, 0, 1, &options, NULL), -E2BIG);
    pair_exchange(&arena.pair);
    assert_no_message(arena.pair.b, 3);
    pair_close(&arena.pair);
}

#define NOTICE_ROUNDS 20
#define NOTICED_LENGTH (2 * MIB)

/* Trusts each notice at once: checks what was written, or overwrites what was read. */
static void act_on_notices(struct process *parent)
{
    struct side side = side_accept(parent, NULL);
    unsigned char *data = buffer_new(NOTICED_LENGTH);
    const uint64_t tail = NOTICED_LENGTH - 64;
    region_register(side.agent, data, NOTICED_LENGTH, ACCESS(.name = "noticed"));
    for (uint64_t round = 0; round < NOTICE_ROUNDS; round++) {
        expect_pattern(side, XFER_WRITE, 0);
        assert_pattern(data + tail, 64, round, tail);
        assert_pattern(data, NOTICED_LENGTH, round, 0);
        barrier(parent);
        expect_pattern(side, XFER_READ, 0);
        buffer_blank(data + tail, 64);
        buffer_blank(data, NOTICED_LENGTH);
        barrier(parent);
    }
    agent_close(side.agent);
}

TEST(a_notice_follows_the_data_of_writes_and_reads)
{
    struct process *child = child_start(act_on_notices);
    struct side side = side_dial(child, NULL);
    unsigned char *data = buffer_new(NOTICED_LENGTH);
    xfer_entry entry = {region_register(side.agent, data, NOTICED_LENGTH, NULL),
                        .remote = region_find(side.peer, "noticed")};
    for (uint64_t round = 0; round < NOTICE_ROUNDS; round++) {
        entry.length = NOTICED_LENGTH >> round % 12;
        xfer_options options = {sizeof options,
                                .notice = "",
                                .notice_tag = XFER_WRITE,
                                .repeat = NOTICED_LENGTH / entry.length,
                                .local_stride = entry.length,
                                .remote_stride = entry.length};
        pattern_fill(data, NOTICED_LENGTH, round, 0);
        assert_done(post_rma(XFER_WRITE, entry, &options));
        buffer_blank(data, NOTICED_LENGTH);
        barrier(child);
        options.notice_tag = XFER_READ;
        assert_done(post_rma(XFER_READ, entry, &options));
        assert_pattern(data, NOTICED_LENGTH, round, 0);
        barrier(child);
    }
    agent_close(side.agent);
}
