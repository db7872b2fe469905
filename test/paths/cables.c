/* The cables between the two hosts: veth pairs, or whatever joins the RDMA devices under test. */
#include "paths/hosts.h"
#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CABLES_MAX 8
#define RDMA_CABLES 2
#define RDMA_PACKET_MAX 4096

const char *cable_device(int cable)
{
    static char names[CABLES_MAX][64];
    const char *list = tested_devices();
    for (int i = 0; testing_rdma() && i < cable; i++) {
        if (!(list = strchr(list, ',')))
            fail_at(HERE, "TEST_DEVICES must name %d devices", cable + 1);
        list++;
    }
    if (testing_rdma())
        snprintf(names[cable], sizeof *names, "%.*s", (int)strcspn(list, ","), list);
    else
        snprintf(names[cable], sizeof *names, "a%d", cable);
    return names[cable];
}

/* Slow enough for the links, and not the CPU, to set the pace. */
static void plug(const struct process *host, char letter, int cable)
{
    shell(host,
          "i=%c%d; ip address add 10.9.%d.%d/24 dev $i && ip link set $i up && "
          "tc qdisc add dev $i root tbf rate 400mbit burst 128k latency 20ms",
          letter, cable, cable, letter - 'a' + 1);
}

/* The kernel takes up to a second to report a carrier, and providers skip an interface without one. */
static void await_carrier(const struct process *host, char letter, int cable)
{
    shell(host,
          "for i in $(seq 400); do ip link show %c%d | grep -q 'state UP' && exit; sleep 0.05; done; false",
          letter, cable);
}

static void rdma_cables_mend(void)
{
    for (int cable = 0; testing_rdma() && getenv("TEST_CABLE") && cable < RDMA_CABLES; cable++)
        shell(hosts_outside(), "$TEST_CABLE mend %s", cable_device(cable));
}

void cables_lay(struct process *b, int count)
{
    /* RDMA devices have their cables already, though an earlier test may have left one cut. Two namespaces
     * need one more, for the control socket. */
    rdma_cables_mend();
    if (testing_rdma())
        count = hosts_are_apart() ? 1 : 0;
    for (int cable = 0; cable < count; cable++) {
        shell(NULL, "ip link add a%d type veth peer name b%d netns %d", cable, cable, b->pid);
        plug(NULL, 'a', cable);
        plug(b, 'b', cable);
    }
    for (int cable = 0; cable < count; cable++) {
        await_carrier(NULL, 'a', cable);
        await_carrier(b, 'b', cable);
    }
}

static void be_router(struct process *a)
{
    assert_return_code(unshare(CLONE_NEWNET), errno);
    barrier(a);
    sleep_forever();
}

struct process *router_start(struct process *b, const char *chains)
{
    struct process *router = child_start(be_router);
    barrier(router);
    for (int on_b = 0; on_b <= 1; on_b++)
        shell(on_b ? b : NULL,
              "i=%c0 n=10.%d.0; ip link add $i type veth peer name to_$i netns %d && ip address add $n.2/24 "
              "dev $i && "
              "ip link set $i up && ip route add default via $n.1",
              'a' + on_b, 1 + on_b, router->pid);
    shell(router,
          "ip address add 10.1.0.1/24 dev to_a0 && ip address add 10.2.0.1/24 dev to_b0 && ip link set to_a0 "
          "up && "
          "ip link set to_b0 up && echo 1 >/proc/sys/net/ipv4/ip_forward && nft 'table ip test { %s }'",
          chains);
    await_carrier(NULL, 'a', 0);
    await_carrier(b, 'b', 0);
    return router;
}

static void filter(struct process *b, const char *match, const char *verdict)
{
    for (int on_b = 0; on_b <= 1; on_b++)
        shell(on_b ? b : NULL,
              "nft 'add table inet test; add chain inet test in { type filter hook input priority 0; }; add "
              "rule inet test in %s %s'",
              match, verdict);
}

void packets_drop(struct process *b, const char *match)
{
    filter(b, match, "drop");
}

void packets_reset(struct process *b, const char *match)
{
    filter(b, match, "tcp flags & rst == 0 reject with tcp reset");
}

void cable_cut(struct process *b, int cable)
{
    char match[64];
    snprintf(match, sizeof match, "iifname { a%d, b%d }", cable, cable);
    if (testing_rdma())
        shell(hosts_outside(), "${TEST_CABLE:?} cut %s", cable_device(cable));
    else
        packets_drop(b, match);
}

void cables_mend(struct process *b)
{
    rdma_cables_mend();
    if (hosts_are_apart()) {
        shell(NULL, "nft 'add table inet test; flush table inet test'");
        shell(b, "nft 'add table inet test; flush table inet test'");
    }
}

/* The sum of the numbers in the files that match. */
__attribute__((format(printf, 1, 2))) static uint64_t read_counters(const char *format, ...)
{
    char pattern[256], text[32];
    glob_t found = {0};
    uint64_t sum = 0;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(pattern, sizeof pattern, format, arguments);
    va_end(arguments);
    if (glob(pattern, 0, NULL, &found) != 0)
        fail_at(HERE, "there is no %s", pattern);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        FILE *file = fopen(found.gl_pathv[i], "re");
        assert_non_null(file);
        assert_non_null(fgets(text, sizeof text, file));
        fclose(file);
        sum += strtoull(text, NULL, 10);
    }
    globfree(&found);
    return sum;
}

/* The standard counters are of 4-byte words. Some drivers count bytes instead, and Soft-RoCE only packets. */
static uint64_t rdma_bytes(const char *device, bool sent)
{
    char ports[128], probe[160];
    snprintf(ports, sizeof ports, "%s/class/infiniband/%s/ports", hosts_outer_sysfs(), device);
    snprintf(probe, sizeof probe, "%s/1/counters", ports);
    if (access(probe, F_OK) == 0)
        return 4 * read_counters("%s/*/counters/port_%s_data", ports, sent ? "xmit" : "rcv");
    snprintf(probe, sizeof probe, "%s/1/hw_counters/tx_bytes", ports);
    if (access(probe, F_OK) == 0)
        return read_counters("%s/*/hw_counters/%s_bytes", ports, sent ? "tx" : "rx");
    return RDMA_PACKET_MAX * read_counters("%s/*/hw_counters/%s_pkts", ports, sent ? "sent" : "rcvd");
}

uint64_t cable_bytes(int cable, const char *direction)
{
    if (testing_rdma())
        return rdma_bytes(cable_device(cable), strcmp(direction, "tx") == 0);
    return read_counters("/sys/class/net/%s/statistics/%s_bytes", cable_device(cable), direction);
}
