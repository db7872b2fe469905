/* Connecting by address to a host that has more IP addresses than it is reachable at. */
#include "paths/traffic.h"

/* Eight NICs that lead nowhere. They come first, and their addresses are made from the format. */
static void add_rails(struct process *b, const char *address)
{
    shell(b,
          "for n in 1 2 3 4 5 6 7 8; do ip link add rail$n type veth peer name end$n && ip address add %s/24 "
          "dev rail$n && "
          "ip link set rail$n up && ip link set end$n up || exit; done",
          address);
}

static void connect_past_rails(struct process *b, const char *address)
{
    add_rails(b, address);
    cables_lay(b, 1);
    struct traffic traffic = traffic_connect(b, &(struct setup){0});
    assert_string_equal(peer_info(traffic.side.peer).devices, "a0");
    traffic_round(&traffic);
    traffic_finish(b, &traffic);
}

HOSTS_TEST(the_one_reachable_nic_is_found_among_eight_like_it)
{
    connect_past_rails(b, "10.9.$n.2");
}

HOSTS_TEST(the_one_reachable_nic_is_kept_when_eight_others_do_not_fit)
{
    connect_past_rails(b, "172.2$n.$n.$n");
}

/* As on a host of many containers. */
HOSTS_TEST(tcp_finds_a_nic_that_is_newer_than_hundreds_without_an_address)
{
    shell(b, "seq 130 | sed 's/.*/link add veth& type veth peer name pod&/' | ip -batch -");
    cables_lay(b, 1);
    struct traffic traffic = traffic_connect(b, &(struct setup){.providers = "tcp"});
    traffic_round(&traffic);
    traffic_finish(b, &traffic);
}

HOSTS_TEST(an_error_says_what_was_tried_and_left_out)
{
    struct side a;
    add_rails(b, "172.2$n.$n.$n");
    shell(
        b,
        "for i in $(seq 400); do [ $(ip link | grep -c 'state UP') = 16 ] && exit; sleep 0.05; done; false");
    assert_status(hosts_connect(b, &(struct setup){0}, NULL, &a), -EHOSTUNREACH);
    assert_error_names("the agent is gone or unreachable: cannot connect to 172.21.1.1:");
    assert_error_names("; tried 172.21.1.1:");
    assert_error_names(", 172.28.8.8:");
    assert_error_names(
        "its address left out 2 of its IP addresses, which its log names: set XFER_ADVERTISE there");
    hosts_finish(b, a);
}
