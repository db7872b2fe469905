/* Connected agents on the path under test, and the steps that most tests share. Each asserts success. */
#pragma once
#include "support/child.h"

const char *tested_provider(void);
/* "auto", "native" or "served" */
const char *tested_rma(void);
bool testing_provider(const char *provider);
/* Whether the path under test runs over the RDMA devices in TEST_DEVICES. */
bool testing_rdma(void);
/* Those, or "lo". */
const char *tested_devices(void);
/* Whether the provider's own RMA is preferred to served transfers, as it is by default on an RDMA device. */
bool testing_native_network(void);
/* Whether a put or a get can end while its target is stopped: by direct access on one host, or by a NIC. */
bool testing_passive_target(void);

/* Asserts that a put, a get or a rendezvous moved by a method of the path under test. */
void check_method(struct place place, const char *method);
#define assert_method(method) check_method(HERE, method)

/* One end of a connection. */
struct side {
    xfer_agent *agent;
    xfer_peer *peer;
};

/* Two agents in this process: a.peer is b's agent, and b.peer is a's. */
struct pair {
    struct side a, b;
};

/* In all of these a config may be NULL. */
xfer_agent *agent_open(const xfer_config *config);
/* Gracefully, with whatever it still holds. */
void agent_close(xfer_agent *agent);
/* `a` dials, and `b` needs its progress thread. Asserts the provider. */
struct pair pair_connect(xfer_agent *a, xfer_agent *b);
struct pair pair_open(const xfer_config *a, const xfer_config *b);
void pair_close(struct pair *pair);

/* One process calls each, to connect a new agent to the other's. They assert the provider. */
struct side side_dial(struct process *other, const xfer_config *config);
struct side side_accept(struct process *other, const xfer_config *config);
/* side_dial with an agent that is open. */
struct side agent_dial(xfer_agent *agent, struct process *other);

/* Orders this thread with the agent's use of its regions. Frames and word from another process do so too, but
 * ThreadSanitizer cannot follow those. */
static inline void agent_synchronise(xfer_agent *agent)
{
    assert_ok(xfer_agent_query(agent, SIZED(xfer_agent_info, .name = NULL)));
}

xfer_agent_info agent_info(xfer_agent *agent);
xfer_peer_info peer_info(xfer_peer *peer);
xfer_region_info region_info(xfer_region *region);
/* The sum of the counters that have each label that `like` sets. With a NULL peer, only the agent's totals.
 */
uint64_t counter_sum(xfer_agent *agent, xfer_peer *peer, xfer_counter like);
#define COUNTED(agent, peer, ...) counter_sum(agent, peer, (xfer_counter){.name = __VA_ARGS__})

xfer_region *region_register(xfer_agent *agent, void *data, uint64_t length, const xfer_access *access);
xfer_region *region_find(xfer_peer *peer, const char *name);
/* A region of an agent in this process, as `peer`, which is that agent, offers it. */
xfer_region *region_import(xfer_peer *peer, xfer_region *region);

xfer_request *post_send(xfer_peer *peer, uint64_t tag, const void *data, uint64_t length,
                        const xfer_options *options);
/* From the side's peer, with an exact tag. */
xfer_request *post_recv(struct side side, uint64_t tag, void *data, uint64_t length,
                        const xfer_options *options);
/* A put for XFER_WRITE and a get for XFER_READ. */
xfer_request *post_rma(unsigned direction, xfer_entry entry, const xfer_options *options);

/* One atomic on a word of 4 or 8 bytes, to its end. */
xfer_result word_update(xfer_region *remote, uint64_t offset, size_t width, xfer_op op, uint64_t operand,
                        uint64_t expected);

/* Moves a message each way between the two, which shows that the connection lives. What either had sent
 * before has then arrived. */
void pair_exchange(struct pair *pair);
