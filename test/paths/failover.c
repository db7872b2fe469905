/* Striping over two links, and losing either. */
#include "paths/traffic.h"
#include <inttypes.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>

/* A link may also be suspended because the machine stalls, so these tests go by the last word on each. */
static bool is_suspended(int cable)
{
    char down[96], up[96];
    snprintf(down, sizeof down, "%s is suspended", cable_device(cable));
    snprintf(up, sizeof up, "%s is back", cable_device(cable));
    return lines_logged(down) > lines_logged(up);
}

static void cut_during_a_round(struct process *b, struct traffic *traffic, int cable)
{
    traffic_post(traffic);
    cable_cut(b, cable);
    traffic_await(traffic);
    traffic_until(traffic,
                  is_suspended(cable) && events_seen(XFER_EVENT_LINK_DOWN) > events_seen(XFER_EVENT_LINK_UP));
    traffic_round(traffic);
}

/* What was stuck in the link arrives now, and must change nothing. */
static void mend(struct process *b, struct traffic *traffic, int cable)
{
    int events = events_seen(XFER_EVENT_LINK_UP);
    cables_mend(b);
    assert_soon(!is_suspended(cable) && events_seen(XFER_EVENT_LINK_UP) > events);
    traffic_assert_untouched(traffic);
    traffic_until_used(traffic, cable);
}

static void lose_each_link(struct process *b, struct setup setup)
{
    cables_lay(b, 2);
    struct traffic traffic = traffic_connect(b, &setup);
    assert_string_equal(peer_info(traffic.side.peer).provider, setup.providers);
    assert_string_equal(peer_info(traffic.side.peer).devices, testing_rdma() ? tested_devices() : "a0,a1");
    traffic_round(&traffic);
    assert_string_equal(traffic.read_method, setup.rma);
    for (int cable = 0; cable < 2; cable++) {
        traffic_until_used(&traffic, cable);
        cut_during_a_round(b, &traffic, cable);
        assert_true(COUNTED(traffic.side.agent, traffic.side.peer, "link_errors", .cause = "ENETDOWN",
                            .device = cable_device(cable)));
        mend(b, &traffic, cable);
    }
    assert_int_equal(events_seen(XFER_EVENT_CLOSED), 0);
    /* For test/bench/links.sh. */
    printf("longest round: %s %s %" PRId64 " ms\n", setup.providers, setup.rma, traffic.longest_ms);
    traffic_finish(b, &traffic);
}

HOSTS_TEST(either_link_may_be_lost_on_ucx_served)
{
    lose_each_link(b, (struct setup){.providers = "ucx", .rma = "served"});
}

HOSTS_TEST(either_link_may_be_lost_on_ucx_native)
{
    lose_each_link(b, (struct setup){.providers = "ucx", .rma = "native"});
}

HOSTS_TEST(either_link_may_be_lost_on_ofi_served)
{
    lose_each_link(b, (struct setup){.providers = "ofi", .rma = "served"});
}

HOSTS_TEST(either_link_may_be_lost_on_ofi_native)
{
    lose_each_link(b, (struct setup){.providers = "ofi", .rma = "native"});
}

/* The connection for native reads is made at the first, and libfabric takes no operation until it is. */
static void lose_a_link_before_its_first_read(struct process *b, struct setup setup)
{
    cables_lay(b, 2);
    struct traffic traffic = traffic_connect(b, &setup);
    cable_cut(b, 0);
    traffic_round(&traffic);
    traffic_round(&traffic);
    traffic_finish(b, &traffic);
}

HOSTS_TEST(a_link_may_be_lost_before_its_first_read_on_ucx)
{
    lose_a_link_before_its_first_read(b, (struct setup){.providers = "ucx", .rma = "native"});
}

HOSTS_TEST(a_link_may_be_lost_before_its_first_read_on_ofi)
{
    lose_a_link_before_its_first_read(b, (struct setup){.providers = "ofi", .rma = "native"});
}

static struct traffic connect_with_standby(struct process *b, struct setup setup)
{
    setenv("HWLOC_XMLFILE", UNEQUAL_FIXTURE, 1);
    struct traffic traffic = traffic_connect(b, &setup);
    assert_string_equal(peer_info(traffic.side.peer).devices, "a1");
    assert_true(lines_logged("a0 (standby)"));
    return traffic;
}

static bool round_spares(struct traffic *traffic, int cable)
{
    uint64_t before = cable_bytes(cable, "tx") + cable_bytes(cable, "rx");
    traffic_round(traffic);
    return cable_bytes(cable, "tx") + cable_bytes(cable, "rx") - before < 32 * KIB;
}

static void lose_the_only_fast_link(struct process *b, struct setup setup)
{
    cables_lay(b, 2);
    struct traffic traffic = connect_with_standby(b, setup);
    assert_soon(round_spares(&traffic, 0));
    cut_during_a_round(b, &traffic, 1);
    traffic_until_used(&traffic, 0);
    mend(b, &traffic, 1);
    assert_soon(round_spares(&traffic, 0));
    assert_int_equal(events_seen(XFER_EVENT_CLOSED), 0);
    traffic_finish(b, &traffic);
}

HOSTS_TEST(a_slow_link_stands_by_on_ucx)
{
    lose_the_only_fast_link(b, (struct setup){.providers = "ucx"});
}

HOSTS_TEST(a_slow_link_stands_by_on_ofi)
{
    lose_the_only_fast_link(b, (struct setup){.providers = "ofi", .rma = "native"});
}

/* Their own timeout is far off, so only the link's loss can end them. */
HOSTS_TEST(parallel_streams_are_left_with_their_link)
{
    cables_lay(b, 2);
    struct traffic traffic =
        connect_with_standby(b, (struct setup){.workers = "3", .peer_timeout_ms = 600000});
    traffic_until_streamed(&traffic);
    packets_drop(b,
                 "iifname { a1, b1 } ip length > 1000"); /* frames still pass, and the streams stand still */
    xfer_request *get = post_rma(XFER_READ, (xfer_entry){traffic.local, 0, traffic.remote, 0, MIB}, NULL);
    assert_pending(get);
    cable_cut(b, 1);
    assert_done(get);
    mend(b, &traffic, 1);
    traffic_until_streamed(&traffic);
    assert_int_equal(events_seen(XFER_EVENT_CLOSED), 0);
    traffic_finish(b, &traffic);
}

HOSTS_TEST(a_standby_does_not_keep_a_provider_from_giving_way)
{
    cables_lay(b, 2);
    packets_drop(b, "iifname { a1, b1 } tcp dport " UCX_PORTS);
    struct traffic traffic =
        connect_with_standby(b, (struct setup){.providers = "ucx,ofi", .options = UCX_ON_ITS_PORTS});
    assert_string_equal(peer_info(traffic.side.peer).provider, "ofi");
    traffic_round(&traffic);
    traffic_finish(b, &traffic);
}

static void reset_a_link(struct process *b, struct setup setup)
{
    cables_lay(b, 2);
    struct traffic traffic = traffic_connect(b, &setup);
    traffic_until_used(&traffic, 0);
    traffic_post(&traffic);
    packets_reset(b, "iifname { a0, b0 }");
    traffic_await(&traffic);
    traffic_until(&traffic, is_suspended(0) && COUNTED(traffic.side.agent, traffic.side.peer, "link_errors",
                                                       .cause = "ECONNRESET", .device = cable_device(0)));
    mend(b, &traffic, 0);
    assert_int_equal(events_seen(XFER_EVENT_CLOSED), 0);
    traffic_finish(b, &traffic);
}

HOSTS_TEST(a_link_whose_connections_are_reset_returns_on_ucx)
{
    reset_a_link(b, (struct setup){.providers = "ucx"});
}

HOSTS_TEST(a_link_whose_connections_are_reset_returns_on_ofi)
{
    reset_a_link(b, (struct setup){.providers = "ofi"});
}

/* Only data connections have received this much. */
static int reset_data_connections(void)
{
    int count = 0;
    for (int fd = 0; fd < 256; fd++) {
        struct tcp_info info = {0};
        getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
        if (info.tcpi_bytes_received > 32 * KIB) {
            count += socket_disconnect(fd) == 0;
            shutdown(fd, SHUT_RDWR);
        }
    }
    return count;
}

/* The pause is for the last acknowledgement, and for finding the new sockets. */
static bool a_send_ends_while_frozen(struct process *b, xfer_peer *peer)
{
    sleep_ms(slowed(300));
    child_freeze(b);
    xfer_request *send = post_send(peer, 0, NULL, 0, OPTIONS(.channel = 9));
    int status = xfer_wait(send, slowed(1000), NULL);
    child_thaw(b);
    assert_ok(status == -EINPROGRESS ? xfer_wait(send, PATIENCE_MS, NULL) : status);
    return status == 0;
}

/* libfabric replaces an idle connection without a word. */
HOSTS_TEST(a_small_send_needs_no_receiver_after_its_links_were_replaced_on_ofi)
{
    cables_lay(b, 2);
    struct traffic traffic = traffic_connect(b, &(struct setup){.providers = "ofi"});
    traffic_until_used(&traffic, 0);
    traffic_until_used(&traffic, 1);
    sleep_ms(GLANCE_MS);
    assert_int_equal(reset_data_connections(), 2);
    sleep_ms(GLANCE_MS);
    traffic_until_used(&traffic, 0);
    traffic_until_used(&traffic, 1);
    assert_soon(a_send_ends_while_frozen(b, traffic.side.peer));
    traffic_finish(b, &traffic);
}

static struct traffic connect_and_reset_every_link(struct process *b, int timeout_ms)
{
    cables_lay(b, 2);
    struct traffic traffic = traffic_connect(
        b, &(struct setup){.providers = "ucx", .options = UCX_ON_ITS_PORTS, .peer_timeout_ms = timeout_ms});
    child_freeze(b);
    packets_reset(b, "tcp dport " UCX_PORTS);
    packets_reset(b, "tcp sport " UCX_PORTS);
    traffic_post(&traffic);
    return traffic;
}

HOSTS_TEST(a_peer_whose_links_all_keep_failing_is_lost)
{
    struct traffic traffic = connect_and_reset_every_link(b, 500);
    assert_status(xfer_wait(traffic.read, slowed(8000), NULL), -ECONNRESET);
    assert_error_names("XFER_PEER_TIMEOUT");
    child_kill(b);
    agent_close(traffic.side.agent);
}

/* Each link is tried again after 1, 3 and 7 s, so only a try at the timeout saves the peer. */
HOSTS_TEST(a_peer_whose_links_all_return_before_its_timeout_lives)
{
    const int timeout_ms = 4800;
    struct traffic traffic = connect_and_reset_every_link(b, slowed(timeout_ms));
    assert_status(xfer_wait(traffic.read, timeout_ms * 2 / 3, NULL), -EINPROGRESS);
    cables_mend(b);
    child_thaw(b);
    traffic_await(&traffic);
    traffic_finish(b, &traffic);
}

HOSTS_TEST(a_peer_that_is_only_stopped_is_not_given_up)
{
    cables_lay(b, 2);
    struct traffic traffic = traffic_connect(b, &(struct setup){.peer_timeout_ms = 2000});
    traffic_round(&traffic);
    child_freeze(b);
    int events = events_seen(XFER_EVENT_LINK_DOWN);
    traffic_post(&traffic);
    assert_status(xfer_wait(traffic.reply, 2500, NULL), -EINPROGRESS);
    assert_int_equal(events_seen(XFER_EVENT_LINK_DOWN), events);
    child_thaw(b);
    traffic_await(&traffic);
    traffic_finish(b, &traffic);
}

HOSTS_TEST(a_peer_lives_while_any_control_socket_answers)
{
    struct side a;
    cables_lay(b, 2);
    assert_ok(hosts_connect(b, &(struct setup){.peer_timeout_ms = 500}, NULL, &a));
    xfer_request *receive = post_recv(a, 1, NULL, 0, NULL);
    cable_cut(b, 0);
    assert_soon(lines_logged("10.9.0.2 is lost"));
    int dials = lines_logged("10.9.0.2 works");
    cables_mend(b);
    assert_soon(lines_logged("10.9.0.2 works") > dials);
    cable_cut(b, 1);
    assert_soon(lines_logged("10.9.1.2 is lost"));
    assert_pending(receive);
    cable_cut(b, 0);
    assert_ends(receive, -ECONNRESET);
    assert_error_names("is silent");
    hosts_finish(b, a);
}

HOSTS_TEST(a_death_is_seen_on_the_link_that_is_left)
{
    cables_lay(b, 2);
    struct traffic traffic = traffic_connect(b, &(struct setup){.peer_timeout_ms = 600000});
    xfer_request *receive = post_recv(traffic.side, 1, NULL, 0, NULL);
    cable_cut(b, 0);
    child_kill(b);
    assert_ends(receive, -ECONNRESET);
    agent_close(traffic.side.agent);
}

static void offer_memory(struct side side)
{
    region_register(side.agent, buffer_new(MIB), MIB, ACCESS(.name = "memory"));
}

static void lose_every_link(struct process *b, bool control_too)
{
    struct side a;
    cables_lay(b, 2);
    assert_ok(hosts_connect(b, &(struct setup){.peer_timeout_ms = 500}, offer_memory, &a));
    xfer_entry entry = {region_register(a.agent, buffer_new(MIB), MIB, NULL), 0,
                        region_find(a.peer, "memory"), 0, MIB};
    for (int round = 0; round < 8; round++)
        assert_done(post_rma(XFER_WRITE, entry, NULL));
    cable_cut(b, 0);
    cable_cut(b, 1);
    if (control_too)
        packets_drop(b, "iifname { a0, b0 }");
    assert_ends(post_rma(XFER_WRITE, entry, NULL), -ECONNRESET);
    if (control_too)
        assert_error_names("is silent");
    hosts_finish(b, a);
}

/* Over TCP the control sockets fall silent too. Beside RDMA devices they go on answering. */
HOSTS_TEST(a_peer_that_no_link_reaches_is_lost)
{
    lose_every_link(b, false);
}

HOSTS_TEST(a_host_that_vanishes_is_lost)
{
    lose_every_link(b, true);
}
