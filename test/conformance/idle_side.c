/* A manual agent that stops calling the library as soon as it has a peer. */
#include "conformance/fixtures.h"

/* The order of the first packets differs from round to round. */
#define ROUNDS 10

static void close_both(xfer_agent *a, xfer_agent *b)
{
    assert_ok(xfer_agent_close(a, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    assert_ok(xfer_agent_close(b, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
}

TEST(its_connect_is_seen_by_the_other_side)
{
    for (int round = 0; round < ROUNDS; round++) {
        struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
        close_both(pair.a.agent, pair.b.agent);
    }
}

TEST(a_connect_that_it_has_accepted_ends)
{
    for (int round = 0; round < ROUNDS; round++) {
        xfer_agent *dialler = agent_open(NULL), *acceptor = agent_open(CONFIG(.flags = XFER_MANUAL));
        char address[XFER_ADDRESS_SIZE];
        xfer_peer *peer;
        assert_ok(xfer_agent_address(acceptor, address));
        assert_ok(xfer_connect_address(dialler, address, sizeof address, 0, &peer));
        assert_ok(xfer_peer_find(acceptor, NULL, PATIENCE_MS, &peer));
        assert_ok(xfer_connect_address(dialler, address, sizeof address, PATIENCE_MS, &peer));
        close_both(dialler, acceptor);
    }
}
