/* Two hosts, A and B: processes in network namespaces of their own, which vanish with them.
 * Cable N joins aN, at 10.9.N.1/24, to bN, at 10.9.N.2/24.
 *
 * With TEST_DEVICES, cable N joins the Nth of those RDMA devices to the Nth of TEST_FAR_DEVICES, or to
 * itself, and the command in TEST_CABLE cuts it. See xfer-verbs(7). */
#pragma once
#include "support/harness.h"

/* A test whose body runs on host A, and has host B as `b`. */
#define HOSTS_TEST(name)                                                                                     \
    static void name##_on_a(struct process *b);                                                              \
    static void name##_in_child(struct process *parent)                                                      \
    {                                                                                                        \
        name##_on_a(hosts_start(parent));                                                                    \
    }                                                                                                        \
    TEST_WITHIN(name, 120)                                                                                   \
    {                                                                                                        \
        hosts_run(name##_in_child);                                                                          \
    }                                                                                                        \
    static void name##_on_a(struct process *b)

void hosts_run(child_main *a);
struct process *hosts_start(struct process *parent);
/* False on RDMA devices under libfabric, where A and B are two processes of this host. It connects through
 * the device's IP address, which no other namespace has. */
bool hosts_are_apart(void);
/* For shell(): the host on which the test was started. */
const struct process *hosts_outside(void);
/* A path to its /sys, which alone has the counters of RDMA devices. */
const char *hosts_outer_sysfs(void);
/* Has a child of A become a further process of the host that has this process id. */
void hosts_join_b(pid_t b);

/* A further host that only forwards packets, between A at 10.1.0.2 and B at 10.2.0.2, by these nftables
 * chains. It has 10.1.0.1 and 10.2.0.1 itself. End it with child_kill. */
struct process *router_start(struct process *b, const char *chains);

/* Runs a shell command on that host, or with NULL on this one. It must succeed. */
void shell(const struct process *host, const char *format, ...) __attribute__((format(printf, 2, 3)));
void cables_lay(struct process *b, int count);
/* The device at A's end. */
const char *cable_device(int cable);
/* Both hosts silently drop the arriving packets that match this nftables expression. */
void packets_drop(struct process *b, const char *match);
/* The same, but they answer TCP with a reset. */
void packets_reset(struct process *b, const char *match);
void cable_cut(struct process *b, int cable);
void cables_mend(struct process *b);
/* `direction` is "tx" or "rx", as A sees it. */
uint64_t cable_bytes(int cable, const char *direction);

/* UCX listens on these alone, given this option, so that a firewall can tell it from the rest. */
#define UCX_PORTS "20000-20099"
#define UCX_ON_ITS_PORTS "ucx.TCP_PORT_RANGE=" UCX_PORTS

/* What the agents are opened with. Empty means the default. */
struct setup {
    char providers[16], rma[16], options[64], workers[8];
    char a_devices[16], b_devices[16];
    int peer_timeout_ms;
    char ports[16], b_advertise[32];
    char b_listens[32], a_dials[32]; /* without the second, A connects by address */
    char decoy_listens[32];          /* another agent on B */
    bool b_stops_listening;          /* once it has its peer */
};

/* Opens an agent on each host. B then runs `serve` for the first peer, if it is not NULL. Returns what A's
 * connect did. */
int hosts_connect(struct process *b, const struct setup *setup, void (*serve)(struct side), struct side *a);
/* Closes both agents. */
void hosts_finish(struct process *b, struct side a);

/* Of this host's agent. */
int events_seen(xfer_event_type type);
int lines_logged(const char *part);
