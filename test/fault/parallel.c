/* Parallel streams hold file descriptors, so an agent has them with few peers, and only while they are used.
 */
#include "usage.h"
#include "work.h"

#define PEERS (PARALLEL_PEERS_MAX + 1)

static bool takes_streams(struct side side, xfer_entry entry)
{
    uint64_t before = COUNTED(side.agent, side.peer, "link_bytes", .method = "stream");
    assert_done(post_rma(XFER_READ, entry, NULL));
    return COUNTED(side.agent, side.peer, "link_bytes", .method = "stream") > before;
}

TEST(the_peer_beyond_the_limit_gets_them_once_the_others_are_idle)
{
    static struct pair pairs[PEERS];
    xfer_entry entries[PEERS];
    xfer_agent *agent = agent_open(CONFIG(.workers = "2"));
    xfer_region *local = region_register(agent, buffer_new(MIB), MIB, NULL);
    unsigned char *data = buffer_patterned(MIB, 1);
    for (size_t i = 0; i < PEERS; i++) {
        pairs[i] = pair_connect(agent, agent_open(CONFIG(.workers = "2")));
        xfer_region *remote =
            region_import(pairs[i].a.peer, region_register(pairs[i].b.agent, data, MIB, NULL));
        entries[i] = (xfer_entry){local, 0, remote, 0, MIB};
    }
    for (size_t i = 0; i < PEERS - 1; i++)
        assert_soon(takes_streams(pairs[i].a, entries[i]));
    size_t fds = usage_now().fds;
    for (int tries = 0; tries < 5; tries++, sleep_ms(GLANCE_MS))
        assert_false(takes_streams(pairs[PEERS - 1].a, entries[PEERS - 1]));
    assert_soon(usage_now().fds <= fds - 2 * 2 * PARALLEL_PEERS_MAX); /* two streams, of two ends each */
    assert_soon(takes_streams(pairs[PEERS - 1].a, entries[PEERS - 1]));
    agent_close(agent);
    for (size_t i = 0; i < PEERS; i++)
        agent_close(pairs[i].b.agent);
}
