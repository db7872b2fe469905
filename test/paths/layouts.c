/* The layouts of xfer-networks(7): firewalls, published ports, Services, NAT and tunnels. */
#include "paths/traffic.h"
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Chains for the router. */
#define FORWARD(rules)                                                                                       \
    "chain forward { type filter hook forward priority 0; ct state established accept; " rules "; }; "
#define REDIRECT(rule) "chain in { type nat hook prerouting priority -100; " rule "; }; "
#define MASQUERADE "chain out { type nat hook postrouting priority 100; oifname to_b0 masquerade; }; "
#define ONLY_THE_LISTENER "ip daddr 10.2.0.2 tcp dport 5000 accept; "
#define PUBLISHED                                                                                            \
    REDIRECT("ip daddr 10.1.0.1 tcp dport 6000 dnat to 10.2.0.2:5000")                                       \
    FORWARD("ct status dnat accept; "                                                                        \
            "drop")
#define SERVICE "ip daddr 10.96.0.1 tcp dport 80 dnat to 10.2.0.2:"

#define DIALING(where) .b_listens = ":5000", .a_dials = where

static void expect_provider(struct process *b, struct setup setup, const char *provider)
{
    struct traffic traffic = traffic_connect(b, &setup);
    assert_string_equal(peer_info(traffic.side.peer).provider, provider);
    traffic_round(&traffic);
    traffic_finish(b, &traffic);
}

static void expect_through(struct process *b, const char *chains, struct setup setup, const char *provider)
{
    struct process *router = router_start(b, chains);
    expect_provider(b, setup, provider);
    child_kill(router);
}

HOSTS_TEST(a_firewall_that_opens_only_the_listener_is_waited_for_once)
{
    expect_through(b, FORWARD(ONLY_THE_LISTENER "drop"), (struct setup){DIALING("10.2.0.2:5000")}, "tcp");
    assert_int_equal(lines_logged("over tcp on a0, after giving up ucx on TCP"), 1);
    assert_true(lines_logged("is a firewall in the way?"));
    assert_int_equal(lines_logged("ofi on TCP"), 0);
}

HOSTS_TEST(a_firewall_is_passed_by_a_host_that_has_only_libfabric)
{
    expect_through(b, FORWARD(ONLY_THE_LISTENER "drop"),
                   (struct setup){.providers = "ofi,tcp", DIALING("10.2.0.2:5000")}, "tcp");
    assert_int_equal(lines_logged("after giving up ofi on TCP"), 1);
}

HOSTS_TEST(a_firewall_that_refuses_is_passed)
{
    expect_through(b, FORWARD(ONLY_THE_LISTENER "reject with tcp reset"),
                   (struct setup){DIALING("10.2.0.2:5000")}, "tcp");
}

HOSTS_TEST(a_firewall_that_opens_a_range_lets_ucx_through)
{
    expect_through(b, FORWARD("tcp dport 20000-20001 accept; drop"), (struct setup){.ports = "20000-20001"},
                   "ucx");
}

HOSTS_TEST(a_firewall_that_opens_a_range_lets_libfabric_through)
{
    expect_through(
        b, FORWARD("tcp dport 20000-20002 accept; drop"),
        (struct setup){
            .providers = "ofi", .ports = "20000-20002", .b_listens = ":0", .a_dials = "10.2.0.2:20000"},
        "ofi");
}

HOSTS_TEST(a_range_of_one_port_serves_the_listener_and_the_address)
{
    expect_through(b, FORWARD(ONLY_THE_LISTENER "drop"),
                   (struct setup){.ports = "5000-5000", .b_listens = ":5000"}, "tcp");
    assert_true(lines_logged("XFER_PORTS (5000-5000)"));
}

HOSTS_TEST(a_published_port_is_passed_without_trying_the_libraries)
{
    expect_through(b, PUBLISHED, (struct setup){DIALING("10.1.0.1:6000")}, "tcp");
    assert_true(lines_logged("cannot pass NAT, a published port or a tunnel"));
    assert_int_equal(lines_logged("no link came up"), 0);
}

HOSTS_TEST(a_published_port_is_refused_by_a_list_without_tcp)
{
    struct side a;
    struct process *router = router_start(b, PUBLISHED);
    assert_status(
        hosts_connect(b, &(struct setup){.providers = "ucx,ofi", DIALING("10.1.0.1:6000")}, NULL, &a),
        -ENOTSUP);
    assert_error_names("as only tcp can");
    hosts_finish(b, a);
    child_kill(router);
}

HOSTS_TEST(a_published_port_can_be_advertised_in_an_address)
{
    expect_through(b, PUBLISHED, (struct setup){.ports = "5000-5000", .b_advertise = "10.1.0.1:6000"}, "tcp");
}

HOSTS_TEST(an_advertised_port_is_listened_on_and_shared_with_a_listener)
{
    expect_through(b,
                   REDIRECT("ip daddr 10.1.0.1 tcp dport 5000 dnat to 10.2.0.2")
                       FORWARD("ct status dnat accept; drop"),
                   (struct setup){.b_advertise = "10.1.0.1:5000", .b_listens = ":5000"}, "tcp");
}

HOSTS_TEST(a_provider_leaves_the_advertised_port_to_the_agent)
{
    char address[XFER_ADDRESS_SIZE];
    struct side a;
    xfer_peer *peer;
    cables_lay(b, 1);
    assert_ok(hosts_connect(b, &(struct setup){DIALING("10.9.0.2:5000")}, NULL, &a));
    xfer_agent *agent = agent_open(CONFIG(.key = "key", .ports = "7000-7000", .advertise = "10.9.0.1:6000"));
    assert_ok(xfer_connect(agent, "10.9.0.2:5000", PATIENCE_MS, &peer));
    assert_ok(xfer_agent_address(agent, address));
    agent_close(agent);
    hosts_finish(b, a);
}

HOSTS_TEST(a_service_leads_to_a_direct_link_between_pods)
{
    expect_through(b, REDIRECT(SERVICE "5000"), (struct setup){DIALING("10.96.0.1:80")}, "ucx");
}

HOSTS_TEST(a_load_balancer_is_tried_until_it_leads_to_the_same_agent)
{
    expect_through(b,
                   REDIRECT(SERVICE "numgen inc mod 4 map { 0 : 5000, 1 : 5001, 2 : 5001, 3 : 5001 }")
                       FORWARD("ct status dnat accept; drop"),
                   (struct setup){DIALING("10.96.0.1:80"), .decoy_listens = ":5001"}, "tcp");
}

HOSTS_TEST(a_client_behind_nat_connects)
{
    expect_through(b, MASQUERADE FORWARD("iifname to_b0 drop"), (struct setup){DIALING("10.2.0.2:5000")},
                   "tcp");
}

HOSTS_TEST(a_client_behind_nat_connects_by_address)
{
    expect_through(b, MASQUERADE FORWARD("iifname to_b0 drop"), (struct setup){0}, "tcp");
}

/* Which of two dials would win is a matter of chance, so each pair of agents is a new one. */
static void dial_each_other(struct process *other, int delay_ms)
{
    for (int i = 0; i < 8; i++) {
        char address[XFER_ADDRESS_SIZE];
        xfer_peer *peer;
        xfer_agent *agent = agent_open(CONFIG(.providers = "tcp"));
        assert_ok(xfer_agent_address(agent, address));
        tell(other, address, sizeof address);
        hear(other, address, sizeof address);
        sleep_ms(delay_ms);
        assert_ok(xfer_connect_address(agent, address, sizeof address, PATIENCE_MS, &peer));
        barrier(other);
        agent_close(agent);
    }
}

static void dial_into_nat(struct process *a)
{
    hosts_join_b((pid_t)hear_number(a));
    dial_each_other(a, 0);
}

HOSTS_TEST(a_client_behind_nat_connects_while_it_is_dialed_in_vain)
{
    struct process *router = router_start(b, MASQUERADE FORWARD("iifname to_b0 drop"));
    struct process *server = child_start(dial_into_nat);
    tell_number(server, (uint64_t)b->pid);
    dial_each_other(server, 10);
    child_finish(server);
    child_kill(router);
    child_kill(b);
}

HOSTS_TEST(a_route_returns_after_the_listener_has_closed)
{
    cables_lay(b, 2);
    struct traffic traffic = traffic_connect(
        b, &(struct setup){.peer_timeout_ms = 3000, DIALING("10.9.0.2:5000"), .b_stops_listening = true});
    packets_reset(b, "iifname { a0, b0 }");
    assert_soon(lines_logged("to 10.9.0.2 is lost"));
    cables_mend(b);
    assert_soon(lines_logged("to 10.9.0.2 works"));
    traffic_round(&traffic);
    traffic_finish(b, &traffic);
}

/* As ssh -L does, it joins a port on A's loopback to one on B's. */
static void be_tunnel(struct process *a)
{
    char far[96];
    snprintf(far, sizeof far, "EXEC:nsenter -t %d -n socat - TCP\\:127.0.0.1\\:5000", (int)hear_number(a));
    execlp("socat", "socat", "TCP-LISTEN:6000,bind=127.0.0.1,fork", far, NULL);
    fail_at(HERE, "cannot run socat: %s", strerror(errno));
}

#define TUNNELED .b_listens = "127.0.0.1:5000", .a_dials = "localhost:6000"

static void expect_by_tunnel(struct process *b, struct setup setup, const char *provider)
{
    struct process *tunnel = child_start(be_tunnel);
    tell_number(tunnel, (uint64_t)b->pid);
    expect_provider(b, setup, provider);
    child_kill(tunnel);
}

HOSTS_TEST(a_tunnel_between_two_loopbacks_is_enough)
{
    expect_by_tunnel(b, (struct setup){TUNNELED}, "tcp");
}

HOSTS_TEST(a_tunnel_is_bypassed_where_the_hosts_reach_each_other)
{
    cables_lay(b, 1);
    expect_by_tunnel(b, (struct setup){TUNNELED}, "ucx");
}

HOSTS_TEST(a_tunnel_carries_all_for_a_server_that_has_only_loopback)
{
    cables_lay(b, 1);
    expect_by_tunnel(b, (struct setup){TUNNELED, .b_devices = "lo"}, "tcp");
    assert_true(lines_logged("over tcp on lo"));
}
