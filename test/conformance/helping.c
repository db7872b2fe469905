/* Uncancellable transfers to a peer that is polling, which on one host then copies a share of them. */
#include "conformance/fixtures.h"

#define POOL MIB
#define PASSES_ALONE 1000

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
static void move_reversed(struct pair *pair, unsigned direction, bool local_allocated, bool remote_allocated,
                          uint64_t piece)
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

    xfer_request *request = post_batch(direction, entries, count, OPTIONS(.flags = XFER_UNCANCELLABLE));
    bool shared = testing_provider("shm") && buffer_memory() == XFER_MEMORY_HOST &&
                  (local_allocated || piece >= CMA_PIECE_MIN);
    for (int pass = 0; shared && pass < PASSES_ALONE; pass++)
        assert_status(xfer_wait(request, 0, NULL), -EINPROGRESS);
    assert_ok(drive_both(pair, request));
    for (size_t i = 0; i < count; i++)
        assert_pattern((direction == XFER_READ ? near : far) + i * piece, piece, piece,
                       (count - 1 - i) * piece);
    free(entries);
}

TEST(a_long_transfer_is_whole_on_both_sides_of_the_limit_of_help)
{
    struct pair pair = manual_pair();
    unsigned char *near = buffer_new(HELPED_CMA_MAX + 2), *far = buffer_new(HELPED_CMA_MAX + 2);
    xfer_region *local = region_register(pair.a.agent, near, HELPED_CMA_MAX + 2, NULL);
    xfer_region *remote =
        region_import(pair.a.peer, region_register(pair.b.agent, far, HELPED_CMA_MAX + 2, NULL));
    for (uint64_t length = HELPED_CMA_MAX - 1; length <= HELPED_CMA_MAX + 1; length++) {
        pattern_fill(far + 1, length, length, 0);
        assert_ok(drive_both(&pair, post_rma(XFER_READ, (xfer_entry){local, 1, remote, 1, length},
                                             OPTIONS(.flags = XFER_UNCANCELLABLE))));
        assert_pattern(near + 1, length, length, 0);
    }
    manual_pair_close(&pair);
}

TEST(a_polling_target_moves_its_share_of_an_uncancellable_batch)
{
    struct pair pair = manual_pair();
    EACH_DIRECTION (direction)
        for (unsigned kinds = 0; kinds < 4; kinds++) {
            move_reversed(&pair, direction, kinds & 1, kinds & 2, 1000);
            move_reversed(&pair, direction, kinds & 1, kinds & 2, CMA_PIECE_MIN + 1);
        }
    manual_pair_close(&pair);
}
