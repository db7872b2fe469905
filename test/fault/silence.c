/* The network between two hosts drops packets, for a while or for good. */
#include "two_hosts.h"
#include <string.h>
#include <sys/param.h>

#define DEFAULT_TIMEOUT_MS 10000
#define SHORT_TIMEOUT_MS 2000
#define SHORTEST_TIMEOUT_MS 500
/* How long after the timeout a silent host is reported, at the latest. */
#define REPORT_MS slowed(2000)

static struct duo open_hosts(int timeout_ms)
{
    struct setup setup = {.peer_timeout_ms = timeout_ms};
    return two_hosts_open(setup, setup);
}

static int64_t await_loss(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    assert_soon(peer_info(end->peer).status == -ECONNRESET);
    return 0;
}

static void vanish_and_return(struct process *parent)
{
    int setting = (int)hear_number(parent), timeout_ms = setting ? setting : DEFAULT_TIMEOUT_MS;
    struct duo duo = open_hosts(setting);
    struct end *end = &duo.end;
    struct pending pending;
    int64_t earliest = now_ms() + timeout_ms;
    packets_drop(&duo, EVERY_PACKET);
    int64_t deadline = now_ms() + timeout_ms + REPORT_MS;
    /* After this, native RMA has to connect anew, to a host that does not answer. */
    assert_status(work_try(end, WORK_PUT, GLANCE_MS), -ETIMEDOUT);
    pending_post(&pending, end);
    pending_expect(&pending, -ECONNRESET, deadline);
    assert_true(now_ms() >= earliest);
    assert_status(peer_info(end->peer).status, -ECONNRESET);
    assert_error_names("silent");
    assert_ok(xfer_peer_close(end->peer, 0, PATIENCE_MS));
    errand_run(&duo.other, await_loss, 0);

    /* 3.4 s into the outage, a connection that was kept would not retransmit for nearly 3 s more. */
    sleep_ms((int)MAX(earliest - timeout_ms + 3400 - now_ms(), 0));
    packets_drop(&duo, NO_PACKETS);
    end_dial(end, &duo.other.card);
    work_all(end);
    duo_close(&duo);
}

static void stay_idle_through_an_outage(struct process *parent)
{
    int timeout_ms = 2 * (int)hear_number(parent);
    struct duo duo = open_hosts(timeout_ms);
    sleep_ms(700); /* the silence that a host is charged with starts before the outage */
    outage_start(&duo, timeout_ms * 3 / 4);
    sleep_ms(timeout_ms + 700);
    work_all(&duo.end);
    errand_run(&duo.other, errand_work_all, 0);
    duo_close(&duo);
}

/* TCP retransmits after about 0.2, 0.6, 1.4, 3 and 6 s, so its first try after the outage is past the
 * timeout.
 */
static void work_through_an_outage(struct process *parent)
{
    int timeout_ms = 2 * (int)hear_number(parent);
    struct duo duo = open_hosts(timeout_ms);
    xfer_request *requests[2];
    outage_start(&duo, timeout_ms * 4 / 5);
    requests[0] = work_post(&duo.end, WORK_PUT, NULL);
    requests[1] = work_post(&duo.end, WORK_SEND, NULL);
    assert_done(requests[0]);
    assert_done(requests[1]);
    errand_run(&duo.other, errand_work_all, 0);
    duo_close(&duo);
}

/* A request that has gone unanswered for 1.5 s is reported on the control socket, which then backs off too.
 */
static void lose_a_control_message(struct process *parent)
{
    const int timeout_ms = 2 * SHORT_TIMEOUT_MS;
    hear_number(parent);
    struct duo duo = open_hosts(timeout_ms);
    sleep_ms(600); /* until nothing is unanswered */
    child_freeze(duo.other.process);
    xfer_request *send = post_send(duo.end.peer, 0, NULL, 0, OPTIONS(.flags = XFER_SYNC));
    sleep_ms(1300);
    outage_start_here(timeout_ms * 17 / 20);
    assert_status(xfer_wait(send, timeout_ms * 37 / 20, NULL), -EINPROGRESS);
    child_thaw(duo.other.process);
    work_all(&duo.end);
    duo_close(&duo);
}

/* The far host gives up first, and its kernel answers our next probe with a reset. */
static void be_given_up(struct process *parent)
{
    hear_number(parent);
    struct duo duo =
        two_hosts_open((struct setup){0}, (struct setup){.peer_timeout_ms = SHORTEST_TIMEOUT_MS});
    xfer_request *receive = post_recv((struct side){duo.end.agent, duo.end.peer}, 0, NULL, 0, NULL);
    packets_drop(&duo, EVERY_PACKET);
    errand_run(&duo.other, await_loss, 0);
    packets_drop(&duo, NO_PACKETS);
    assert_ends(receive, -ECONNRESET);
    assert_null(strstr(xfer_error(), "exited"));
    duo_close(&duo);
}

/* Neither the program nor a thread of xfer's runs on either host meanwhile. */
static void idle_behind_a_firewall(struct process *parent)
{
    hear_number(parent);
    struct setup setup = {.peer_timeout_ms = SHORT_TIMEOUT_MS};
    struct duo duo = two_hosts_open(
        (struct setup){.peer_timeout_ms = SHORT_TIMEOUT_MS, .agent_flags = XFER_MANUAL}, setup);
    shell("cd /proc/sys/net/netfilter && echo 0 >nf_conntrack_tcp_loose && "
          "echo 2 >nf_conntrack_tcp_timeout_established && "
          "nft 'table inet firewall { chain in { type filter hook prerouting priority 0; ct state invalid "
          "drop; }; "
          "chain out { type filter hook output priority 0; ct state invalid drop; }; }'");
    work_all(&duo.end); /* a flow takes the new limit with its next packet */
    child_freeze(duo.other.process);
    sleep_ms(3500);
    child_thaw(duo.other.process);
    work_all(&duo.end);
    duo_close(&duo);
}

static void lose_the_data_link_alone(struct process *parent)
{
    hear_number(parent);
    /* Only this side gives up, or the other might be the first to. */
    struct duo duo =
        two_hosts_open((struct setup){.peer_timeout_ms = SHORTEST_TIMEOUT_MS}, (struct setup){0});
    packets_drop(&duo, DATA_PACKETS);
    assert_ends(work_post(&duo.end, WORK_SEND, NULL), -ECONNRESET);
    assert_error_names("does not answer");
    duo_close(&duo);
}

static void stop_for_long(struct process *parent)
{
    int setting = (int)hear_number(parent);
    int stop_ms = setting ? 2 * setting : is_thorough() ? 100000 : DEFAULT_TIMEOUT_MS;
    struct duo duo = open_hosts(SHORTEST_TIMEOUT_MS);
    xfer_request *puts[8];
    child_freeze(duo.other.process);
    for (size_t i = 0; i < COUNT_OF(puts); i++)
        puts[i] = work_post(&duo.end, WORK_PUT, NULL);
    assert_status(xfer_wait(puts[0], stop_ms, NULL), -EINPROGRESS);
    child_thaw(duo.other.process);
    for (size_t i = 0; i < COUNT_OF(puts); i++)
        assert_done(puts[i]);
    duo_close(&duo);
}

/* Side by side, since each only waits. */
TEST(is_survived_until_the_timeout_and_reported_truly_after_it)
{
    TWO_HOSTS_RUN(SHORT_TIMEOUT_MS, vanish_and_return, stay_idle_through_an_outage, work_through_an_outage,
                  be_given_up, idle_behind_a_firewall, lose_the_data_link_alone, stop_for_long);
}

static void outlast_most_of_the_default(struct process *parent)
{
    hear_number(parent);
    struct duo duo = open_hosts(0);
    outage_start(&duo, DEFAULT_TIMEOUT_MS - 1000);
    xfer_request *get = work_post(&duo.end, WORK_GET, NULL);
    sleep_ms(DEFAULT_TIMEOUT_MS - 1000);
    assert_done(get);
    errand_run(&duo.other, errand_work_all, 0);
    duo_close(&duo);
}

TEST_WITHIN(by_default_takes_ten_seconds_and_a_stopped_process_with_full_sockets_is_not_silent, 200)
{
    TWO_HOSTS_RUN(0, vanish_and_return, outlast_most_of_the_default, stop_for_long, lose_a_control_message);
}
