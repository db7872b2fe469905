/* The objects of the libfabric provider "xfer". Each starts with its libfabric fid, and a domain owns the
 * xfer agents. libfabric's error numbers are errno values, so xfer's statuses pass through unless a comment
 * says otherwise. */
#pragma once
#include "guard.h"
#include <errno.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_log.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <xfer.h>

#define PROVIDER_NAME "xfer"
#define INJECT_MAX 4096
/* How long a close waits for peers to release what is being closed. */
#define CLOSE_TIMEOUT_MS 10000
/* MPI polls in a tight loop and may have more ranks than cores, so an idle poller yields now and then. */
#define IDLE_POLLS_PER_YIELD 256

#define AGENTS_MAX 64 /* of one domain */
/* The protocol of an endpoint that was offered to Open MPI, whose atomics do not say which integers are
 * signed. */
#define PROTOCOL_OF_OPEN_MPI (FI_PROV_SPECIFIC | 1)

#define MESSAGE_CAPS (FI_MSG | FI_TAGGED)
#define MEMORY_CAPS (FI_RMA | FI_ATOMIC)

enum channel { CHANNEL_TAGGED, CHANNEL_UNTAGGED, CHANNEL_HELLO, CHANNEL_WRITE_DATA };
/* Remote CQ data is the low half of a message's immediate, and this bit says that there is some. */
#define HAS_DATA ((uint64_t)1 << 32)

/* The hot path is inlined whole, since function calls are most of what the provider adds to a small
 * message. */
#define ON_HOT_PATH __attribute__((flatten))
#define RARE __attribute__((cold, noinline))

extern struct fi_provider provider;

/* libfabric does not check its function tables for NULL, so this fills every entry that we lack. */
ssize_t unsupported(void);
#define UNSUPPORTED ((void *)unsupported)
#define FID_OPS(closing, binding, controlling)                                                               \
    {                                                                                                        \
        .size = sizeof(struct fi_ops), .close = closing, .bind = binding, .control = controlling,            \
        .ops_open = UNSUPPORTED                                                                              \
    }

/* These log why an action failed, and return the status. The first takes the cause from xfer_error(). */
int report(int status, const char *action);
int report_cause(int status, const char *action, const char *cause);
int report_errno(int error, const char *action);
/* Returns a sentence as libfabric's strerror calls do: in `text`, if there is one. */
const char *give_text(const char *sentence, char *text, size_t length);

struct fabric {
    struct fid_fabric fid;
    atomic_uint users;
};

/* An xfer agent has one address, so only one endpoint can receive its messages. A domain's first agent also
 * has all the registered memory, and the endpoints that do RMA alone. */
struct agent {
    xfer_agent *handle;
    /* Sets of peers, by a hash, since it last made progress: those that have had a frame, and those that a
     * long receive may have asked for its payload. */
    uint64_t posted_to, perhaps_asked;
    struct endpoint *receiver;
    struct endpoint *written; /* gets the completions of peers' writes with CQ data */
    struct known_peer *peers;
    unsigned char address[XFER_ADDRESS_SIZE];
};

/* See progress.h. Times are in nanoseconds. */
struct progress {
    atomic_bool is_owed, is_stopping;
    bool is_often_owed, has_thread;
    unsigned posts;
    int64_t delay;        /* of what was last owed */
    int64_t owed_at, due; /* `due` is 0 while the timer is not set */
    int timer_fd;
    pid_t process;
    pthread_t thread;
};

struct domain {
    struct fid_domain fid;
    struct guard guard;
    struct progress progress;
    bool takes_gpu_memory, warned_of_backlog;
    unsigned idle_polls;
    xfer_options options; /* of the message being posted, which saves clearing one each time */
    struct operation *spare_operations, *all_operations;
    struct fabric *fabric;
    struct event_queue *events;
    struct registration *cached; /* see gpu.h */
    _Atomic uint64_t last_key;
    atomic_uint users;
    size_t agent_count;
    struct agent *agents[AGENTS_MAX];
};

/* An entry of an address vector. */
struct address {
    unsigned removals; /* an entry is used again, and this tells a route to its former address */
    bool valid;
    unsigned char bytes[XFER_ADDRESS_SIZE];
};

struct address_vector {
    struct fid_av fid;
    struct domain *domain;
    struct address *entries;
    size_t room, lowest_free; /* no entry below that is free */
    atomic_uint users;
};

struct route {
    xfer_peer *peer;          /* NULL until it is first used */
    xfer_region *memory;      /* all that the peer has registered; NULL until first used */
    xfer_request *connecting; /* to a node and a service */
    unsigned removals;
    bool connected;
    bool is_local; /* known to use shared memory, where xfer holds nothing back */
};

struct operation_list {
    struct operation *first, *last;
};

struct queue {
    struct fid_cq fid;
    struct domain *domain;
    struct operation_list ended;
    size_t entry_size;
    bool had_entries; /* the last read returned entries */
    char *last_cause;
    atomic_bool signalled;
    atomic_uint users;
};

struct counter {
    struct fid_cntr fid;
    struct domain *domain;
    uint64_t successes, errors;
    atomic_uint users;
};

struct registration {
    struct fid_mr fid;
    struct domain *domain;
    xfer_region *region; /* NULL once another has taken its place */
    uintptr_t start;
    size_t length;
    bool is_cached;
    struct registration *next_cached;
};

enum activity { SENDING, RECEIVING, READING, WRITING, ACTIVITIES };

struct direction {
    struct queue *queue;
    uint64_t default_flags;
    uint64_t forced_flags; /* FI_COMPLETION, unless it is bound with FI_SELECTIVE_COMPLETION */
};

struct endpoint {
    struct fid_ep fid;
    struct domain *domain;
    struct agent *agent;
    struct address_vector *addresses;
    struct route *routes; /* by fi_addr_t */
    size_t route_count;
    struct direction transmit, receive;
    struct counter *counters[ACTIVITIES];
    uint64_t caps;
    struct event_queue *events;
    xfer_listener *listener; /* at its source address, if that has a port */
    bool enabled, serves_open_mpi;
    unsigned flags_without_descriptor; /* XFER_HOST_MEMORY, unless such a buffer may be a GPU's */
    bool aborts;                       /* its close has timed out, and now cancels everything */
    size_t min_multi_receive;
    /* The multi-receive buffer that is being filled, and the untagged receives that were posted after it. */
    struct operation *filling;
    struct operation_list waiting;
};

/* One posted operation. It lives until its completion has been read. */
struct operation {
    struct fi_cq_tagged_entry entry;
    struct operation *next;    /* among the spare, the waiting or the ended */
    struct endpoint *endpoint; /* NULL once it has ended */
    xfer_request *request;
    enum activity activity;
    bool reported; /* gets a completion on success too, not only on failure */
    bool cancelled, discards;
    unsigned memory_flags; /* of a receive: XFER_HOST_MEMORY or 0 */
    int error;
    size_t overflow;
    char *cause;
    void *copy; /* of an inject's bytes */
    union {
        xfer_region *temporary; /* registered for this read or write alone */
        struct {
            xfer_peer *from;
            size_t room;
            bool is_multi;
        } receive; /* untagged, at entry.buf */
        struct {
            xfer_region *memory;
            uint64_t address, operand, expected;
            void *result;
            enum fi_datatype type;
            enum fi_op op;
        } atomic;
    };
    struct domain *domain;
    struct operation *next_of_all;
};

/* ---- Opening */

int info_get(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **info);
int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened, void *context);
int addresses_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened, void *context);
int queue_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened, void *context);
int counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **opened,
                 void *context);
int poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **opened);
int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened, void *context);

int events_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **opened, void *context);
int events_try_wait(struct fid_fabric *fabric, struct fid **objects, int count);
int events_bind(struct event_queue **bound, struct fid *object);
/* Takes NULL too. */
void events_unbind(struct event_queue *bound);

extern struct fi_ops_mr registration_ops;
extern struct fi_ops_msg untagged_ops;
extern struct fi_ops_tagged tagged_ops;
extern struct fi_ops_rma rma_ops;
extern struct fi_ops_atomic atomic_ops;
int atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op, struct fi_atomic_attr *attr,
                 uint64_t flags);

/* Whether the domain is this provider's, and can take an endpoint as `info` describes it. */
bool domain_can_share(struct fid_domain *domain, const struct fi_info *info);

/* ---- Addresses that name a node and a service. Like an agent's, they have XFER_ADDRESS_SIZE bytes. */

/* `flags` are those of fi_getinfo. */
int name_resolve(const char *node, const char *service, uint64_t flags, void *address);
/* The source address of an endpoint that needs no listener. */
void name_nowhere(void *address);
/* Returns its "host:port", or NULL for an agent's address. */
const char *name_in(const void *address);

static inline bool can_wait_by(enum fi_wait_obj kind)
{
    return kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_YIELD;
}

/* ---- The rest is called inside the guard. */

int domain_add_agent(struct domain *domain);
/* Opens no listener if the address has no port. */
int name_listen(struct agent *agent, const void *address, xfer_listener **listener);
void rma_on_write_data(void *agent, const xfer_result *result);

void peers_on_event(void *agent, const xfer_event *event);
int peers_connect(struct agent *agent, const void *address, xfer_peer **peer);
/* Whether this status means that the peer has closed normally, rather than failed. */
bool peer_has_closed(const struct agent *agent, const xfer_peer *peer, int status);
/* Logs the traffic with each peer. */
void peers_report(struct agent *agent);
void peers_free(struct agent *agent);

RARE int route_connect(struct endpoint *endpoint, fi_addr_t address);
/* -FI_EAGAIN until its peer is connected. */
int route_check_connected(struct domain *domain, struct route *route);
int route_find_memory(struct route *route);
void routes_free(struct endpoint *endpoint);

static inline bool address_is_valid(const struct address_vector *addresses, fi_addr_t address)
{
    return address < addresses->room && addresses->entries[address].valid;
}

static inline int route_find(struct endpoint *endpoint, fi_addr_t address, struct route **route)
{
    if (!endpoint->enabled)
        return -FI_EOPBADSTATE;
    bool is_known = address < endpoint->route_count && endpoint->routes[address].peer &&
                    endpoint->routes[address].removals == endpoint->addresses->entries[address].removals;
    int status = is_known ? 0 : route_connect(endpoint, address);
    if (!status)
        *route = &endpoint->routes[address];
    return status;
}

/* Every call takes at most one buffer. */
static inline int only_buffer(const struct iovec *buffers, size_t count, struct iovec *buffer)
{
    *buffer = count == 1 ? *buffers : (struct iovec){NULL, 0};
    return count > 1 ? -FI_EINVAL : 0;
}

static inline uint64_t transmit_flags(const struct fid_ep *fid)
{
    return ((const struct endpoint *)fid)->transmit.default_flags &
           (FI_COMPLETION | FI_INJECT | FI_MATCH_COMPLETE);
}
