/* The libfabric provider, on reliable datagram endpoints, or with verbs on connected ones. */
#pragma once
#include "../common/port_picker.h"
#include "../common/socket_room.h"
#include "base/clock.h"
#include "base/hot.h"
#include "base/list.h"
#include "module/provider.h"
#include <errno.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>

#define CQ_SIZE 8192
#define QUEUE_PAIRS_MAX 4     /* for native RMA to one remote */
#define CONNECTION_RECEIVES 8 /* where they cannot be shared */
/* The most that a connection pins: those receives, and its queues. */
#define CONNECTION_BYTES ((size_t)768 * 1024)

/* Closing a libfabric endpoint is the only way to take an operation back, so a port has up to three.
 * A port that uses connections has none, and the kinds name its connections to each remote. */
enum lane_kind {
    LANE_MAIN,  /* the port's address: it receives, sends, and is the target of native RMA */
    LANE_SPARE, /* takes over sending, once too many packets for lost peers are stuck in the main lane */
    LANE_RMA,   /* starts native RMA; with connections, so do those after it */
    LANES = LANE_RMA + QUEUE_PAIRS_MAX
};

struct lane {
    struct fid_ep *ep; /* NULL until it is needed */
    struct fid_av *av; /* its own, since efa binds one to a single endpoint */
    /* The main lane has the port's. Others have their own, since RxM leaves a closed endpoint in its queue's
     * wait set. Theirs are polled while something is in flight. */
    struct fid_cq *cq;
    /* Its own, with tcp and net. Closing an endpoint in the middle of a read makes net 1.17 free an entry
     * twice, which spoils the domain's pool. */
    struct fid_domain *domain;
    struct list posts;     /* in flight */
    size_t count, orphans; /* of those: all, and the packets whose remote has no endpoint left */
};

/* The context of every libfabric operation. */
struct post {
    struct fi_context2 context;
    struct list node;
    enum { POST_RECEIVE, POST_PACKET, POST_UNPROVEN_PACKET, POST_PROBE, POST_RMA } kind;
    enum lane_kind lane;
    int status;
    struct remote *remote;
    struct provider_memory *held; /* a packet can outlast the deregistration of its memory */
    uint64_t confirms;            /* remote->room.confirmed, once this has ended well */
};
_Static_assert(sizeof(struct post) <= sizeof((struct provider_op *)0)->scratch, "scratch is too small");

static inline struct post *post_of(struct provider_op *op)
{
    return (struct post *)(void *)op->scratch;
}

struct receiver {
    struct fid_ep *ep; /* where its receives are posted, or NULL if they are not to be */
    struct list all, spare;
    size_t buffers, limit, depth;
    uint64_t grow_at;
    uint64_t posted, taken; /* how many receives were posted, and how many are known to have been matched */
};

/* Only for a port that uses connections. */
struct listener {
    struct fid_pep *pep;
    struct fid_eq *eq;
    int epoll_fd; /* of that queue and the port's completions */
    int timer_fd; /* in that set too, to wake the agent for a sweep */
    uint64_t timer_due;
    struct list connections;
    uint64_t next_look, next_sweep; /* for events, and for connections to close */
};

/* libibverbs, for rights.c. */
struct verbs {
    void *domain; /* libfabric's protection domain, or NULL */
    struct verbs_mr *(*register_mr)(void *domain, void *address, size_t length, int access);
    int (*deregister_mr)(struct verbs_mr *mr);
};

struct provider_port {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_wait *wait_set; /* only where fi_trywait is broken */
    struct fid_cq *cq;
    struct fid_eq *errors; /* efa only, which aborts the process if it has nowhere to report one */
    struct lane lanes[LANES];
    enum lane_kind sender;
    unsigned queue_pairs; /* how many lanes may carry native RMA */
    uint64_t renew_at;    /* the RMA lane is not replaced again before then */
    struct receiver receiver;
    struct listener listener;
    struct verbs verbs;
    struct port_picker picker;
    enum fabric kind;
    int fd;
    bool connected;        /* verbs: see connection.c */
    bool streams;          /* the tcp or net provider, with no layer above it */
    bool shuts_first;      /* RxM over an old tcp: see lane.c */
    bool uses_descriptors; /* local memory is named by its registration */
    bool has_lanes;        /* registrations hold for every lane */
    unsigned gpu_kinds;    /* a bit for each xfer_memory that the NIC reaches, with no copy by libfabric */
    bool refused;          /* a post got FI_EAGAIN since the last `arm` */
    bool new_sockets;
    bool lanes_due; /* idle lanes have yet to be looked at, for connections that were lost */
    unsigned idle_passes, unmarked_passes;
    size_t packet_max, address_length, remote_count, bounce_count;
    struct list remotes;
    struct list arrived;  /* packets that the owner has yet to be given */
    struct list failed;   /* endpoints whose owners have yet to be told */
    struct list unproven; /* packets that libfabric has taken, and may not have written: see send.c */
    struct list ended;    /* posts whose owners have yet to be told */
    const struct log *log;
    void *owner;
    void (*received)(void *owner, const void *data, size_t length);
    void (*endpoint_failed)(void *endpoint_owner, const char *reason);
};

/* Another port. Endpoints to it share this, as they share its address vector entry and connection. */
struct remote {
    struct provider_port *port;
    struct list node, endpoints;
    struct fid_ep *eps[LANES];  /* to post on; NULL until a lane is ready */
    fi_addr_t addresses[LANES]; /* FI_ADDR_NOTAVAIL until then, and with connections */
    struct connection *connections[LANES];
    int rma_failure; /* why that connection could not be made; it is not tried again until rma_retry_at */
    uint64_t rma_retry_at;
    unsigned rma_refusals; /* over TCP: the probes sent while the RMA lane has not connected */
    uint64_t probe_at;
    struct provider_memory *bounce; /* for packets that come unregistered, or NULL */
    uint64_t starved_since;         /* it has found every such buffer busy since then, or 0 */
    bool reached[LANES];
    size_t posts;            /* in flight or unreported */
    size_t in_lane[LANES];   /* in flight */
    struct socket_room room; /* where the port streams */
    uint64_t taken;          /* room.sent, after the last unproven packet that libfabric has taken */
    struct post probe;
    unsigned char address[];
};

struct provider_endpoint {
    struct remote *remote;
    struct list node, failed_node;
    void *owner;
    int failure;
    uint64_t mark; /* remote->room.sent, after its last packet */
};

struct provider_memory {
    struct fid_mr *mr;      /* beside `exact`, it may be NULL until an operation needs it */
    struct verbs_mr *exact; /* see rights.c */
    void *descriptor;
    struct iovec range;
    unsigned rights;
    xfer_memory kind;
    uint64_t key;
    uint64_t base; /* what peers subtract from an address */
    size_t users;  /* its owner, and packets in flight */
};

extern const struct module_services *ofi_services;

/* module.c */
int ofi_errno(ssize_t status);
int ofi_fail(ssize_t status, const char *action);

/* device.c */
int ofi_devices(struct provider_device *devices, size_t room);
size_t ofi_packet_max(enum fabric fabric);
int ofi_choose(const struct provider_config *config, struct fi_info **chosen, unsigned *queue_pairs);

/* port.c */
int ofi_open(const struct provider_config *config, struct provider_traits *traits,
             struct provider_port **opened);
void ofi_close(struct provider_port *port);

/* progress.c */
bool ofi_progress(struct provider_port *port);
int ofi_arm(struct provider_port *port);
/* Moves completions to port->ended and port->arrived, and returns how many. Calls no callback. */
int ofi_collect(struct provider_port *port, const struct lane *lane);
void ofi_report_ended(struct provider_port *port);

/* lane.c */
int ofi_open_lane(struct provider_port *port, enum lane_kind kind);
/* Over TCP, the epoll fd that watches its sockets. Otherwise -1. */
int ofi_socket_set(const struct provider_port *port, enum lane_kind kind);
/* Moves all that it had in flight to port->ended. */
void ofi_close_lane(struct provider_port *port, enum lane_kind kind);
/* Makes remote->eps and remote->addresses ready for the lane. Returns -EAGAIN while it connects. */
int ofi_prepare_lane(struct remote *remote, enum lane_kind kind);
/* The same before a post, which must also find room for its completion: verbs does not check that. */
int ofi_prepare_post(struct remote *remote, enum lane_kind kind);
/* These take what libfabric returned, and return as `send` does: for a post with no completion, and with. */
int ofi_posted(struct remote *remote, enum lane_kind kind, ssize_t status);
int ofi_track(struct post *post, ssize_t status);
void ofi_end(struct post *post, int status);

/* connection.c */
int ofi_listen(struct provider_port *port);
void ofi_close_connections(struct provider_port *port);
/* Before the agent sleeps. */
void ofi_arm_connections(struct provider_port *port);
/* Accepts, completes and closes connections, and returns how many. */
int ofi_progress_connections(struct provider_port *port);
/* For a lane that is not ready. Returns -EAGAIN, or why it cannot be connected. */
int ofi_dial(struct remote *remote, enum lane_kind kind);
struct fid_ep *ofi_packet_ep(const struct remote *remote);
/* Closes our connection, and moves all that it had in flight to port->ended. */
void ofi_hang_up(struct remote *remote, enum lane_kind kind);
/* Leaves that to the next pass. */
void ofi_break(struct remote *remote, enum lane_kind kind);
/* Closes our connections to it now, and its connections to us later. */
void ofi_abandon(struct remote *remote);

/* receive.c */
void ofi_init_receiver(struct receiver *receiver);
int ofi_open_receiver(struct provider_port *port);
int ofi_open_connection_receiver(struct provider_port *port, struct receiver *receiver, struct fid_ep *ep);
void ofi_close_receiver(struct provider_port *port, struct receiver *receiver);
void ofi_arrived(struct provider_port *port, struct post *post, size_t length);
void ofi_deliver(struct provider_port *port);
void ofi_replace_receives(struct provider_port *port);
/* Returns -EAGAIN if none is left waiting. */
int ofi_post_for_every_peer(struct provider_port *port);

/* endpoint.c */
int ofi_connect(struct provider_port *port, const void *address, size_t length, void *owner,
                struct provider_endpoint **connected);
void ofi_disconnect(struct provider_endpoint *endpoint);
void *ofi_native_handle(struct provider_endpoint *endpoint);
int ofi_socket(struct provider_endpoint *endpoint);
struct sockaddr_in6;
const void *ofi_in_our_scope(const struct provider_port *port, const void *address,
                             struct sockaddr_in6 *copy);
struct remote *ofi_known_remote(struct provider_port *port, const void *address);
void ofi_mark_failed(struct remote *remote, int status);
void ofi_report_failed(struct provider_port *port);
void ofi_free_if_unused(struct remote *remote);

/* send.c */
int ofi_send(struct provider_endpoint *endpoint, struct provider_op *op);
/* Sends an empty packet that the peer must answer, unless libfabric refuses it. Sets room.probing until then.
 */
void ofi_probe(struct remote *remote);
/* Moves those that are now known to be in the socket to port->ended, and seeks proof for the others. */
void ofi_review_unproven(struct provider_port *port);
/* Returns -EAGAIN if the port has its fill of them, and all are busy. */
int ofi_reserve_bounce(struct remote *remote);
/* With no packet in flight. */
void ofi_free_remote(struct remote *remote);
void ofi_reclaim_orphans(struct provider_port *port);

/* memory.c */
int ofi_register(struct provider_port *port, void *address, size_t length, unsigned rights, xfer_memory kind,
                 struct provider_memory **registered);
int ofi_register_dmabuf(struct provider_port *port, void *address, size_t length, unsigned rights,
                        xfer_memory kind, int fd, uint64_t offset, struct provider_memory **registered);
int ofi_register_for_local_use(struct provider_port *port, struct provider_memory *memory);
void ofi_deregister(struct provider_port *port, struct provider_memory *memory);

/* rights.c */
void ofi_find_verbs(struct provider_port *port);
/* Sets memory->exact and memory->key. Returns a negative errno. */
int ofi_register_exactly(struct provider_port *port, struct provider_memory *memory);

/* rma.c */
int ofi_export_key(struct provider_port *port, struct provider_memory *memory, void *bytes);
int ofi_import_key(struct provider_endpoint *endpoint, const void *bytes, size_t length,
                   struct provider_key **imported);
void ofi_release_key(struct provider_endpoint *endpoint, struct provider_key *key);
int ofi_rma(struct provider_endpoint *endpoint, struct provider_op *op);
void ofi_abort_rma(struct provider_endpoint *endpoint);
