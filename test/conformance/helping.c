/* Long transfers to a peer that is polling, which on one host then copies a share of them. */
#include "conformance/fixtures.h"

#define POOL MIB

static int drive_both(struct pair *pair, xfer_request *request)
{
    int status;
    while ((status = xfer_wait(request, 0, NULL)) == -EINPROGRESS)
        xfer_progress(pair->b.agent, 0);
    return status;
}

static struct pair manual_pair(void)
{
    const xfer_config *manual = CONFIG(.flags = XFER_MANUAL);
    struct pair pair = {{agent_open(manual), NULL}, {agent_open(manual), NULL}};
    unsigned char address[XFER_ADDRESS_SIZE];
    assert_ok(xfer_agent_address(pair.b.agent, address));
    assert_ok(xfer_connect_address(pair.a.agent, address, sizeof address, 0, &pair.a.peer));
    while (xfer_peer_find(pair.b.agent, NULL, 0, &pair.b.peer))
        xfer_progress(pair.a.agent, 0);
    return pair;
}

static void manual_pair_close(struct pair *pair)
{
    assert_ok(xfer_agent_close(pair->a.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    assert_ok(xfer_agent_close(pair->b.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
}

static xfer_region *pool_of(xfer_agent *agent, bool allocated, unsigned char **data)
{
    xfer_region *region;
    if (!allocated)
        return region_register(agent, *data = buffer_new(POOL), POOL, NULL);
    assert_ok(xfer_allocate(agent, POOL, NULL, (void **)data, &region));
    return region;
}

/* Moves the pieces of a pool into the other in reverse order, so that none merge. */
static void move_reversed(struct pair *pair, unsigned direction, unsigned flags, bool local_allocated,
                          bool remote_allocated, uint64_t piece, bool target_polls)
{
    size_t count = POOL / piece;
    unsigned char *near, *far;
    xfer_region *local = pool_of(pair->a.agent, local_allocated, &near);
    xfer_region *remote = region_import(pair->a.peer, pool_of(pair->b.agent, remote_allocated, &far));
    xfer_entry *entries = calloc(count, sizeof *entries);
    assert_non_null(entries);
    for (size_t i = 0; i < count; i++)
        entries[i] = (xfer_entry){local, i * piece, remote, (count - 1 - i) * piece, piece};
    pattern_fill(direction == XFER_READ ? far : near, POOL, piece, 0);
    /* With the grant in hand, a direct transfer would need nothing more of its target. */
    assert_ok(drive_both(pair, post_batch(direction, entries, 1, NULL)));

    xfer_request *request = post_batch(direction, entries, count, OPTIONS(.flags = flags));
    bool shared = testing_provider("shm") && testing_passive_target() &&
                  buffer_memory() == XFER_MEMORY_HOST && (remote_allocated || piece >= CMA_PIECE_MIN);
    if (shared && !target_polls)
        assert_done(request);
    else
        assert_ok(drive_both(pair, request));
    for (size_t i = 0; i < count; i++)
        assert_pattern((direction == XFER_READ ? near : far) + i * piece, piece, piece,
                       (count - 1 - i) * piece);
    free(entries);
}

TEST(long_transfers_are_whole_by_each_method_that_is_tried)
{
    const uint64_t length = 2 * MEASURED_TRANSFER + 1;
    bool is_raced =
        testing_provider("shm") && strcmp(tested_rma(), "auto") == 0 && buffer_memory() == XFER_MEMORY_HOST;
    struct arena arena = arena_open(length + 1, NULL);
    xfer_entry entry = arena_entry(&arena, 1, 0, length);
    EACH_DIRECTION (direction) {
        const char *first = NULL, *method;
        int rounds = 0;
        do {
            assert_in_range(++rounds, 1, 200);
            arena_prepare(&arena, direction);
            method = assert_done(post_rma(direction, entry, NULL)).method;
            first = first ? first : method;
            arena_take(&arena, direction, entry);
        } while (is_raced && strcmp(method, first) == 0);
    }
    pair_close(&arena.pair);
}

TEST(a_batch_is_whole_whether_or_not_its_target_moves_a_share)
{
    struct pair pair = manual_pair();
    EACH_DIRECTION (direction)
        for (unsigned kinds = 0; kinds < 8; kinds++) {
            unsigned flags = kinds & 4 ? XFER_UNCANCELLABLE : 0;
            move_reversed(&pair, direction, flags, kinds & 1, kinds & 2, 1000, true);
            move_reversed(&pair, direction, flags, kinds & 1, kinds & 2, CMA_PIECE_MIN + 1, kinds % 3);
        }
    manual_pair_close(&pair);
}
