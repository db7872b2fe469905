/* What an agent with one port pins for many peers, as the kernel counts it. */
#include "verbs/provider/fixtures.h"
#include <sys/param.h>

#define PEERS 64
#define BUDGET (48 * MIB)
#define SLICE (64 * KIB)
#define REGION (2 * SLICE * PEERS)
#define SHORT 1024
#define EAGER_MESSAGES 16

static uint64_t most_pinned;

static void finish(xfer_request *request)
{
    assert_done(request);
    most_pinned = MAX(most_pinned, pinned_bytes());
}

/* Every peer is busy at once, with native operations and with messages both ways. */
static void load_every_peer(xfer_agent *agent, xfer_peer **peers)
{
    unsigned char *pages = pages_patterned(REGION, 1);
    xfer_region *local = region_register(agent, pages, REGION, NULL), *remote[PEERS];
    xfer_request *requests[PEERS][EAGER_MESSAGES + 3];
    for (size_t i = 0; i < PEERS; i++)
        remote[i] = region_find(peers[i], "slice");
    for (size_t i = 0; i < PEERS; i++) {
        xfer_request **next = requests[i];
        for (uint64_t tag = 0; tag < EAGER_MESSAGES; tag++)
            *next++ = post_send(peers[i], tag, pages, tag % 2 ? SHORT : SLICE / 2, NULL);
        *next++ = post_rma(XFER_WRITE, (xfer_entry){local, 0, remote[i], 0, SLICE}, NULL);
        *next++ =
            post_rma(XFER_READ, (xfer_entry){local, (PEERS + i) * SLICE, remote[i], SLICE, SLICE}, NULL);
        *next = post_recv((struct side){agent, peers[i]}, 0, buffer_new(SLICE / 2), SLICE / 2, NULL);
    }
    for (size_t i = 0; i < PEERS; i++) {
        assert_string_equal(assert_done(requests[i][EAGER_MESSAGES + 1]).method, "native");
        assert_pattern(pages + (PEERS + i) * SLICE, SLICE, 2, SLICE);
        for (size_t j = 0; j < COUNT_OF(requests[i]); j++)
            if (j != EAGER_MESSAGES + 1)
                finish(requests[i][j]);
    }
}

static void be_the_hub(struct process *parent)
{
    static struct warnings warnings;
    char address[XFER_ADDRESS_SIZE];
    xfer_peer *peers[PEERS];
    if (hear_number(parent))
        accept_limit(parent);
    xfer_agent *agent = agent_open(WATCHED(&warnings, .name = "hub"));
    for (size_t i = 0; i < PEERS; i++) {
        hear(parent, address, sizeof address);
        assert_ok(xfer_connect_address(agent, address, sizeof address, PATIENCE_MS, &peers[i]));
    }
    barrier(parent);
    load_every_peer(agent, peers);
    barrier(parent);
    printf("%d peers: %llu KiB pinned beyond the region\n", PEERS,
           (unsigned long long)((most_pinned - REGION) / KIB));
    assert_in_range(most_pinned, REGION, REGION + BUDGET);
    assert_string_equal(warnings.text, "");
    agent_close(agent);
}

/* A limit of 0 stands for none. */
static void serve_hub(xfer_agent **agents, uint64_t limit)
{
    char address[XFER_ADDRESS_SIZE];
    struct side sides[PEERS];
    unsigned char *data = buffer_new(SLICE);
    struct process *hub = child_start(be_the_hub);
    tell_number(hub, limit);
    if (limit)
        tell_number(hub, limit);
    for (size_t i = 0; i < PEERS; i++) {
        assert_ok(xfer_agent_address(agents[i], address));
        tell(hub, address, sizeof address);
        sides[i].agent = agents[i];
        assert_ok(xfer_peer_find(agents[i], "hub", PATIENCE_MS, &sides[i].peer));
    }
    barrier(hub);
    for (size_t i = 0; i < PEERS; i++) {
        assert_done(post_send(sides[i].peer, 0, data, SLICE / 2, NULL));
        for (uint64_t tag = 0; tag < EAGER_MESSAGES; tag++)
            assert_pattern(data, assert_done(post_recv(sides[i], tag, data, SLICE, NULL)).length, 1, 0);
    }
    barrier(hub);
    child_finish(hub);
    for (size_t i = 0; i < PEERS; i++)
        assert_ok(xfer_peer_close(sides[i].peer, XFER_ABORT, PATIENCE_MS));
}

TEST_WITHIN(an_agent_with_64_peers_pins_at_most_48_mib_with_a_limit_of_64_or_none, 120)
{
    xfer_agent *agents[PEERS];
    for (size_t i = 0; i < PEERS; i++) {
        agents[i] = agent_open(CONFIG(.devices = first_device()));
        region_register(agents[i], pages_patterned(2 * SLICE, 2), 2 * SLICE, ACCESS(.name = "slice"));
    }
    serve_hub(agents, 0);
    serve_hub(agents, 64 * MIB);
    for (size_t i = 0; i < PEERS; i++)
        agent_close(agents[i]);
}
