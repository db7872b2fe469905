/* The UCX provider: packets are eager active messages, and native RMA is put, get and flush. */
#pragma once
#include "../common/port_picker.h"
#include "base/clock.h"
#include "base/list.h"
#include "module/provider.h"
#include <errno.h>
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

enum { AM_PACKET, AM_PING, AM_WARM_UP, AM_CLOSING };

#define CLOSE_TIME (100 * MILLISECOND)

/* How a port's NIC reaches each kind of GPU memory. */
struct gpu_routes {
    enum { GPU_UNREACHED, GPU_BY_PEER_MEMORY, GPU_BY_DMABUF } cuda;
    bool rocm; /* UCX chooses between the two */
};

struct editor;
struct remote;

/* What differs between an RDMA device (rdma.c) and TCP (tcp/). Each may extend a port and a remote, by
 * embedding it at the start of a struct of its own. */
struct network {
    size_t port_size, remote_size;
    bool pins_memory;
    int (*tune)(const struct editor *editor, const struct provider_config *config);
    /* Calls ucx_start_port, and adds its own handlers and traits. */
    int (*open)(struct provider_port *port, const struct provider_config *config,
                struct provider_traits *traits);
    void (*begin_close)(struct provider_port *port); /* before the eps are closed */
    /* As the provider's send_with_tail, with the packet's op_state ready. */
    int (*send)(struct provider_endpoint *endpoint, struct provider_op *op, struct iovec tail);
    int (*connect_rma)(struct remote *remote); /* sets remote->rma_ep */

    /* The rest may be NULL. */
    void (*end_close)(struct provider_port *port);           /* after the workers are destroyed */
    void (*progress)(struct provider_port *port, bool idle); /* after that of the worker */
    int (*arm)(struct provider_port *port);                  /* returns as the provider's does */
    int (*socket)(struct remote *remote);
    void (*init_remote)(struct remote *remote);
    void (*remote_failed)(struct remote *remote);
    bool (*rma_must_wait)(struct remote *remote); /* ucx_review_rma says when to ask again */
    void (*rma_closed)(struct remote *remote, int status);
    void (*progress_rma)(struct provider_port *port); /* after that of the initiator, and after an abort */
};
extern const struct network ucx_rdma, ucx_tcp;

struct provider_port {
    const struct network *network;
    ucp_context_h context;
    ucp_worker_h worker; /* carries packets, and is the target of native RMA */
    /* Starts native RMA. UCX pairs the nth ep from one worker to another with the nth ep
     * back, so on a single worker, closing an RMA ep could break a peer's packet ep. */
    ucp_worker_h initiator;
    /* Its own under XFER_PORTS, since all the workers of a context would listen on one TCP port; or NULL. */
    ucp_context_h initiator_context;
    struct port_picker picker;
    int epoll_fd; /* of both workers */
    struct gpu_routes gpu_routes;
    bool closing;
    bool initiator_due; /* it may have events, though nothing is in flight */
    unsigned passes, busy_arms;
    unsigned warm_ups;          /* messages that the port has sent to itself, and not yet received */
    size_t packets, native_ops; /* in flight */
    struct list remotes;
    struct list failed;    /* remotes whose endpoints have yet to be told */
    struct list to_review; /* remotes with writes to flush, operations to post or a broken RMA ep */
    struct list ended;     /* operations whose owners have yet to be told */
    void *owner;
    void (*received)(void *owner, const void *data, size_t length);
    void (*endpoint_failed)(void *endpoint_owner, const char *reason);
};

/* The connection to another port. Endpoints share it, and it outlives them, until that port is gone: UCX
 * cannot close one side of a live pair of eps without leaking its socket or cutting a packet short. */
struct remote {
    struct provider_port *port;
    struct list node; /* in port->remotes or port->failed, or alone once it is dead */
    struct list endpoints;
    ucp_ep_h ep; /* NULL once it is dead */
    ucs_status_t failure;

    ucp_ep_h rma_ep;
    struct list review_node;
    struct list keys;                      /* unpacked for rma_ep */
    struct list unflushed, flushing, rest; /* native operations in flight */
    struct list queued;                    /* and those that the network makes wait */
    bool rma_connected;                    /* UCX has finished an operation on rma_ep */
    bool flush_posted, rma_broken;
    ucs_status_t flush_status;
    int abort_status; /* while rma_ep is being closed, what its unfinished operations end with */

    size_t address_length;
    unsigned char *address; /* behind the network's struct */
};

struct provider_endpoint {
    struct remote *remote;
    struct list node;
    void *owner;
    uint64_t mark; /* for the network: where in the stream its last packet ended */
};

struct provider_memory {
    ucp_mem_h handle;
    ucs_memory_type_t type;
    size_t users; /* its owner, and packets in flight */
};

/* Lives in provider_op.scratch. */
struct op_state {
    struct list node;
    struct provider_port *port;
    struct provider_memory *held; /* a packet can outlast the deregistration of its memory */
    struct remote *remote;        /* NULL for a packet */
    unsigned awaited;             /* its own completion, and a write's flush or the network's confirmation */
    int status;
};
_Static_assert(sizeof(struct op_state) <= sizeof((struct provider_op *)0)->scratch, "scratch is too small");

static inline struct op_state *state_of(struct provider_op *op)
{
    return (struct op_state *)(void *)op->scratch;
}

/* Ends a network's `send`, and returns as that does. */
static inline int ucx_packet_accepted(struct provider_op *op)
{
    if (!state_of(op)->awaited)
        return 0;
    if (op->memory)
        op->memory->users++;
    state_of(op)->port->packets++;
    return -EINPROGRESS;
}

/* Whether an active message is for the port's owner. */
static inline bool ucx_is_packet(const struct provider_port *port, size_t length,
                                 const ucp_am_recv_param_t *about)
{
    return length && !port->closing && !(about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV);
}

extern const struct module_services *ucx_services;

/* module.c */
int ucx_errno(ucs_status_t status);
int ucx_fail(ucs_status_t status, const char *action);

/* log.c */
void ucx_start_log(void);
/* Between these, a lack of memory on this thread is the caller's to report, and UCX's own errors about it are
 * logged as debugging lines. */
void ucx_hush(void);
void ucx_unhush(void);
/* Whether UCX has logged one since ucx_hush. */
bool ucx_ran_out_of_memory(void);

/* device.c */
/* Whether the kernel copies pinned pages at a fork, as Linux does from 5.12. Then ibv_fork_init is not
 * needed, and would only hide registered memory from child processes. */
bool ucx_fork_is_safe(void);
struct transport {
    uct_component_h component;
    const char *component_name;
    uct_md_h domain;
    const uct_tl_resource_desc_t *resource;
};
/* Visits each network transport of each device, until `visit` returns true. Opening an RDMA device is slow,
 * so with a `device` (mlx5_0 or mlx5_0:1) it leaves out the other ones. */
bool ucx_find_transport(const char *device, bool (*visit)(const struct transport *transport, void *context),
                        void *context);
int ucx_devices(struct provider_device *devices, size_t room);
/* What UCX calls the device, such as mlx5_0:1. */
int ucx_device_name(const struct provider_device *device, char name[UCT_DEVICE_NAME_MAX]);

/* config.c */
/* With a `tcp_port` other than 0, the context's worker listens there. */
int ucx_configure(const struct network *network, const struct provider_config *config, uint16_t tcp_port,
                  ucp_config_t *settings);
struct tuning {
    const char *name, *value;
};
/* Skips the settings that the user has made, and those that this version lacks for the port's device. */
int ucx_tune(const struct editor *editor, const struct tuning *tuning, size_t count);
/* Whether a UCX_* variable sets it. */
bool ucx_user_sets(const char *name);

/* hooks.c */
/* Around a call that opens memory domains, for a port with this config or, with NULL, for none. */
void ucx_refuse_hooks(const struct provider_config *config);
void ucx_allow_hooks(void);

/* pools.c */
typedef int port_starter(struct provider_port *port, const struct provider_config *config,
                         struct provider_traits *traits);
int ucx_tune_pools(const struct editor *editor);
/* Calls `start` if there is locked memory for it, and pins the pools. */
int ucx_start_within_limit(port_starter *start, struct provider_port *port,
                           const struct provider_config *config, struct provider_traits *traits);
int ucx_check_room_for_worker(void);
bool ucx_may_send_more(const struct provider_port *port);
/* Around a registration. */
void ucx_begin_pinning(void);
void ucx_end_pinning(void);

/* gpu.c */
struct gpu_routes ucx_gpu_routes(ucp_context_h context, const ucp_config_t *settings,
                                 const struct provider_device *device);

/* port.c */
/* Fails in a process that was forked while a port was open. */
int ucx_check_not_forked(void);
int ucx_open(const struct provider_config *config, struct provider_traits *traits,
             struct provider_port **opened);
void ucx_close(struct provider_port *port);
bool ucx_progress(struct provider_port *port);
int ucx_arm(struct provider_port *port);
/* Creates the context and the worker, and sets the traits that every network has. */
port_starter ucx_start_port;
int ucx_create_initiator(struct provider_port *port);
typedef ucs_status_t message_handler(void *port, const void *header, size_t header_length, void *data,
                                     size_t length, const ucp_am_recv_param_t *about);
int ucx_set_handler(struct provider_port *port, ucp_worker_h worker, unsigned id, message_handler *handle);
int ucx_get_address(ucp_worker_h worker, unsigned char bytes[PROVIDER_ADDRESS_MAX], size_t *length);
void ucx_report_ended(struct provider_port *port);

/* endpoint.c */
int ucx_connect(struct provider_port *port, const void *address, size_t length, void *owner,
                struct provider_endpoint **connected);
void ucx_disconnect(struct provider_endpoint *endpoint);
void *ucx_native_handle(struct provider_endpoint *endpoint);
int ucx_socket(struct provider_endpoint *endpoint);
int ucx_create_ep(struct remote *remote, ucp_worker_h worker, ucp_err_handler_cb_t failed, ucp_ep_h *ep);
/* Connects, unless it has already. */
int ucx_find_remote(struct provider_port *port, const void *address, size_t length, struct remote **found);
void ucx_free_if_unused(struct remote *remote);
void ucx_close_ep(ucp_ep_h *ep);
/* Leaves the rest to progress, so it may be called from within any call. */
void ucx_fail_remote(struct remote *remote, ucs_status_t status);
void ucx_fail_all(struct provider_port *port, ucs_status_t status);
/* Closes its eps, tells its endpoints, and frees it if it has none. */
void ucx_retire(struct remote *remote);

/* send.c */
/* Once in a process. */
int ucx_create_copied_datatype(void);
int ucx_send(struct provider_endpoint *endpoint, struct provider_op *op);
int ucx_send_with_tail(struct provider_endpoint *endpoint, struct provider_op *op, struct iovec tail);
/* Lets UCX choose the protocol, and queue the packet if it must. Counts the request in `awaited`. */
ucs_status_t ucx_post_packet(struct remote *remote, struct provider_op *op);
/* One of the things that the packet waits for has come. */
void ucx_advance_packet(struct op_state *state, int status);

/* memory.c */
int ucx_register(struct provider_port *port, void *address, size_t length, unsigned rights, xfer_memory kind,
                 struct provider_memory **registered);
void ucx_deregister(struct provider_port *port, struct provider_memory *memory);
int ucx_export_key(struct provider_port *port, struct provider_memory *memory, void *bytes);
int ucx_import_key(struct provider_endpoint *endpoint, const void *bytes, size_t length,
                   struct provider_key **imported);
void ucx_release_key(struct provider_endpoint *endpoint, struct provider_key *key);
int ucx_unpack_key(struct remote *remote, struct provider_key *key, ucp_rkey_h *rkey);
void ucx_forget_keys(struct remote *remote);

/* rma.c */
int ucx_rma(struct provider_endpoint *endpoint, struct provider_op *op);
void ucx_abort_rma(struct provider_endpoint *endpoint);
int ucx_create_rma_ep(struct remote *remote);
bool ucx_has_rma_in_flight(const struct remote *remote);
/* Has the next pass flush its writes, post what waits, or close a broken ep. */
void ucx_review_rma(struct remote *remote);
int ucx_progress_rma(struct provider_port *port);
/* Closes the RMA ep, and moves its operations to port->ended. */
void ucx_close_rma(struct remote *remote, int status);
void ucx_destroy_initiator(struct provider_port *port);
