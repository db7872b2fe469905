/* Small GPU pieces over a NIC that reaches GPU memory: a real one, or stand_in/nic.c. */
#include "gpu/scene.h"

#define PIECE ((uint64_t)256)
#define PIECES 30000 /* one request, where the two sides split their heads unequally */

static uint64_t natively(struct side side, const char *name)
{
    return COUNTED(side.agent, side.peer, name, .method = "native");
}

/* Every second piece here, and every third there. */
static xfer_request *post_strided(struct arena *arena, unsigned direction, uint64_t pieces, int *status)
{
    return post_rma(
        direction, arena_entry(arena, 0, PIECE, PIECE),
        OPTIONS(.repeat = pieces, .local_stride = 2 * PIECE, .remote_stride = 3 * PIECE, .statuses = status));
}

static void assert_strided(struct arena *arena, unsigned direction, uint64_t pieces)
{
    unsigned char *moved = malloc(arena->length), *expected = malloc(arena->length),
                  *source = malloc(arena->length);
    bool put = direction == XFER_WRITE;
    if (!moved || !expected || !source)
        fail_at(HERE, "out of memory");
    buffer_read(arena_destination(arena, direction), moved, arena->length);
    buffer_read(put ? arena->near : arena->far, source, arena->length);
    memset(expected, BLANK_BYTE, arena->length);
    for (uint64_t i = 0; i < pieces; i++) {
        uint64_t here = 2 * i * PIECE, there = (3 * i + 1) * PIECE;
        memcpy(expected + (put ? there : here), source + (put ? here : there), PIECE);
    }
    assert_true(memcmp(moved, expected, arena->length) == 0);
    free(moved);
    free(expected);
    free(source);
}

TEST(thirty_thousand_pieces_cross_in_few_nic_operations_and_no_byte_by_a_cpu)
{
    struct arena arena = arena_open(3 * PIECES * PIECE, NULL);
    EACH_DIRECTION (direction) {
        struct side sink = direction == XFER_READ ? arena.pair.a : arena.pair.b;
        uint64_t packets = COUNTED(arena.pair.a.agent, arena.pair.a.peer, "link_bytes", .method = "packet");
        arena_prepare(&arena, direction);
        assert_string_equal(assert_done(post_strided(&arena, direction, PIECES, NULL)).method, "gather");
        assert_strided(&arena, direction, PIECES);
        assert_int_equal(natively(sink, "link_bytes"), PIECES * PIECE);
        assert_in_range(natively(sink, "link_operations"), 1, PIECES * PIECE / NIC_OP_MAX + 2);
        assert_in_range(COUNTED(arena.pair.a.agent, arena.pair.a.peer, "link_bytes", .method = "packet") -
                            packets,
                        0, 16 * KIB);
    }
    assert_int_equal(agent_info(arena.pair.b.agent).regions, 1);
    assert_ok(xfer_peer_close(arena.pair.b.peer, 0, PATIENCE_MS));
    assert_ok(xfer_region_close(arena.target, PATIENCE_MS));
    assert_ok(xfer_agent_close(arena.pair.b.agent, 0, PATIENCE_MS));
    agent_close(arena.pair.a.agent);
}

TEST(batches_of_uneven_pieces_go_both_ways_at_once)
{
    enum { BATCHES = 12, COUNT = 700, ROOM = 512 };
    static xfer_entry entries[BATCHES][COUNT];
    struct arena arena = arena_open((uint64_t)BATCHES * COUNT * ROOM, NULL);
    xfer_request *requests[BATCHES];
    uint64_t seed = test_seed();
    pattern_fill(arena.near, arena.length, NEAR_SEED, 0);
    pattern_fill(arena.far, arena.length, FAR_SEED, 0);
    for (uint64_t batch = 0; batch < BATCHES; batch++) {
        for (uint64_t i = 0; i < COUNT; i++)
            entries[batch][i] = arena_entry(&arena, (batch * COUNT + i) * ROOM + random_below(&seed, 8),
                                            (batch * COUNT + COUNT - 1 - i) * ROOM,
                                            i % 50 ? random_below(&seed, ROOM - 8) : 0);
        requests[batch] = post_batch(batch % 2 ? XFER_WRITE : XFER_READ, entries[batch], COUNT, NULL);
    }
    for (size_t batch = 0; batch < BATCHES; batch++) {
        assert_string_equal(assert_done(requests[batch]).method, "gather");
        for (size_t i = 0; i < COUNT; i++)
            arena_take(&arena, batch % 2 ? XFER_WRITE : XFER_READ, entries[batch][i]);
    }
    pair_close(&arena.pair);
}

TEST(a_refused_slice_gets_the_owners_reason)
{
    struct arena arena = arena_open(MIB, NULL);
    int status;
    assert_done(post_strided(&arena, XFER_READ, 1000, NULL));
    assert_ok(xfer_region_close(arena.target, PATIENCE_MS));
    EACH_DIRECTION (direction) {
        arena_prepare(&arena, direction);
        assert_ends(post_strided(&arena, direction, 1000, &status), -ESTALE);
        assert_status(status, -ESTALE);
        assert_nothing_else_moved(&arena, direction);
    }
    pair_close(&arena.pair);
}

TEST(pieces_move_one_by_one_if_a_side_cannot_gather)
{
    for (int is_nic_only = 0; is_nic_only < 2; is_nic_only++) {
        struct pair pair = pair_open(NULL, is_nic_only ? CONFIG(.flags = XFER_NIC_ONLY) : NULL);
        struct arena arena = {pair, MIB, buffer_new(MIB), .far = buffer_new(MIB)};
        arena.local = region_register(pair.a.agent, arena.near, MIB, NULL);
        arena.target = region_register(pair.b.agent, arena.far, MIB, ACCESS(.memory = gpu_kind()));
        arena.remote = region_import(pair.a.peer, arena.target);
        gpu_set("stand_in_refuses_allocations", !is_nic_only);
        EACH_DIRECTION (direction) {
            arena_prepare(&arena, direction);
            assert_string_equal(assert_done(post_strided(&arena, direction, 1000, NULL)).method, "native");
            assert_strided(&arena, direction, 1000);
        }
        gpu_set("stand_in_refuses_allocations", false);
        pair_close(&pair);
    }
}

TEST(a_stalled_slice_holds_up_no_host_traffic_and_can_be_given_up)
{
    struct arena arena = arena_open(MIB, NULL);
    EACH_DIRECTION (direction) {
        for (int far = 0; far < 2; far++) {
            long stalls = gpu_counted("stand_in_stalls");
            gpu_stall(far ? arena.far : arena.near, MIB);
            xfer_request *request = post_strided(&arena, direction, 1000, NULL);
            assert_soon(gpu_counted("stand_in_stalls") > stalls);
            assert_ok(xfer_cancel(request));
            if (far)
                assert_ends(request, -ECANCELED);
            assert_host_traffic_flows(arena.pair, true);
            gpu_resume();
            if (!far)
                assert_ends(request, -ECANCELED);
            assert_done(post_strided(&arena, XFER_WRITE, 1000, NULL)); /* which follows any abandoned write */
            arena_prepare(&arena, direction);
            assert_string_equal(assert_done(post_strided(&arena, direction, 1000, NULL)).method, "gather");
            assert_strided(&arena, direction, 1000);
        }
    }
    pair_close(&arena.pair);
}

static void own_and_stop(struct process *parent)
{
    struct side side = side_accept(parent, NULL);
    region_register(side.agent, buffer_new(MIB), MIB, ACCESS(.name = "gpu"));
    sleep_forever();
}

/* Two stopped peers keep all the buffers that this side gathers into. */
TEST(stopped_peers_cannot_stop_others_and_give_their_buffers_back_when_they_die)
{
    enum { PEERS = GATHER_BUFFERS / GATHER_SLICES };
    struct process *children[PEERS];
    struct arena arena = arena_open(MIB, NULL);
    xfer_request *puts[PEERS][GATHER_SLICES];
    for (size_t i = 0; i < PEERS; i++) {
        struct arena other = arena;
        children[i] = child_start(own_and_stop);
        other.remote = region_find(agent_dial(arena.pair.a.agent, children[i]).peer, "gpu");
        assert_done(post_strided(&other, XFER_WRITE, 1000, NULL));
        child_freeze(children[i]);
        for (size_t j = 0; j < GATHER_SLICES; j++)
            puts[i][j] = post_strided(&other, XFER_WRITE, 1000, NULL);
    }
    arena_prepare(&arena, XFER_WRITE);
    assert_string_equal(assert_done(post_strided(&arena, XFER_WRITE, 1000, NULL)).method, "native");
    assert_strided(&arena, XFER_WRITE, 1000);
    for (size_t i = 0; i < PEERS; i++) {
        child_kill(children[i]);
        for (size_t j = 0; j < GATHER_SLICES; j++)
            assert_ends(puts[i][j], -ECONNRESET);
    }
    assert_soon(strcmp(assert_done(post_strided(&arena, XFER_WRITE, 1000, NULL)).method, "gather") == 0);
    pair_close(&arena.pair);
}
