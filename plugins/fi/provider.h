/* The objects of the libfabric provider "xfer". Each starts with its libfabric fid, and a domain owns one
 * xfer agent. libfabric's error numbers are errno values, so xfer's statuses pass through unless a comment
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

#define MESSAGE_CAPS (FI_MSG | FI_TAGGED)
#define MEMORY_CAPS (FI_RMA | FI_ATOMIC)

enum channel { CHANNEL_TAGGED, CHANNEL_UNTAGGED, CHANNEL_HELLO };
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

/* Logs xfer_error(), and returns the status. */
int warn_of(int status, const char *action);

struct fabric {
    struct fid_fabric fid;
    atomic_uint domains;
};

struct domain {
    struct fid_domain fid;
    xfer_agent *agent;
    struct guard guard;
    bool has_thread; /* the agent has a progress thread, where callbacks may run */
    bool warned_of_backlog;
    unsigned idle_polls;
    xfer_options options; /* of the message being posted, which saves clearing one each time */
    struct operation *spare_operations, *all_operations;
    /* An agent has one address, so only one endpoint can receive messages. Others do RMA alone. */
    struct endpoint *receiver;
    struct known_peer *peers;
    struct fabric *fabric;
    _Atomic uint64_t last_key;
    atomic_uint users;
    unsigned char address[XFER_ADDRESS_SIZE];
};

/* An entry of an address vector. */
struct route {
    xfer_peer *peer;     /* NULL until it is first used */
    xfer_region *memory; /* all that the peer has registered; NULL until first used */
    bool valid, connected;
    unsigned char address[XFER_ADDRESS_SIZE];
};

struct address_vector {
    struct fid_av fid;
    struct domain *domain;
    struct route *routes;
    size_t count, room;
    atomic_uint users;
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
    xfer_region *region;
    uintptr_t start;
    size_t length;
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
    struct address_vector *addresses;
    struct direction transmit, receive;
    struct counter *counters[ACTIVITIES];
    uint64_t caps;
    bool enabled;
    bool aborts; /* its close has timed out, and now cancels everything */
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
int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened, void *context);

extern struct fi_ops_mr registration_ops;
extern struct fi_ops_msg untagged_ops;
extern struct fi_ops_tagged tagged_ops;
extern struct fi_ops_rma rma_ops;
extern struct fi_ops_atomic atomic_ops;
int atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op, struct fi_atomic_attr *attr,
                 uint64_t flags);

/* ---- Domains. These are called outside the guard. */

/* Whether the domain is this provider's, and can take an endpoint as `info` describes it. */
bool domain_can_share(struct fid_domain *domain, const struct fi_info *info);
/* Leaves the guard after a poll, and yields the CPU if many polls in a row have found nothing. */
static inline void domain_leave_poll(struct domain *domain, bool found_work)
{
    domain->idle_polls = found_work ? 0 : domain->idle_polls + 1;
    bool yields = !found_work && domain->idle_polls % IDLE_POLLS_PER_YIELD == 0;
    guard_leave(&domain->guard);
    if (yields)
        sched_yield();
}

/* Makes progress until `holds`, which runs inside the guard, is true. A negative timeout means no limit. */
bool domain_wait(struct domain *domain, bool (*holds)(void *), void *argument, int timeout_ms,
                 bool is_control_call);

static inline bool can_wait_by(enum fi_wait_obj kind)
{
    return kind == FI_WAIT_NONE || kind == FI_WAIT_UNSPEC || kind == FI_WAIT_YIELD;
}

/* ---- The rest is called inside the guard. */

static inline void callback_enter(struct domain *domain)
{
    if (domain->has_thread)
        guard_enter(&domain->guard);
}

static inline void callback_leave(struct domain *domain)
{
    if (domain->has_thread)
        guard_leave(&domain->guard);
}

void peers_on_event(void *domain, const xfer_event *event);
int peers_connect(struct domain *domain, const void *address, xfer_peer **peer);
/* Whether this status means that the peer has closed normally, rather than failed. */
bool peer_has_closed(const struct domain *domain, const xfer_peer *peer, int status);
/* Logs the traffic with each peer. */
void peers_report(struct domain *domain);
void peers_free(struct domain *domain);

RARE int route_connect(struct address_vector *addresses, fi_addr_t address);
/* -FI_EAGAIN until its peer is connected. */
int route_check_connected(struct domain *domain, struct route *route);
int route_find_memory(struct route *route);

static inline int route_find(const struct endpoint *endpoint, fi_addr_t address, struct route **route)
{
    struct address_vector *addresses = endpoint->addresses;
    if (!endpoint->enabled)
        return -FI_EOPBADSTATE;
    int status =
        address < addresses->count && addresses->routes[address].peer ? 0 : route_connect(addresses, address);
    if (!status)
        *route = &addresses->routes[address];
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
