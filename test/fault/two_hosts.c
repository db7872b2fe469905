#include "two_hosts.h"
#include <stdlib.h>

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

static int64_t filter(struct end *end, struct process *parent, int64_t which)
{
    (void)end, (void)parent;
    shell("nft 'table inet fault {}; delete table inet fault; "
          "table inet fault { chain in { type filter hook input priority 0; %s; }; }'",
          which == EVERY_PACKET   ? "drop"
          : which == DATA_PACKETS ? "ct mark 0 drop"
                                  : "accept");
    return 0;
}

void packets_drop(struct duo *duo, enum packets which)
{
    errand_start(&duo->other, filter, which);
    packets_drop_here(which);
    errand_wait(&duo->other);
}

void packets_drop_here(enum packets which)
{
    filter(NULL, NULL, which);
}
