/* What a failed attempt means, and what to do about it. */
#include "check.h"
#include <errno.h>
#include <string.h>

#define ANY_STAGE STAGE_DONE

static const char blocked_ports[] =
    "Set XFER_PORTS=LOW-HIGH on both hosts, and open those ports in both directions. Or leave the data to "
    "the "
    "tcp provider, which needs only the listener's port. See xfer-networks(7).";
static const char no_answer[] =
    "Check that xfer_perf runs and that a route leads there, and open the listener's port in each firewall.";
static const char lost_data[] =
    "Small packets pass and large ones may not: compare the MTU of both hosts and of all between them. On a "
    "slow path, raise --timeout.";

/* The first that fits applies. One status has several causes, which only the error's words tell apart. */
static const struct rule {
    enum stage stage;
    int status;        /* 0 for any */
    const char *words; /* "" for any */
    struct diagnosis diagnosis;
} rules[] = {
    {ANY_STAGE,
     -ECHILD,
     "",
     {FAILS, "The provider's library crashed or hung. Upgrade it, or leave it out of XFER_PROVIDERS."}},
    {ANY_STAGE,
     0,
     "ulimit",
     {FAILS, "Raise the limit that is named. xfer_info lists the limits of each host."}},
    {STAGE_OPEN, 0, "", {FAILS_FOR_ALL, "Correct this host's settings: see xfer-settings(7)."}},

    {STAGE_CONNECT, -EINVAL, "", {FAILS_FOR_ALL, "Give the HOST:PORT at which xfer_perf listens."}},
    {STAGE_CONNECT,
     -ECONNREFUSED,
     "",
     {FAILS_FOR_ALL,
      "Start xfer_perf --listen there. If it runs, a firewall rejects its port, or the port is "
      "not published."}},
    {STAGE_CONNECT, 0, "cannot look up", {FAILS_FOR_ALL, "Correct the host's name, or give its IP address."}},
    {STAGE_CONNECT, -EACCES, "", {FAILS_FOR_ALL, "Give both sides the same XFER_KEY."}},
    {STAGE_CONNECT,
     -EPROTO,
     "",
     {FAILS_FOR_ALL, "Run xfer_perf --listen at that port, from this release of xfer."}},
    {STAGE_CONNECT, 0, "XFER_RMA is native, which", {SKIPPED, "To use it, unset XFER_RMA on both sides."}},
    {STAGE_CONNECT, 0, "XFER_RMA is", {FAILS_FOR_ALL, "Give both sides the same XFER_RMA."}},
    {STAGE_CONNECT,
     -ENOTSUP,
     "XFER_REQUIRE",
     {SKIPPED, "Use an RDMA device on both hosts, or take rdma out of XFER_REQUIRE."}},
    {STAGE_CONNECT,
     0,
     "no provider in common",
     {SKIPPED, "To use it, install it on both hosts and allow it in XFER_PROVIDERS."}},
    {STAGE_CONNECT,
     0,
     "cannot pass NAT",
     {FAILS,
      "Only the tcp provider passes that. For the others, connect to an address that the listener's host "
      "itself has. See xfer-networks(7)."}},
    {STAGE_CONNECT, 0, "no link came up", {FAILS, blocked_ports}},
    {STAGE_CONNECT,
     0,
     "XFER_PORTS",
     {FAILS, "Widen XFER_PORTS. xfer-networks(7) says how many ports it needs."}},
    {STAGE_CONNECT,
     0,
     "share no network",
     {FAILS, "Check this device's cable, address and routes, and the listener's XFER_DEVICES. If it is not "
             "meant to reach that host, leave it out of XFER_DEVICES."}},
    {STAGE_CONNECT,
     0,
     "its version is",
     {FAILS, "Install the same version of the provider's library on both hosts."}},
    {STAGE_CONNECT,
     0,
     "none of its devices",
     {FAILS, "Run xfer_info on the listener's host, which says why it leaves a device unused."}},
    {STAGE_CONNECT, -EHOSTUNREACH, "no path to", {FAILS, blocked_ports}},
    {STAGE_CONNECT,
     0,
     "no path to",
     {FAILS, "Run xfer_info on both hosts, which says why a module is skipped or a device unused."}},
    {STAGE_CONNECT,
     0,
     "the agent ",
     {FAILS,
      "The listener answered, but its agent was not reached. Set XFER_ADVERTISE=HOST[:PORT] there to an "
      "address that this host can reach, and XFER_PORTS to ports that are open. See xfer-networks(7)."}},
    {STAGE_CONNECT, 0, "cannot connect to", {FAILS_FOR_ALL, no_answer}},
    {STAGE_CONNECT, 0, "did not answer", {FAILS_FOR_ALL, no_answer}},
    {STAGE_CONNECT,
     -ETIMEDOUT,
     "",
     {FAILS, "Raise --timeout. If that does not help, XFER_LOG=info shows what it waits for."}},

    {STAGE_MESSAGES,
     -ETIMEDOUT,
     "no answer came",
     {FAILS_FOR_ALL,
      "The listener must be xfer_perf, which serves one client at a time: wait for its run to end."}},
    {STAGE_PUT, -ETIMEDOUT, "", {FAILS, lost_data}},
    {STAGE_GET, -ETIMEDOUT, "", {FAILS, lost_data}},
    {STAGE_GET,
     -EILSEQ,
     "",
     {FAILS, "Leave this device out of XFER_DEVICES, and test it and the hosts' memory."}},
    {ANY_STAGE, 0, "", {FAILS, "Set XFER_LOG=info on both sides, and read the listener's standard error."}},
};

static const struct rule *rule_for(const struct attempt *attempt)
{
    const struct rule *rule = rules;
    while ((rule->stage != ANY_STAGE && rule->stage != attempt->stage) ||
           (rule->status && rule->status != attempt->status) || !strstr(attempt->error, rule->words))
        rule++;
    return rule;
}

/* Nothing is amiss if shared memory or loopback does not reach another host. */
static bool is_confined_to_this_host(const struct attempt *attempt)
{
    if (strcmp(attempt->provider, "shm") == 0)
        return attempt->status == -ENOTSUP;
    return strcmp(attempt->devices, "lo") == 0 &&
           (strstr(attempt->error, "share no network") || strstr(attempt->error, "cannot pass NAT"));
}

struct diagnosis diagnose(const struct attempt *attempt)
{
    if (attempt->stage == STAGE_DONE)
        return (struct diagnosis){WORKS, ""};
    struct diagnosis diagnosis = rule_for(attempt)->diagnosis;
    if (attempt->stage == STAGE_CONNECT && is_confined_to_this_host(attempt))
        return (struct diagnosis){SKIPPED, ""};
    if (diagnosis.remedy == blocked_ports && attempt->rdma)
        diagnosis.remedy =
            "No packet crossed the RDMA fabric. Test it with ib_write_bw or fi_pingpong, and check "
            "that both devices are on the same rail, partition and GID.";
    return diagnosis;
}
