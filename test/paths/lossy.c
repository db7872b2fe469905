/* Packets that are lost while two hosts connect must not cost them a link. */
#include "paths/traffic.h"
#include <stdlib.h>
#include <string.h>

#define SYN "tcp flags & (syn | ack) == syn"
#define SYN_ACK "tcp flags & (syn | ack) == syn | ack"

static void expect_both_links(struct process *b)
{
    struct traffic traffic = traffic_connect(b, &(struct setup){0});
    assert_string_equal(peer_info(traffic.side.peer).devices, "a0,a1");
    traffic_until_used(&traffic, 1);
    traffic_finish(b, &traffic);
}

/* A SYN has 60 bytes. */
HOSTS_TEST(a_route_is_taken_though_its_first_handshakes_are_lost)
{
    cables_lay(b, 2);
    packets_drop(b, "iifname b1 " SYN " quota until 130 bytes");
    packets_drop(b, "iifname a1 " SYN_ACK " quota until 70 bytes");
    expect_both_links(b);
}

/* The kernel asks again only after a pause, whose default of a second leaves a busy machine no margin. */
HOSTS_TEST(a_route_is_taken_though_its_first_arp_request_is_lost)
{
    cables_lay(b, 2);
    shell(NULL, "ip ntable change name arp_cache dev a1 retrans 600");
    shell(b, "nft 'add table arp test; add chain arp test in { type filter hook input priority 0; }; "
             "add rule arp test in iifname b1 numgen inc mod 1000 0 drop'");
    expect_both_links(b);
}

static void await_peers(struct side side)
{
    unsigned char address[XFER_ADDRESS_SIZE];
    assert_ok(xfer_agent_address(side.agent, address));
    region_register(side.agent, buffer_new(MIB), MIB, ACCESS(.name = "memory"));
    assert_done(post_send(side.peer, 0, address, sizeof address, NULL));
}

static bool read_uses_both_links(xfer_entry entry)
{
    uint64_t before[] = {cable_bytes(0, "rx"), cable_bytes(1, "rx")};
    assert_done(post_rma(XFER_READ, entry, NULL));
    return cable_bytes(0, "rx") > before[0] + 32 * KIB && cable_bytes(1, "rx") > before[1] + 32 * KIB;
}

static void connect_under_loss(struct process *b, struct setup setup)
{
    const char *thorough = getenv("XFER_TEST_THOROUGH");
    unsigned char address[XFER_ADDRESS_SIZE], *memory = buffer_new(MIB);
    struct side first;
    cables_lay(b, 2);
    assert_ok(hosts_connect(b, &setup, await_peers, &first));
    assert_done(post_recv(first, 0, address, sizeof address, NULL));
    packets_drop(b, "iifname != lo numgen random mod 100 0");
    for (int peers = thorough && strcmp(thorough, "1") == 0 ? 200 : 2; peers; peers--) {
        struct side side = {.agent = agent_open(CONFIG(.providers = setup.providers))};
        assert_ok(xfer_connect_address(side.agent, address, sizeof address, PATIENCE_MS, &side.peer));
        assert_string_equal(peer_info(side.peer).devices, "a0,a1");
        xfer_entry entry = {region_register(side.agent, memory, MIB, NULL), 0,
                            region_find(side.peer, "memory"), 0, MIB};
        assert_soon(read_uses_both_links(entry));
        agent_close(side.agent);
    }
    hosts_finish(b, first);
}

HOSTS_TEST(every_peer_has_both_links_under_random_loss_on_ucx)
{
    connect_under_loss(b, (struct setup){.providers = "ucx"});
}

HOSTS_TEST(every_peer_has_both_links_under_random_loss_on_ofi)
{
    connect_under_loss(b, (struct setup){.providers = "ofi"});
}
