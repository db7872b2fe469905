/* Two hosts, which are network namespaces on one cable, and one of them drops every packet. */
#include "namespaces.h"
#include "work.h"
#include <stdlib.h>

#define DEFAULT_TIMEOUT_MS 10000
#define SHORT_TIMEOUT_MS 3000
/* The least that the kernel's probes allow. */
#define SHORTEST_TIMEOUT_MS 2000

static void plug_in(const char *device, int host)
{
    shell("ip link set lo up && ip address add 192.0.2.%d/24 dev %s && ip link set %s up", host, device,
          device);
    setenv("XFER_DEVICES", device, 1);
    setenv("UCX_NET_DEVICES", device, 1);
}

static void await_carrier(const char *device)
{
    shell("for i in $(seq 2000); do grep -qx up /sys/class/net/%s/operstate && exit; sleep 0.01; done; false",
          device);
}

static void be_far_host(struct process *parent)
{
    enter_namespaces(CLONE_NEWNET);
    barrier(parent);
    barrier(parent);
    plug_in("far", 2);
    await_carrier("far");
    other_serve(parent);
}

static struct duo open_two_hosts(int timeout_ms)
{
    struct setup setup = {.peer_timeout_ms = timeout_ms};
    enter_namespaces(CLONE_NEWNET);
    struct process *far = child_start(be_far_host);
    barrier(far);
    shell("ip link add near type veth peer name far netns %d", far->pid);
    plug_in("near", 1);
    barrier(far);
    await_carrier("near");
    struct duo duo = {end_open(setup), other_adopt(far, setup)};
    end_dial(&duo.end, &duo.other.card);
    other_dial(&duo.other, &duo.end);
    work_all(&duo.end);
    errand_run(&duo.other, errand_work_all, 0);
    return duo;
}

static int64_t set_silent(struct end *end, struct process *parent, int64_t silent)
{
    (void)end, (void)parent;
    if (silent)
        shell("nft 'table inet silence { chain in { type filter hook input priority 0; policy drop; }; "
              "chain out { type filter hook output priority 0; policy drop; }; }'");
    else
        shell("nft delete table inet silence");
    return 0;
}

static int64_t await_loss(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    assert_soon(peer_info(end->peer).status == -ECONNRESET);
    return 0;
}

static void vanish_and_return(struct process *parent)
{
    int timeout_ms = (int)hear_number(parent);
    struct duo duo = open_two_hosts(timeout_ms);
    struct end *end = &duo.end;
    struct pending pending;
    errand_run(&duo.other, set_silent, true);
    int64_t deadline = now_ms() + (timeout_ms ? timeout_ms : DEFAULT_TIMEOUT_MS);
    /* After this, native RMA has to connect anew, to a host that does not answer. */
    assert_status(work_try(end, WORK_PUT, GLANCE_MS), -ETIMEDOUT);
    pending_post(&pending, end);
    pending_expect(&pending, -ECONNRESET, deadline);
    assert_status(peer_info(end->peer).status, -ECONNRESET);
    assert_error_names("silent");
    assert_ok(xfer_peer_close(end->peer, 0, PATIENCE_MS));
    errand_run(&duo.other, await_loss, 0);

    errand_run(&duo.other, set_silent, false);
    end_dial(end, &duo.other.card);
    work_all(end);
    duo_close(&duo);
}

static void run_on_two_hosts(child_main *run, int timeout_ms)
{
    require_namespaces(CLONE_NEWNET);
    struct process *near = child_start(run);
    tell_number(near, (uint64_t)timeout_ms);
    child_finish(near);
}

TEST(is_reported_within_the_time_that_was_set_and_the_host_can_return)
{
    run_on_two_hosts(vanish_and_return, SHORT_TIMEOUT_MS);
}

TEST(by_default_is_reported_within_ten_seconds)
{
    run_on_two_hosts(vanish_and_return, 0);
}

static void stop_for_long(struct process *parent)
{
    int timeout_ms = (int)hear_number(parent);
    struct duo duo = open_two_hosts(timeout_ms);
    xfer_request *puts[8];
    child_freeze(duo.other.process);
    for (size_t i = 0; i < COUNT_OF(puts); i++)
        puts[i] = work_post(&duo.end, WORK_PUT, NULL);
    assert_status(xfer_wait(puts[0], is_thorough() ? 100000 : timeout_ms + 500, NULL), -EINPROGRESS);
    child_thaw(duo.other.process);
    for (size_t i = 0; i < COUNT_OF(puts); i++)
        assert_done(puts[i]);
    duo_close(&duo);
}

TEST_WITHIN(of_a_stopped_process_with_full_sockets_is_not_death, 200)
{
    run_on_two_hosts(stop_for_long, SHORTEST_TIMEOUT_MS);
}
