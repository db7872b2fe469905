#include "two_hosts.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

static void plug_in(const char *device, int host)
{
    shell("ip link set lo up && ip address add 192.0.2.%d/24 dev %s && ip link set %s up", host, device,
          device);
    /* The first connection is the control socket. */
    shell("nft 'table inet label { chain in { type filter hook input priority -10; "
          "tcp flags & syn == syn limit rate 1/week burst 1 packets ct mark set 1; }; }'");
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

struct duo two_hosts_open(struct setup near, struct setup far)
{
    enter_namespaces(CLONE_NEWNET);
    struct process *child = child_start(be_far_host);
    barrier(child);
    shell("ip link add near type veth peer name far netns %d", child->pid);
    plug_in("near", 1);
    barrier(child);
    await_carrier("near");
    struct duo duo = {end_open(near), other_adopt(child, far)};
    end_dial(&duo.end, &duo.other.card);
    other_dial(&duo.other, &duo.end);
    work_all(&duo.end);
    if (!(near.agent_flags & XFER_MANUAL))
        errand_run(&duo.other, errand_work_all, 0);
    return duo;
}

void two_hosts_run(child_main *const *runs, size_t count, int number)
{
    struct process *children[count];
    require_namespaces(CLONE_NEWNET);
    for (size_t i = 0; i < count; i++)
        tell_number(children[i] = child_start(runs[i]), (uint64_t)number);
    for (size_t i = 0; i < count; i++)
        child_finish(children[i]);
}

static void set_rule(const char *sets, const char *rule)
{
    shell("nft 'table inet fault {}; delete table inet fault; "
          "table inet fault { %s chain in { type filter hook input priority 0; %s; }; }'",
          sets, rule);
}

static int64_t filter(struct end *end, struct process *parent, int64_t which)
{
    (void)end, (void)parent;
    set_rule("", which == EVERY_PACKET ? "drop" : which == DATA_PACKETS ? "ct mark 0 drop" : "accept");
    return 0;
}

static int64_t drop_until(struct end *end, struct process *parent, int64_t end_ms)
{
    char set[128];
    (void)end, (void)parent;
    snprintf(set, sizeof set, "set out { type nf_proto; flags timeout; elements = { ipv4 timeout %dms }; };",
             (int)MAX(end_ms - now_ms(), 1));
    set_rule(set, "meta nfproto @out drop");
    return 0;
}

void outage_start(struct duo *duo, int milliseconds)
{
    int64_t end_ms = now_ms() + milliseconds;
    errand_start(&duo->other, drop_until, end_ms);
    drop_until(NULL, NULL, end_ms);
    errand_wait(&duo->other);
}

void outage_start_here(int milliseconds)
{
    drop_until(NULL, NULL, now_ms() + milliseconds);
}

void packets_drop(struct duo *duo, enum packets which)
{
    errand_start(&duo->other, filter, which);
    filter(NULL, NULL, which);
    errand_wait(&duo->other);
}

void outage_await_data(int milliseconds)
{
    char rules[256];
    snprintf(
        rules, sizeof rules,
        "ct mark 0 ip length > 64 limit rate 1/week burst 1 packets add @out { meta nfproto timeout %dms }; "
        "ct mark 0 meta nfproto @out drop",
        milliseconds);
    set_rule("set out { type nf_proto; flags dynamic, timeout; };", rules);
}
