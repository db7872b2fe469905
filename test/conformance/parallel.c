/* Parallel streams. They serve the paths over TCP that have no native RMA, and the others must do as well
 * with the same settings. */
#include "fixtures.h"
#include <sys/socket.h>

#define STREAMS "3"
#define AREA (24 * MIB + 5)
#define STUCK (8 * MIB)

static bool has_streams(void)
{
    return !testing_provider("shm") && !testing_rdma() && !testing_native_network() &&
           buffer_memory() == XFER_MEMORY_HOST;
}

static uint64_t streamed(struct side side)
{
    return COUNTED(side.agent, side.peer, "link_bytes", .method = "stream");
}

/* A manual agent makes progress in the waits for its own requests, and here. */
static void await_driving(xfer_request *request, int status, xfer_agent *other)
{
    int ended;
    assert_soon((xfer_progress(other, 0), (ended = xfer_wait(request, 0, NULL)) != -EINPROGRESS));
    assert_status(ended, status);
}

/* Transfers do not wait long for the streams. */
static void connect_streams(struct arena *arena)
{
    struct side a = arena->pair.a, b = arena->pair.b;
    uint64_t before = streamed(a);
    assert_soon((await_driving(post_rma(XFER_READ, arena_entry(arena, 0, 0, MIB), NULL), 0, b.agent),
                 !has_streams() || streamed(a) > before));
    pair_exchange(&arena->pair);
}

/* Also orders this thread with the workers of both. */
static void assert_streamed(struct pair pair, const uint64_t before[2], uint64_t length)
{
    length = has_streams() ? length : 0;
    assert_int_equal(streamed(pair.a) - before[0], length);
    assert_soon(streamed(pair.b) - before[1] == length); /* a sender counts what it hears has landed */
}

static struct arena arena_with_streams(uint64_t length, bool initiator_dials)
{
    struct pair pair = pair_open(CONFIG(.workers = STREAMS), CONFIG(.workers = STREAMS));
    struct arena arena = arena_of(initiator_dials ? pair : (struct pair){pair.b, pair.a}, length, NULL);
    connect_streams(&arena);
    assert_soon(streamed(pair.a) == streamed(pair.b));
    return arena;
}

#define COUNTS(pair)                                                                                         \
    {                                                                                                        \
        streamed((pair).a), streamed((pair).b)                                                               \
    }

TEST(a_large_get_or_put_takes_them_whichever_side_dialed)
{
    for (int dials = 0; dials < 2; dials++) {
        struct arena arena = arena_with_streams(AREA, dials);
        EACH_DIRECTION (direction) {
            const uint64_t before[] = COUNTS(arena.pair);
            xfer_entry entry = arena_entry(&arena, 3, 1, AREA - 4);
            arena_prepare(&arena, direction);
            assert_method(assert_done(post_rma(direction, entry, NULL)).method);
            assert_streamed(arena.pair, before, entry.length);
            arena_take(&arena, direction, entry);
            assert_nothing_else_moved(&arena, direction);
        }
        assert_int_equal(COUNTED(arena.pair.a.agent, NULL, "fallbacks", .method = "served"), 0);
        pair_close(&arena.pair);
    }
}

/* Long and short pieces, and runs of empty ones that fill whole slices. */
TEST(scattered_pieces_land_in_their_places)
{
    enum { ENTRIES = 3500, SLOT = 40 * KIB };
    static xfer_entry entries[ENTRIES];
    struct arena arena = arena_with_streams((uint64_t)ENTRIES / 4 * SLOT, true);
    uint64_t random = test_seed(), total = 0;
    for (size_t i = 0, slot = 0; i < ENTRIES; i++) {
        uint64_t length = i >= 500 && i < 3200 ? 0 : 4 * KIB + random_below(&random, 35 * KIB);
        entries[i] = arena_entry(&arena, slot * SLOT + 1, (ENTRIES / 4 - 1 - slot) * SLOT + 2, length);
        slot += length != 0;
        total += length;
    }
    EACH_DIRECTION (direction) {
        const uint64_t before[] = COUNTS(arena.pair);
        arena_prepare(&arena, direction);
        assert_done(post_batch(direction, entries, ENTRIES, NULL));
        assert_streamed(arena.pair, before, total);
        for (size_t i = 0; i < ENTRIES; i++)
            arena_take(&arena, direction, entries[i]);
        assert_nothing_else_moved(&arena, direction);
    }
    pair_close(&arena.pair);
}

TEST(a_message_of_many_parts_is_cut_short_where_its_receive_ends)
{
    const uint64_t room = 5 * MIB + 1, cut = 3 * MIB + 7;
    xfer_part sent[XFER_MAX_PARTS];
    xfer_request *send, *receive;
    struct arena arena = arena_with_streams(AREA, true);
    struct side a = arena.pair.a, b = arena.pair.b;
    const uint64_t before[] = COUNTS(arena.pair), part = AREA / XFER_MAX_PARTS;
    for (size_t i = 0; i < XFER_MAX_PARTS; i++)
        sent[i] = (xfer_part){arena.far + i * part, part};
    const xfer_part parts[] = {{arena.near + AREA - cut, cut}, {NULL, 0}, {arena.near, room - cut}};
    arena_prepare(&arena, XFER_READ);
    assert_ok(xfer_sendv(b.peer, 1, sent, XFER_MAX_PARTS, NULL, &send));
    assert_ok(xfer_recvv(a.agent, a.peer, 1, XFER_EXACT_TAG, parts, COUNT_OF(parts), NULL, &receive));
    assert_int_equal(assert_ends(receive, -EMSGSIZE).length, room);
    assert_done(send);
    assert_streamed(arena.pair, before, room);
    arena_take(&arena, XFER_READ, arena_entry(&arena, AREA - cut, 0, cut));
    arena_take(&arena, XFER_READ, arena_entry(&arena, 0, cut, room - cut));
    assert_nothing_else_moved(&arena, XFER_READ);
    pair_close(&arena.pair);
}

/* A stream then carries one side's puts between its responses to the other's gets. */
TEST(both_sides_get_and_put_at_once)
{
    enum { EACH = 6, KINDS = 4 };
    const uint64_t length = MIB + 11;
    xfer_request *requests[KINDS * EACH];
    struct arena arena = arena_with_streams(COUNT_OF(requests) * length, true);
    xfer_region *back = region_import(arena.pair.b.peer, arena.local);
    const uint64_t before[] = COUNTS(arena.pair);
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        bool by_a = i % 2, is_put = i % KINDS / 2;
        pattern_fill((by_a == is_put ? arena.near : arena.far) + i * length, length, i, 0);
    }
    agent_synchronise(arena.pair.a.agent);
    agent_synchronise(arena.pair.b.agent);
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        requests[i] = post_rma(i % KINDS / 2 ? XFER_WRITE : XFER_READ,
                               i % 2 ? arena_entry(&arena, i * length, i * length, length)
                                     : (xfer_entry){arena.target, i * length, back, i * length, length},
                               NULL);
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        assert_done(requests[i]);
    assert_soon(streamed(arena.pair.a) == streamed(arena.pair.b) &&
                streamed(arena.pair.a) - before[0] == (has_streams() ? arena.length : 0));
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        assert_pattern(arena.near + i * length, length, i, 0);
        assert_pattern(arena.far + i * length, length, i, 0);
    }
    pair_close(&arena.pair);
}

TEST(a_refusal_names_its_entry_and_spares_the_transfer_beside_it)
{
    const uint64_t length = 4 * MIB;
    struct arena arena = arena_with_streams(4 * length, true);
    xfer_region *closed = region_register(arena.pair.b.agent, buffer_new(length), length, NULL);
    const xfer_entry beside = arena_entry(&arena, 3 * length, 3 * length, length),
                     entries[] = {
                         arena_entry(&arena, 0, 0, length),
                         arena_entry(&arena, length, length, length),
                         {arena.local, 2 * length, region_import(arena.pair.a.peer, closed), 0, length}};
    assert_ok(xfer_region_close(closed, PATIENCE_MS));
    EACH_DIRECTION (direction) {
        connect_streams(&arena);
        arena_prepare(&arena, direction);
        xfer_request *refused = post_batch(direction, entries, COUNT_OF(entries), NULL),
                     *spared = post_rma(direction, beside, NULL);
        assert_int_equal(assert_ends(refused, -ESTALE).entry, 2);
        assert_done(spared);
        arena_take(&arena, direction, entries[0]);
        arena_take(&arena, direction, entries[1]);
        arena_take(&arena, direction, beside);
        assert_nothing_else_moved(&arena, direction);
    }
    pair_close(&arena.pair);
}

TEST(a_get_that_the_owner_has_begun_to_serve_outlasts_its_graceful_close)
{
    for (int round = 0; round < thinned(8, 1); round++) {
        struct arena arena = arena_with_streams(4 * MIB, round % 2);
        xfer_entry all = arena_entry(&arena, 0, 0, arena.length);
        arena_prepare(&arena, XFER_READ);
        xfer_request *get = post_rma(XFER_READ, all, NULL);
        if (!has_streams())
            assert_ok(xfer_poll(get, PATIENCE_MS));
        assert_done(post_send(arena.pair.a.peer, 1, NULL, 0, NULL)); /* which follows its first slice */
        assert_done(post_recv(arena.pair.b, 1, NULL, 0, NULL));
        assert_ok(xfer_peer_close(arena.pair.b.peer, 0, PATIENCE_MS));
        assert_done(get);
        arena_take(&arena, XFER_READ, all);
        pair_close(&arena.pair);
    }
}

/* ---- With one side that stands still, once the other's workers have started */

static struct arena arena_with_manual(bool initiator)
{
    struct pair pair =
        pair_open(CONFIG(.workers = STREAMS, .flags = XFER_MANUAL), CONFIG(.workers = STREAMS));
    struct arena arena = arena_of(initiator ? pair : (struct pair){pair.b, pair.a}, STUCK, NULL);
    connect_streams(&arena);
    for (int fd = 0; fd < FD_SETSIZE; fd++) /* or the kernel would take the whole transfer at once */
        setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){128 * KIB}, sizeof(int));
    return arena;
}

static void let_it_stick(xfer_agent *manual)
{
    xfer_progress(manual, 0);
    sleep_ms(GLANCE_MS);
}

TEST(a_cancelled_put_leaves_its_buffer_and_does_not_land_on_the_next)
{
    if (!has_streams())
        return;
    struct arena arena = arena_with_manual(false);
    xfer_entry all = arena_entry(&arena, 0, 0, STUCK);
    xfer_request *put = post_rma(XFER_WRITE, all, NULL);
    assert_pending(put);
    assert_ok(xfer_cancel(put));
    assert_ends(put, -ECANCELED);
    pattern_fill(arena.near, STUCK, NEAR_SEED, 0);
    await_driving(post_rma(XFER_WRITE, all, NULL), 0, arena.pair.b.agent);
    pair_exchange(&arena.pair);
    arena_take(&arena, XFER_WRITE, all);
    pair_close(&(struct pair){arena.pair.b, arena.pair.a}); /* the manual one first */
}

/* Whatever the owner's workers had left to send would carry the later pattern. */
static void assert_only_the_first_pattern_came(const struct arena *arena)
{
    for (uint64_t at = 0; at < STUCK; at += 4 * KIB) {
        if (arena->near[at + 4 * KIB - 1] != BLANK_BYTE)
            assert_pattern(arena->near + at, 4 * KIB, FAR_SEED, at);
    }
}

TEST(a_region_that_closes_under_a_get_is_not_read_again)
{
    if (!has_streams())
        return;
    struct arena arena = arena_with_manual(true);
    arena_prepare(&arena, XFER_READ);
    xfer_request *get = post_rma(XFER_READ, arena_entry(&arena, 0, 0, STUCK), NULL);
    let_it_stick(arena.pair.a.agent);
    assert_ok(xfer_region_close(arena.target, 0));
    pattern_fill(arena.far, STUCK, NEAR_SEED, 0);
    assert_ends(get, -ESTALE);
    assert_only_the_first_pattern_came(&arena);
    pair_close(&arena.pair);
}

TEST(closing_another_region_of_the_same_memory_leaves_the_streams_open)
{
    if (!has_streams())
        return;
    struct arena arena = arena_with_manual(true);
    uint64_t before = streamed(arena.pair.a);
    xfer_request *get = post_rma(XFER_READ, arena_entry(&arena, 0, 0, STUCK), NULL);
    let_it_stick(arena.pair.a.agent);
    assert_ok(xfer_region_close(region_register(arena.pair.b.agent, arena.far, STUCK, NULL), 0));
    assert_done(get);
    assert_int_equal(streamed(arena.pair.a) - before, STUCK);
    pair_close(&arena.pair);
}

TEST(a_send_that_is_cancelled_under_its_receive_is_not_read_again)
{
    if (!has_streams())
        return;
    struct arena arena = arena_with_manual(true);
    arena_prepare(&arena, XFER_READ);
    xfer_request *send = post_send(arena.pair.b.peer, 1, arena.far, STUCK, NULL);
    await_message(arena.pair.a, 1, NULL);
    xfer_request *receive = post_recv(arena.pair.a, 1, arena.near, STUCK, NULL);
    let_it_stick(arena.pair.a.agent);
    assert_ok(xfer_cancel(send));
    assert_ends(send, -ECANCELED);
    pattern_fill(arena.far, STUCK, NEAR_SEED, 0);
    assert_ends(receive, -ECANCELED);
    assert_only_the_first_pattern_came(&arena);
    pair_close(&arena.pair);
}

/* ---- When there are none */

TEST(a_side_with_one_worker_wants_none)
{
    for (int i = 0; i < 4; i++) {
        struct pair pair =
            pair_open(CONFIG(.workers = i % 2 ? "1" : STREAMS), CONFIG(.workers = i % 2 ? STREAMS : "1"));
        struct arena arena = arena_of(i / 2 ? pair : (struct pair){pair.b, pair.a}, MIB, NULL);
        for (int round = 0; round < 5; round++) {
            assert_done(post_rma(XFER_READ, arena_entry(&arena, 0, 0, MIB), NULL));
            sleep_ms(GLANCE_MS / 4);
        }
        assert_int_equal(streamed(pair.a) + streamed(pair.b), 0);
        pair_close(&pair);
    }
}
