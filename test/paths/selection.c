/* Which links and which provider two hosts agree on. */
#include "paths/traffic.h"

#define ACCEPT_ANY_SOURCE "echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter >/dev/null"

static void expect_links(struct process *b, struct setup setup, const char *provider, const char *devices)
{
    struct traffic traffic = traffic_connect(b, &setup);
    if (provider)
        assert_string_equal(peer_info(traffic.side.peer).provider, provider);
    assert_string_equal(peer_info(traffic.side.peer).devices, devices);
    traffic_round(&traffic);
    traffic_finish(b, &traffic);
}

static void add_private_network(const struct process *host, const char *name, const char *address)
{
    shell(host,
          "n=%s; ip link add $n type veth peer name $n-end && ip address add %s dev $n && ip link set $n up "
          "&& ip link set $n-end up",
          name, address);
}

HOSTS_TEST(networks_that_do_not_join_the_hosts_are_never_taken)
{
    add_private_network(NULL, "docker0", "172.17.0.1/16");
    add_private_network(b, "docker0", "172.17.0.1/16");
    add_private_network(NULL, "island", "192.168.5.1/24");
    add_private_network(b, "island", "192.168.5.2/24");
    cables_lay(b, 3);
    cable_cut(b, 1);
    expect_links(b, (struct setup){0}, NULL, "a0,a2");
    assert_int_equal(lines_logged("192.168.5.2 is not taken"), 1);
    assert_int_equal(lines_logged("10.9.1.2 is not taken"), 1);
    assert_int_equal(lines_logged("172.17.0.1"), 0);
}

HOSTS_TEST(a_link_whose_way_back_is_another_is_not_taken)
{
    cables_lay(b, 2);
    shell(NULL, ACCEPT_ANY_SOURCE);
    shell(b, ACCEPT_ANY_SOURCE " && ip route add 10.9.1.1 via 10.9.0.1");
    expect_links(b, (struct setup){0}, NULL, "a0");
    assert_int_equal(lines_logged("the way back leaves by another interface"), 1);
}

HOSTS_TEST(only_devices_that_both_sides_allow_carry_data)
{
    cables_lay(b, 3);
    struct traffic traffic = traffic_connect(b, &(struct setup){.a_devices = "a0,a1", .b_devices = "b1,b2"});
    assert_string_equal(peer_info(traffic.side.peer).devices, "a1");
    traffic_round(&traffic);
    assert_in_range(cable_bytes(1, "tx"), 2 * MIB, UINT64_MAX);
    assert_in_range(cable_bytes(0, "tx") + cable_bytes(2, "tx"), 0, 64 * KIB);
    traffic_finish(b, &traffic);
}

HOSTS_TEST(devices_that_share_no_network_are_an_error_that_lists_them)
{
    struct side a;
    cables_lay(b, 2);
    assert_status(hosts_connect(b, &(struct setup){.a_devices = "a0", .b_devices = "b1"}, NULL, &a),
                  -ENOTSUP);
    assert_error_names("a0 10.9.0.1/24 here, and b1 10.9.1.2/24 there");
    assert_status(xfer_agent_open(CONFIG(.devices = "a7"), &(xfer_agent *){NULL}), -ENODEV);
    assert_error_names("a0, a1");
    hosts_finish(b, a);
}

HOSTS_TEST(a_provider_that_cannot_open_gives_way)
{
    cables_lay(b, 2);
    expect_links(b, (struct setup){.options = "ucx.NO_SUCH=1"}, "ofi", "a0,a1");
    assert_int_equal(lines_logged("after giving up ucx on TCP"), 1);
    assert_true(lines_logged("NO_SUCH"));
}

HOSTS_TEST(a_provider_whose_links_never_come_up_gives_way)
{
    cables_lay(b, 2);
    packets_drop(b, "tcp dport " UCX_PORTS);
    expect_links(b, (struct setup){.providers = "ucx,ofi", .options = UCX_ON_ITS_PORTS}, "ofi", "a0,a1");
    assert_true(lines_logged("no link came up"));
}

HOSTS_TEST(a_provider_that_is_forced_does_not_give_way)
{
    struct side a;
    const struct setup setup = {.providers = "ucx", .options = UCX_ON_ITS_PORTS};
    cables_lay(b, 1);
    packets_reset(b, "tcp dport " UCX_PORTS);
    assert_status(hosts_connect(b, &setup, NULL, &a), -EHOSTUNREACH);
    assert_error_names("no path to B: ucx on TCP");
    hosts_finish(b, a);
}
