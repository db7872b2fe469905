/* Listing counters. They are copied under the lock, and the caller visits the copies without it. */
#include "agent/agent.h"
#include <stdio.h>
#include <stdlib.h>

struct peer_copy {
    struct list node;
    uint64_t id;
    char name[XFER_MAX_NAME + 1];
    struct counters counters;
    size_t link_count;
    struct link_copy {
        char device[sizeof((struct port *)NULL)->device.name];
        struct link_counters counters;
    } links[];
};

struct agent_copy {
    struct counters counters;
    struct registered registered;
    uint64_t failed_registrations;
};

struct visitor {
    void (*visit)(void *context, const xfer_counter *counter);
    void *context;
    xfer_counter scope; /* whose counters are being visited */
};

static const struct {
    const char *operation, *role;
} activities[ACTIVITIES] = {
    [COUNT_GET] = {"get", "initiator"},       [COUNT_PUT] = {"put", "initiator"},
    [COUNT_RECEIVE] = {"receive", ""},        [COUNT_SEND] = {"send", ""},
    [COUNT_ATOMIC] = {"atomic", "initiator"}, [COUNT_GET_AS_OWNER] = {"get", "owner"},
    [COUNT_PUT_AS_OWNER] = {"put", "owner"},  [COUNT_ATOMIC_AS_OWNER] = {"atomic", "owner"}};

static void give(const struct visitor *visitor, xfer_counter labels, const char *name, uint64_t value)
{
    labels.name = name;
    labels.value = value;
    visitor->visit(visitor->context, &labels);
}

static xfer_counter labels_of(const struct visitor *visitor, enum activity activity, const char *method)
{
    xfer_counter labels = visitor->scope;
    labels.operation = activities[activity].operation;
    labels.role = activities[activity].role;
    labels.method = method;
    return labels;
}

static void visit_tally(const struct visitor *visitor, enum activity activity, const char *method,
                        struct tally tally)
{
    xfer_counter labels = labels_of(visitor, activity, method);
    if (!tally.operations && !tally.bytes)
        return;
    give(visitor, labels, labels.link ? "link_operations" : "operations", tally.operations);
    give(visitor, labels, labels.link ? "link_bytes" : "bytes", tally.bytes);
}

static void visit_failures(const struct visitor *visitor, const char *name, const char *cause, uint64_t count)
{
    xfer_counter labels = visitor->scope;
    labels.cause = cause;
    if (count)
        give(visitor, labels, name, count);
}

static void visit_latency(const struct visitor *visitor, enum activity activity,
                          const struct latency *latency)
{
    xfer_counter labels = labels_of(visitor, activity, "");
    uint64_t count = 0;
    if (!latency->sum && !latency->buckets[0])
        return;
    give(visitor, labels, "latency_ns_sum", latency->sum);
    for (size_t i = 0; i < LATENCY_BUCKETS; i++) {
        labels.below_ns = i < LATENCY_BUCKETS - 1 ? (uint64_t)1 << (i + LATENCY_FIRST_BITS) : UINT64_MAX;
        give(visitor, labels, "latency_ns_bucket", count += latency->buckets[i]);
    }
}

static void visit_counters(const struct visitor *visitor, const struct counters *counters)
{
    static const char *const failures[FAILURES] = {
        [FAILED_REQUEST] = "errors", [REFUSED_ACCESS] = "refusals", [FAILED_PEER] = "peer_failures"};
    for (size_t method = 0; method < METHOD_IDS; method++) {
        xfer_counter labels = visitor->scope;
        labels.method = method_names[method];
        for (enum activity activity = 0; activity < ACTIVITIES; activity++)
            visit_tally(visitor, activity, labels.method, counters->methods[method].moved[activity]);
        if (counters->methods[method].fallbacks)
            give(visitor, labels, "fallbacks", counters->methods[method].fallbacks);
    }
    for (enum failure failure = 0; failure < FAILURES; failure++)
        for (size_t cause = 0; cause < CAUSES; cause++)
            visit_failures(visitor, failures[failure], cause_name(cause),
                           counters->failures[failure].counts[cause]);
    for (enum activity activity = 0; activity < TIMED_ACTIVITIES; activity++)
        visit_latency(visitor, activity, &counters->latencies[activity]);
}

static void visit_agent(const struct visitor *visitor, const struct agent_copy *agent)
{
    visit_counters(visitor, &agent->counters);
    give(visitor, visitor->scope, "registered_bytes", agent->registered.bytes);
    give(visitor, visitor->scope, "pinned_bytes", agent->registered.pinned);
    give(visitor, visitor->scope, "pinned_gpu_bytes", agent->registered.pinned_on_gpus);
    give(visitor, visitor->scope, "registration_failures", agent->failed_registrations);
}

static void visit_peer(struct visitor visitor, const struct peer_copy *peer)
{
    visitor.scope.peer_id = peer->id;
    visitor.scope.peer = peer->name;
    visit_counters(&visitor, &peer->counters);
    for (size_t i = 0; i < peer->link_count; i++) {
        const struct link_counters *link = &peer->links[i].counters;
        visitor.scope.link = i + 1;
        visitor.scope.device = peer->links[i].device;
        visit_tally(&visitor, COUNT_SEND, "packet", link->sent);
        visit_tally(&visitor, COUNT_RECEIVE, "packet", link->received);
        visit_tally(&visitor, COUNT_SEND, "stream", link->streamed[true]);
        visit_tally(&visitor, COUNT_RECEIVE, "stream", link->streamed[false]);
        visit_tally(&visitor, COUNT_GET, "native", link->native[false]);
        visit_tally(&visitor, COUNT_PUT, "native", link->native[true]);
        visit_failures(&visitor, "link_errors", "ECONNRESET", link->resets);
        visit_failures(&visitor, "link_errors", "ENETDOWN", link->outages);
    }
}

static const struct link_counters *link_of(const xfer_peer *peer, size_t link, const char **device)
{
    struct transport *transport = peer->transport;
    return transport && transport->kind->link_counters
               ? transport->kind->link_counters(transport, link, device)
               : NULL;
}

static int copy_peer(const xfer_peer *peer, struct list *copies)
{
    const char *device = "";
    size_t links = 0;
    while (link_of(peer, links, &device))
        links++;
    struct peer_copy *copy = calloc(1, sizeof *copy + links * sizeof *copy->links);
    if (!copy)
        return fail_memory();
    copy->id = peer->id;
    memcpy(copy->name, peer->name, sizeof copy->name);
    counters_add(&copy->counters, &peer->counters);
    copy->link_count = links;
    for (size_t i = 0; i < links; i++) {
        copy->links[i].counters = *link_of(peer, i, &device);
        snprintf(copy->links[i].device, sizeof copy->links[i].device, "%s", device);
    }
    list_append(copies, &copy->node);
    return 0;
}

/* The totals are added up only here, so that an operation costs one count and not two. */
static int copy_agent(const xfer_agent *agent, struct agent_copy *copy, struct list *peers)
{
    int status = 0;
    *copy =
        (struct agent_copy){agent->counters, agent->regions.registered, agent->regions.failed_registrations};
    packets_count_registered(&agent->transports.net, &copy->registered);
    LIST_EACH (peer, &agent->peers, xfer_peer, life.node) {
        counters_add(&copy->counters, &peer->counters);
        status = status ? status : copy_peer(peer, peers);
    }
    return status;
}

int xfer_list_counters(xfer_agent *agent, xfer_peer *handle,
                       void (*visit)(void *context, const xfer_counter *counter), void *context)
{
    const struct visitor visitor = {visit,
                                    context,
                                    {sizeof(xfer_counter), .peer = "", .device = "", .operation = "",
                                     .role = "", .method = "", .cause = ""}};
    struct agent_copy totals;
    struct list peers;
    xfer_peer *peer;
    int status = agent && visit ? agent_enter(agent) : fail_null("the agent or the function");
    if (status)
        return status;
    list_init(&peers);
    status = peer_or_any(agent, handle, &peer);
    if (!status)
        status = peer ? copy_peer(peer, &peers) : copy_agent(agent, &totals, &peers);
    agent_leave(agent, 0);
    if (!status && !peer)
        visit_agent(&visitor, &totals);
    LIST_EACH (copy, &peers, struct peer_copy, node) {
        if (!status)
            visit_peer(visitor, copy);
        free(copy);
    }
    return status;
}
