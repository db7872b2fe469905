#include "support/agents.h"
#include "support/buffer.h"
#include <stdlib.h>
#include <string.h>

/* Keeps pair_exchange away from the messages and wildcards of a test. */
#define EXCHANGE_CHANNEL 0x7e57

const char *tested_provider(void)
{
    const char *provider = getenv("XFER_PROVIDERS");
    return provider ? provider : "shm";
}

const char *tested_rma(void)
{
    const char *rma = getenv("XFER_RMA");
    return rma ? rma : "auto";
}

bool testing_provider(const char *provider)
{
    return strcmp(tested_provider(), provider) == 0;
}

bool testing_rdma(void)
{
    const char *devices = getenv("TEST_DEVICES");
    return devices && *devices && !testing_provider("shm");
}

const char *tested_devices(void)
{
    return testing_rdma() ? getenv("TEST_DEVICES") : "lo";
}

bool testing_native_network(void)
{
    return !testing_provider("shm") &&
           (testing_rdma() ? strcmp(tested_rma(), "served") != 0 : strcmp(tested_rma(), "native") == 0);
}

bool testing_passive_target(void)
{
    return (testing_provider("shm") || testing_rdma()) && strcmp(tested_rma(), "served") != 0;
}

void check_method(struct place place, const char *method)
{
    if (!method)
        fail_at(place, "the result names no method");
    bool shm = testing_provider("shm");
    bool served = strcmp(method, shm ? "ring" : "served") == 0;
    bool native =
        shm ? strcmp(method, "cma") == 0 || strcmp(method, "mapped") == 0 : strcmp(method, "native") == 0;
    /* No NIC of a test reaches GPU memory, and on one host only GPU memory at both ends is opened. */
    if (buffer_memory() != XFER_MEMORY_HOST && (served || (shm && strcmp(method, "ipc") == 0)))
        return;
    if (!(served && strcmp(tested_rma(), "native") != 0) && !(native && strcmp(tested_rma(), "served") != 0))
        fail_at(place, "the method is %s on %s with XFER_RMA=%s", method, tested_provider(), tested_rma());
}

xfer_agent *agent_open(const xfer_config *config)
{
    xfer_agent *agent = NULL;
    assert_ok(xfer_agent_open(config, &agent));
    return agent;
}

void agent_close(xfer_agent *agent)
{
    assert_ok(xfer_agent_close(agent, XFER_FORCE, PATIENCE_MS));
}

static struct side dial(xfer_agent *agent, const void *address)
{
    struct side side = {.agent = agent};
    assert_ok(xfer_connect_address(agent, address, XFER_ADDRESS_SIZE, PATIENCE_MS, &side.peer));
    assert_string_equal(peer_info(side.peer).provider, tested_provider());
    return side;
}

static struct side await_peer(xfer_agent *agent, const char *name)
{
    struct side side = {.agent = agent};
    assert_ok(xfer_peer_find(agent, name, PATIENCE_MS, &side.peer));
    assert_string_equal(peer_info(side.peer).provider, tested_provider());
    return side;
}

struct pair pair_connect(xfer_agent *a, xfer_agent *b)
{
    char address[XFER_ADDRESS_SIZE];
    struct pair pair;
    assert_ok(xfer_agent_address(b, address));
    pair.a = dial(a, address);
    pair.b = await_peer(b, agent_info(a).name);
    return pair;
}

struct pair pair_open(const xfer_config *a, const xfer_config *b)
{
    xfer_agent *first = agent_open(a);
    return pair_connect(first, agent_open(b));
}

void pair_close(struct pair *pair)
{
    agent_close(pair->a.agent);
    agent_close(pair->b.agent);
}

struct side agent_dial(xfer_agent *agent, struct process *other)
{
    char address[XFER_ADDRESS_SIZE];
    hear(other, address, sizeof address);
    return dial(agent, address);
}

struct side side_dial(struct process *other, const xfer_config *config)
{
    return agent_dial(agent_open(config), other);
}

struct side side_accept(struct process *other, const xfer_config *config)
{
    char address[XFER_ADDRESS_SIZE];
    xfer_agent *agent = agent_open(config);
    assert_ok(xfer_agent_address(agent, address));
    tell(other, address, sizeof address);
    return await_peer(agent, NULL);
}

xfer_agent_info agent_info(xfer_agent *agent)
{
    xfer_agent_info info = {.size = sizeof info};
    assert_ok(xfer_agent_query(agent, &info));
    return info;
}

xfer_peer_info peer_info(xfer_peer *peer)
{
    xfer_peer_info info = {.size = sizeof info};
    assert_ok(xfer_peer_query(peer, &info));
    return info;
}

xfer_region_info region_info(xfer_region *region)
{
    xfer_region_info info = {.size = sizeof info};
    assert_ok(xfer_region_query(region, &info));
    return info;
}

struct summing {
    xfer_counter like;
    bool of_peer;
    uint64_t sum;
};

static bool fits(const char *wanted, const char *label)
{
    assert_non_null(label);
    return !wanted || strcmp(wanted, label) == 0;
}

static void add_if_like(void *context, const xfer_counter *counter)
{
    struct summing *summing = context;
    const xfer_counter *like = &summing->like;
    if (summing->of_peer == (counter->peer_id != 0) && fits(like->name, counter->name) &&
        fits(like->peer, counter->peer) && fits(like->device, counter->device) &&
        fits(like->operation, counter->operation) && fits(like->role, counter->role) &&
        fits(like->method, counter->method) && fits(like->cause, counter->cause) &&
        (!like->below_ns || like->below_ns == counter->below_ns))
        summing->sum += counter->value;
}

uint64_t counter_sum(xfer_agent *agent, xfer_peer *peer, xfer_counter like)
{
    struct summing summing = {like, peer != NULL, 0};
    assert_ok(xfer_list_counters(agent, peer, add_if_like, &summing));
    return summing.sum;
}

xfer_region *region_register(xfer_agent *agent, void *data, uint64_t length, const xfer_access *access)
{
    xfer_region *region = NULL;
    assert_ok(xfer_register(agent, data, length, access, &region));
    return region;
}

xfer_region *region_find(xfer_peer *peer, const char *name)
{
    xfer_region *region = NULL;
    assert_ok(xfer_region_find(peer, name, PATIENCE_MS, &region));
    return region;
}

xfer_region *region_import(xfer_peer *peer, xfer_region *region)
{
    xfer_region_info info = region_info(region);
    xfer_region *imported = NULL;
    assert_ok(xfer_region_import(peer, info.key, sizeof info.key, &imported));
    return imported;
}

xfer_request *post_send(xfer_peer *peer, uint64_t tag, const void *data, uint64_t length,
                        const xfer_options *options)
{
    xfer_request *request = NULL;
    assert_ok(xfer_send(peer, tag, data, length, options, &request));
    return request;
}

xfer_request *post_recv(struct side side, uint64_t tag, void *data, uint64_t length,
                        const xfer_options *options)
{
    xfer_request *request = NULL;
    assert_ok(xfer_recv(side.agent, side.peer, tag, XFER_EXACT_TAG, data, length, options, &request));
    return request;
}

xfer_request *post_rma(unsigned direction, xfer_entry entry, const xfer_options *options)
{
    xfer_request *request = NULL;
    assert_ok((direction == XFER_WRITE ? xfer_put : xfer_get)(
        entry.local, entry.local_offset, entry.remote, entry.remote_offset, entry.length, options, &request));
    return request;
}

static void deliver(struct side from, struct side to, uint64_t seed)
{
    const uint64_t length = 24;
    const xfer_options *options = OPTIONS(.channel = EXCHANGE_CHANNEL);
    unsigned char *sent = buffer_patterned(length, seed), *received = buffer_new(length);
    xfer_request *receive = post_recv(to, seed, received, length, options);
    assert_done(post_send(from.peer, seed, sent, length, options));
    assert_done(receive);
    assert_pattern(received, length, seed, 0);
    buffer_free(sent);
    buffer_free(received);
}

void pair_exchange(struct pair *pair)
{
    deliver(pair->a, pair->b, 1);
    deliver(pair->b, pair->a, 2);
}

xfer_result word_update(xfer_region *remote, uint64_t offset, size_t width, xfer_op op, uint64_t operand,
                        uint64_t expected)
{
    xfer_request *request;
    assert_ok(xfer_atomic(remote, offset, width == 4 ? XFER_UINT32 : XFER_INT64, op, operand, expected, NULL,
                          &request));
    return assert_done(request);
}
