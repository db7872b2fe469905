/* Parallel streams on networks that let some connections through, and not others. */
#include "paths/traffic.h"

#define DIALING_WITH_STREAMS(where) .workers = "3", .b_listens = ":5000", .a_dials = where

HOSTS_TEST(they_take_the_links_cable_and_outlive_the_listener)
{
    cables_lay(b, 2);
    struct traffic traffic =
        traffic_connect(b, &(struct setup){DIALING_WITH_STREAMS("10.9.0.2:5000"), .a_devices = "a1",
                                           .b_stops_listening = true});
    traffic_until_streamed(&traffic);
    assert_in_range(cable_bytes(0, "tx") + cable_bytes(0, "rx"), 1, 100 * KIB);
    traffic_finish(b, &traffic);
}

HOSTS_TEST(they_pass_a_published_port_and_nat)
{
    struct process *router =
        router_start(b, "chain in { type nat hook prerouting priority -100; "
                        "ip daddr 10.1.0.1 tcp dport 6000 dnat to 10.2.0.2:5000; }; "
                        "chain out { type nat hook postrouting priority 100; oifname to_b0 masquerade; }; ");
    struct traffic traffic = traffic_connect(b, &(struct setup){DIALING_WITH_STREAMS("10.1.0.1:6000")});
    traffic_until_streamed(&traffic);
    traffic_finish(b, &traffic);
    child_kill(router);
}

HOSTS_TEST(transfers_go_on_while_no_new_connection_gets_through)
{
    cables_lay(b, 1);
    struct traffic traffic = traffic_connect(b, &(struct setup){DIALING_WITH_STREAMS("10.9.0.2:5000")});
    packets_drop(b, "tcp flags syn");
    for (int i = 0; i < 5; i++)
        traffic_round(&traffic);
    assert_int_equal(traffic_streamed(&traffic), 0);
    cables_mend(b);
    traffic_until_streamed(&traffic);
    traffic_finish(b, &traffic);
}

/* As a NAT does that has forgotten them. The streams are the only connections from these ports. */
HOSTS_TEST(transfers_end_though_their_streams_fall_silent)
{
    cables_lay(b, 1);
    struct traffic traffic = traffic_connect(
        b, &(struct setup){DIALING_WITH_STREAMS("10.9.0.2:5000"), .peer_timeout_ms = slowed(2000)});
    shell(NULL, "echo 2000 2999 >/proc/sys/net/ipv4/ip_local_port_range");
    traffic_until_streamed(&traffic);
    packets_drop(b, "tcp sport 2000-2999");
    traffic_round(&traffic);
    assert_true(lines_logged("the parallel streams to B are closed"));
    assert_int_equal(events_seen(XFER_EVENT_CLOSED), 0);
    cables_mend(b);
    traffic_until_streamed(&traffic);
    traffic_finish(b, &traffic);
}
