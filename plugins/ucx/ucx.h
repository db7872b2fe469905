/* The UCX provider: packets are eager active messages, and native RMA is put, get and flush. */
#pragma once
#include "../common/socket_room.h"
#include "base/list.h"
#include "module/provider.h"
#include <errno.h>
#include <ucp/api/ucp.h>
#include <uct/api/uct.h>

enum { AM_PACKET, AM_GREETING };

#define TCP_RMA_MAX ((size_t)256 * 1024) /* within one segment; rma.c says why */

enum gpu_route { GPU_UNREACHED, GPU_BY_PEER_MEMORY, GPU_BY_DMABUF };

struct provider_port {
    ucp_context_h context;
    ucp_worker_h worker; /* carries packets, and is the target of native RMA */
    /* Starts native RMA; made on first use. UCX pairs the nth ep from one worker to another with the nth ep
     * back, so on a single worker, closing an RMA ep could break a peer's packet ep. */
    ucp_worker_h initiator;
    int epoll_fd; /* of both workers */
    enum gpu_route gpu_route;
    bool tcp;
    bool closing;
    bool receiving;       /* within the handler of a packet */
    bool initiator_due;   /* it may have events, though nothing is in flight */
    bool initiator_stale; /* it holds the socket of an ep that was closed by force */
    bool sends_due;       /* `sending` has grown since the last pass */
    bool new_sockets;
    unsigned passes, unmarked_passes, busy_arms;
    size_t packets, native_ops; /* in flight */
    struct list remotes;
    struct list sending;  /* remotes with something to send */
    struct list greeting; /* remotes that have yet to answer one */
    struct list heard;    /* greetings that arrived in this pass */
    uint64_t greetings;
    struct list failed;    /* remotes whose endpoints have yet to be told */
    struct list attention; /* remotes with writes to flush, or a broken RMA ep */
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

    /* Over TCP only. */
    struct list sending_node, greeting_node;
    struct list waiting, unproven; /* packets */
    struct socket_room room;
    uint64_t probe, probed;                /* its number, and room.sent when it left */
    uint64_t greeting_sent, greeting_owed; /* their numbers, or 0 */

    ucp_ep_h rma_ep;
    bool had_rma_ep; /* on the present initiator */
    struct list attention_node;
    struct list keys;                      /* unpacked for rma_ep */
    struct list unflushed, flushing, rest; /* native operations in flight */
    struct list queued;                    /* and those that wait their turn */
    bool flush_posted, rma_broken;
    ucs_status_t flush_status;
    int cut_status; /* while rma_ep is being closed, what its unfinished operations end with */

    size_t address_length;
    unsigned char address[];
};

struct provider_endpoint {
    struct remote *remote;
    struct list node;
    void *owner;
    uint64_t mark; /* remote->room.sent, when its last packet was accepted */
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
    unsigned awaited;             /* its own completion, and a write's flush or a packet's proof */
    int status;
};
_Static_assert(sizeof(struct op_state) <= sizeof((struct provider_op *)0)->scratch, "scratch is too small");

static inline struct op_state *state_of(struct provider_op *op)
{
    return (struct op_state *)(void *)op->scratch;
}

extern const struct module_services *ucx_services;

/* module.c */
int ucx_errno(ucs_status_t status);
int ucx_fail(ucs_status_t status, const char *action);

/* device.c */
struct transport {
    uct_component_h component;
    const char *component_name;
    uct_md_h domain;
    const uct_tl_resource_desc_t *resource;
};
/* Visits each network transport of each device, until `visit` returns true. */
bool ucx_find_transport(bool (*visit)(const struct transport *transport, void *context), void *context);
int ucx_devices(struct provider_device *devices, size_t room);
/* What UCX calls the device, such as mlx5_0:1. */
int ucx_device_name(const struct provider_device *device, char name[UCT_DEVICE_NAME_MAX]);

/* config.c */
int ucx_configure(const struct provider_config *config, ucp_config_t *settings);

/* gpu.c */
enum gpu_route ucx_gpu_route(ucp_context_h context, const ucp_config_t *settings,
                             const struct provider_device *device);

/* port.c */
/* Fails in a process that was forked while a port was open. */
int ucx_check_not_forked(void);
int ucx_open(const struct provider_config *config, struct provider_traits *traits,
             struct provider_port **opened);
void ucx_close(struct provider_port *port);
bool ucx_progress(struct provider_port *port);
int ucx_arm(struct provider_port *port);
int ucx_create_initiator(struct provider_port *port);
int ucx_get_address(ucp_worker_h worker, unsigned char bytes[PROVIDER_ADDRESS_MAX], size_t *length);
void ucx_report_ended(struct provider_port *port);

/* endpoint.c */
int ucx_connect(struct provider_port *port, const void *address, size_t length, void *owner,
                struct provider_endpoint **connected);
void ucx_disconnect(struct provider_endpoint *endpoint);
void *ucx_native_handle(struct provider_endpoint *endpoint);
int ucx_create_ep(struct remote *remote, ucp_worker_h worker, ucp_err_handler_cb_t failed, ucp_ep_h *ep);
/* Connects, unless it has already. */
int ucx_find_remote(struct provider_port *port, const void *address, size_t length, struct remote **found);
void ucx_free_if_unused(struct remote *remote);
void ucx_close_ep(ucp_ep_h *ep);
/* Closes its eps, tells its endpoints, and frees it if it has none. */
void ucx_fail_all(struct provider_port *port, ucs_status_t status);
void ucx_retire(struct remote *remote);

/* send.c */
int ucx_send(struct provider_endpoint *endpoint, struct provider_op *op);
int ucx_send_with_tail(struct provider_endpoint *endpoint, struct provider_op *op, struct iovec tail);
void ucx_want_to_send(struct remote *remote);
void ucx_progress_sends(struct provider_port *port);
void ucx_fail_packets(struct remote *remote);
/* Gives UCS_ERR_NO_RESOURCE rather than queue the message. */
ucs_status_t ucx_send_now(ucp_ep_h ep, unsigned id, const void *data, size_t length);

/* greeting.c */
void ucx_greet(struct remote *remote);
void ucx_probe(struct remote *remote);
void ucx_connect_back(struct provider_port *port);
/* False if an answer is still owed. */
bool ucx_answer_greeting(struct remote *remote);
typedef ucs_status_t message_handler(void *port, const void *header, size_t header_length, void *data,
                                     size_t length, const ucp_am_recv_param_t *about);
message_handler ucx_greeted, ucx_greeting_answered;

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
void ucx_attend_to(struct remote *remote);
int ucx_progress_rma(struct provider_port *port);
/* Closes the RMA ep, and moves its operations to port->ended. */
void ucx_cut_rma(struct remote *remote, int status);
void ucx_destroy_initiator(struct provider_port *port);
