/* A port on an RDMA device: its settings and its table. */
#include "../common/locked.h"
#include "ucx.h"
#include <string.h>

#define RMA_MAX ((size_t)1 << 30)
/* For a connection's first native operation. UCX's own limit may be off: see aborts_on_silence. */
#define CONNECT_TIME (30000 * MILLISECOND)

struct rdma_port {
    struct provider_port base;
    struct list connecting; /* remotes whose rma_ep may not have connected yet */
};

struct rdma_remote {
    struct remote base;
    struct list connecting_node;
    uint64_t connect_by;
};

static struct list *connecting_of(struct provider_port *port)
{
    return &CONTAINER(port, struct rdma_port, base)->connecting;
}

static struct rdma_remote *rdma_remote_of(struct remote *remote)
{
    return CONTAINER(remote, struct rdma_remote, base);
}

/* The one byte of an AM_CLOSING. */
enum { FROM_WORKER, FROM_INITIATOR };

/* A peer's key must die with its region, and the pages must be unpinned then. xfer keeps its registrations
 * itself and passes one with every operation, so UCX's caches give it nothing. UCX does not know that, and
 * would copy data to save a registration unless it is told that one costs what a cache hit does. */
static const struct tuning uncached[] = {
    {"RCACHE_ENABLE", "n"},
    {"IB_REG_METHODS", "direct"}, /* in versions that have a second cache, below the first */
    {"IB_MEM_REG_OVERHEAD", "180ns"},
    {"IB_MEM_REG_GROWTH", "0ns"},
};

/* A NIC serves every read and write. UCX would emulate a read that is short enough for an inline response, if
 * the memory is a GPU's: with CUDA calls at both ends, which can hang or abort the target. */
static const struct tuning unemulated[] = {
    {"IB_TX_INLINE_RESP", "0"},
    {"PROTO_EMULATION_ENABLE", "n"},
};

static bool chooses_transports(const struct provider_config *config)
{
    for (const char *const *option = config->options; option && *option; option++)
        if (strcasestr(*option, "TLS"))
            return true;
    return ucx_user_sets("TLS");
}

/* UCX 1.13 aborts the process in two ways when datagrams go unanswered.
 *
 * Keepalives get a datagram lane of their own, and a connection request then waits there. It aborts if the ep
 * fails or is closed meanwhile. Without them, an ep to a peer that has died stays until something is sent on
 * it, or the port closes.
 *
 * With assertions on, as in Debian, it also aborts when it gives up its reply to a connection request whose
 * sender has gone. So it must never give up. Later versions need that timeout for their keepalives. */
static bool aborts_on_silence(void)
{
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    return major == 1 && minor < 14;
}

static int tune(const struct editor *editor, const struct provider_config *config)
{
    const struct tuning tuning[] = {
        /* By exclusion, so that the transports that reach GPU memory stay. */
        {"TLS", "^sm,self,tcp,cuda_ipc,rocm_ipc"},
        /* Older versions warn of each of those that the host lacks. */
        {"WARN_INVALID_CONFIG", chooses_transports(config) ? "y" : "n"},
        {"KEEPALIVE_INTERVAL", aborts_on_silence() ? "inf" : "20s"},
        {"UD_TIMEOUT", aborts_on_silence() ? "10000000m" : "30s"},
        {"IB_FORK_INIT", ucx_fork_is_safe() ? "no" : "try"},
        /* A port has one device, so these are its queue pairs to a peer. UCX makes as many as it takes to
         * fill the device: two from 400 Gb/s, and one for each port of a bond. */
        {"MAX_RMA_RAILS", "4"},
    };
    int status = ucx_tune(editor, tuning, sizeof tuning / sizeof *tuning);
    if (!status)
        status = ucx_tune(editor, uncached, sizeof uncached / sizeof *uncached);
    if (!status)
        status = ucx_tune(editor, unemulated, sizeof unemulated / sizeof *unemulated);
    return status ? status : ucx_tune_pools(editor);
}

static ucs_status_t packet_arrived(void *argument, const void *header, size_t header_length, void *data,
                                   size_t length, const ucp_am_recv_param_t *about)
{
    (void)header, (void)header_length;
    struct provider_port *port = argument;
    if (ucx_is_packet(port, length, about))
        port->received(port->owner, data, length);
    return UCS_OK;
}

/* The ep is one of ours, or else the one that UCX made here for the peer's initiator. */
static ucs_status_t peer_is_closing(void *argument, const void *header, size_t header_length, void *data,
                                    size_t length, const ucp_am_recv_param_t *about)
{
    (void)header, (void)header_length;
    struct provider_port *port = argument;
    if (port->closing || length != 1 || !(about->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP))
        return UCS_OK;
    ucp_ep_h ep = about->reply_ep;
    if (*(const char *)data == FROM_INITIATOR)
        ucx_close_ep(&ep);
    LIST_EACH (remote, &port->remotes, struct remote, node)
        if (remote->ep == ep)
            ucx_fail_remote(remote, UCS_ERR_CONNECTION_RESET);
    return UCS_OK;
}

static int start(struct provider_port *port, const struct provider_config *config,
                 struct provider_traits *traits)
{
    int status = ucx_start_port(port, config, traits);
    if (!status) /* it is sure to be used, and too slow to make on the data path */
        status = ucx_create_initiator(port);
    if (status)
        return status;
    traits->hardware_rma = traits->registers_concurrently = true;
    traits->packet_budget = locked_packet_budget();
    traits->gpu_direct = port->gpu_routes.cuda != GPU_UNREACHED || port->gpu_routes.rocm;
    traits->rma_max = RMA_MAX;
    status = ucx_set_handler(port, port->worker, AM_CLOSING, peer_is_closing);
    return status ? status : ucx_set_handler(port, port->worker, AM_PACKET, packet_arrived);
}

static int open_port(struct provider_port *port, const struct provider_config *config,
                     struct provider_traits *traits)
{
    list_init(connecting_of(port));
    return locked_limit() == SIZE_MAX ? start(port, config, traits)
                                      : ucx_start_within_limit(start, port, config, traits);
}

static void tell_of_closing(ucp_ep_h ep, int from)
{
    static const char bytes[] = {FROM_WORKER, FROM_INITIATOR};
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_REPLY};
    ucs_status_ptr_t request = ep ? ucp_am_send_nbx(ep, AM_CLOSING, NULL, 0, &bytes[from], 1, &param) : NULL;
    if (UCS_PTR_IS_PTR(request))
        ucp_request_free(request);
}

static void flush_briefly(struct provider_port *port, ucp_worker_h worker)
{
    ucs_status_ptr_t request = worker ? ucp_worker_flush_nbx(worker, &(ucp_request_param_t){0}) : NULL;
    if (!UCS_PTR_IS_PTR(request))
        return;
    uint64_t deadline = clock_now() + CLOSE_TIME;
    while (ucp_request_check_status(request) == UCS_INPROGRESS && clock_now() < deadline) {
        ucp_worker_progress(port->worker);
        if (port->initiator)
            ucp_worker_progress(port->initiator);
    }
    ucp_request_free(request);
}

/* An idle queue pair does not notice that its peer has gone, so peers are told to free theirs. Small packets
 * end once the NIC has them, so it gets a moment to deliver the last. */
static void begin_close(struct provider_port *port)
{
    LIST_EACH (remote, &port->remotes, struct remote, node) {
        tell_of_closing(remote->rma_ep, FROM_INITIATOR);
        tell_of_closing(remote->ep, FROM_WORKER);
    }
    flush_briefly(port, port->worker);
    flush_briefly(port, port->initiator);
}

static int send_packet(struct provider_endpoint *endpoint, struct provider_op *op, struct iovec no_tail)
{
    (void)no_tail;
    if (!ucx_may_send_more(endpoint->remote->port))
        return -EAGAIN;
    ucs_status_t status = ucx_post_packet(endpoint->remote, op);
    return status == UCS_OK ? ucx_packet_accepted(op) : ucx_fail(status, "send");
}

/* The initiator is destroyed if it does not give its requests back in time. */
static int connect_rma(struct remote *remote)
{
    struct provider_port *port = remote->port;
    int status = port->initiator ? 0 : ucx_check_room_for_worker();
    if (!status && !port->initiator)
        status = ucx_create_initiator(port);
    if (status || (status = ucx_create_rma_ep(remote)))
        return status;
    rdma_remote_of(remote)->connect_by = clock_now() + CONNECT_TIME;
    list_append(connecting_of(port), &rdma_remote_of(remote)->connecting_node);
    return 0;
}

static void init_remote(struct remote *remote)
{
    list_init(&rdma_remote_of(remote)->connecting_node);
}

static void rma_closed(struct remote *remote, int status)
{
    (void)status;
    list_remove(&rdma_remote_of(remote)->connecting_node);
}

static void watch_connecting(struct provider_port *port)
{
    LIST_EACH (remote, connecting_of(port), struct rdma_remote, connecting_node) {
        if (!remote->base.rma_connected && clock_now() < remote->connect_by)
            continue;
        list_remove(&remote->connecting_node);
        if (!remote->base.rma_connected) {
            remote->base.rma_broken = true;
            ucx_review_rma(&remote->base);
        }
    }
}

/* No event marks that limit. */
static int arm(struct provider_port *port)
{
    return list_empty(connecting_of(port)) ? 0 : -EBUSY;
}

const struct network ucx_rdma = {
    .port_size = sizeof(struct rdma_port),
    .remote_size = sizeof(struct rdma_remote),
    .pins_memory = true,
    .tune = tune,
    .open = open_port,
    .begin_close = begin_close,
    .send = send_packet,
    .connect_rma = connect_rma,
    .arm = arm,
    .init_remote = init_remote,
    .rma_closed = rma_closed,
    .progress_rma = watch_connecting,
};
