/* libfabric endpoints, and what is in flight on each. */
#include "../common/guest.h"
#include "ofi.h"
#include <netinet/in.h>

/* FI_OPT_CUDA_API_PERMITTED and FI_OPT_SHARED_MEMORY_PERMITTED, which the headers of 1.17 lack. */
enum { CUDA_API_PERMITTED = FI_OPT_FI_HMEM_P2P + 2, SHARED_MEMORY_PERMITTED };

static int forbid(const struct lane *lane, int option)
{
    return fi_setopt(&lane->ep->fid, FI_OPT_ENDPOINT, option, &(bool){false}, sizeof(bool));
}

/* efa and cxi claim FI_HMEM even where they would use cudaMemcpy, which waits for the program's kernels.
 * Versions without the option do not. RxM refuses it for the sake of its sends, but leaves RMA to verbs. */
static bool forbid_cuda_copies(const struct provider_port *port, const struct lane *lane)
{
    int status =
        port->kind == FABRIC_EFA || port->kind == FABRIC_SLINGSHOT ? forbid(lane, CUDA_API_PERMITTED) : 0;
    return status == 0 || status == -FI_ENOPROTOOPT;
}

static int create_queue(struct provider_port *port, struct lane *lane)
{
    struct fi_cq_attr queue = {.size = CQ_SIZE, .format = FI_CQ_FORMAT_MSG};
    if (port->kind == FABRIC_TCP)
        queue.wait_obj = FI_WAIT_FD; /* only to find the sockets by */
    if (!port->streams)
        return fi_cq_open(port->domain, &queue, &lane->cq, NULL);
    int status = fi_domain(port->fabric, port->info, &lane->domain, NULL);
    return status ? status : fi_cq_open(lane->domain, &queue, &lane->cq, NULL);
}

static int create(struct provider_port *port, struct lane *lane)
{
    int status = lane == &port->lanes[LANE_MAIN] ? 0 : create_queue(port, lane);
    struct fid_domain *domain = lane->domain ? lane->domain : port->domain;
    if (!status)
        status = fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &lane->av, NULL);
    if (!status)
        status = fi_endpoint(domain, port->info, &lane->ep, NULL);
    if (status)
        return status;
    /* efa would use libfabric's shm, which leaves files behind. Older versions cannot be told not to. */
    if (port->kind == FABRIC_EFA)
        forbid(lane, SHARED_MEMORY_PERMITTED);
    if (port->gpu_kinds & 1U << XFER_MEMORY_CUDA && !forbid_cuda_copies(port, lane))
        port->gpu_kinds &= ~(1U << XFER_MEMORY_CUDA);
    status = fi_ep_bind(lane->ep, &lane->av->fid, 0);
    if (!status && port->errors)
        status = fi_ep_bind(lane->ep, &port->errors->fid, 0);
    if (!status)
        status = fi_ep_bind(lane->ep, lane->cq ? &lane->cq->fid : &port->cq->fid, FI_TRANSMIT | FI_RECV);
    return status ? status : fi_enable(lane->ep);
}

static void destroy(struct lane *lane)
{
    if (lane->ep)
        fi_close(&lane->ep->fid);
    if (lane->av)
        fi_close(&lane->av->fid);
    if (lane->cq)
        fi_close(&lane->cq->fid);
    if (lane->domain)
        fi_close(&lane->domain->fid);
    lane->domain = NULL;
    lane->cq = NULL;
    lane->ep = NULL;
    lane->av = NULL;
}

struct opening {
    struct provider_port *port;
    struct lane *lane;
};

/* Over TCP every endpoint listens, even one that only starts RMA. */
static int listen_on(void *argument, uint16_t tcp_port)
{
    const struct opening *opening = argument;
    struct sockaddr *source = opening->port->info->src_addr;
    if (tcp_port && source->sa_family == AF_INET6)
        ((struct sockaddr_in6 *)(void *)source)->sin6_port = htons(tcp_port);
    else if (tcp_port)
        ((struct sockaddr_in *)(void *)source)->sin_port = htons(tcp_port);
    sigset_t mask = guest_block_signals();
    int status = create(opening->port, opening->lane);
    guest_restore_signals(&mask);
    if (!status)
        return 0;
    destroy(opening->lane);
    return ofi_fail(status, "open an endpoint");
}

int ofi_open_lane(struct provider_port *port, enum lane_kind kind)
{
    return port_pick(&port->picker, listen_on, &(struct opening){port, &port->lanes[kind]});
}

int ofi_socket_set(const struct provider_port *port, enum lane_kind kind)
{
    struct fid_cq *cq = port->lanes[kind].cq;
    int fd = port->fd;
    bool has_one =
        port->kind == FABRIC_TCP && (kind == LANE_MAIN || (cq && !fi_control(&cq->fid, FI_GETWAIT, &fd)));
    return has_one ? fd : -1;
}

/* Before 1.18, closing a tcp endpoint in the middle of a read reports an error with no context, and RxM
 * crashes on it. A read that meets the end of its socket fails cleanly, and the socket leaves the set. */
static void shut_connections(struct provider_port *port, enum lane_kind kind)
{
    int set = ofi_socket_set(port, kind);
    for (int pass = 0; pass < CQ_SIZE && guest_shut_connections(set); pass++)
        fi_cq_read(kind == LANE_MAIN ? port->cq : port->lanes[kind].cq, NULL, 0);
}

void ofi_close_lane(struct provider_port *port, enum lane_kind kind)
{
    struct lane *lane = &port->lanes[kind];
    if (!lane->ep)
        return;
    if (port->shuts_first)
        shut_connections(port, kind);
    destroy(lane);
    LIST_EACH (post, &lane->posts, struct post, node)
        ofi_end(post, -ECANCELED);
    LIST_EACH (remote, &port->remotes, struct remote, node) {
        remote->addresses[kind] = FI_ADDR_NOTAVAIL;
        remote->eps[kind] = NULL;
        remote->reached[kind] = false;
        remote->rma_refusals = 0;
    }
}

int ofi_prepare_lane(struct remote *remote, enum lane_kind kind)
{
    if (remote->eps[kind])
        return 0;
    if (remote->port->connected)
        return ofi_dial(remote, kind);
    struct lane *lane = &remote->port->lanes[kind];
    int status = lane->ep ? 0 : ofi_open_lane(remote->port, kind);
    if (status)
        return status;
    status = fi_av_insert(lane->av, remote->address, 1, &remote->addresses[kind], 0, NULL);
    if (status == 1) {
        remote->eps[kind] = lane->ep;
        return 0;
    }
    remote->addresses[kind] = FI_ADDR_NOTAVAIL;
    return ofi_fail(status < 0 ? status : -FI_EINVAL, "use the peer's address");
}

int ofi_prepare_post(struct remote *remote, enum lane_kind kind)
{
    const struct provider_port *port = remote->port;
    if (port->connected &&
        port->lanes[kind].count >= CQ_SIZE / 3 / (kind >= LANE_RMA ? port->queue_pairs : 1))
        return ofi_posted(remote, kind, -FI_EAGAIN);
    return ofi_prepare_lane(remote, kind);
}

int ofi_posted(struct remote *remote, enum lane_kind kind, ssize_t status)
{
    if (status == -FI_EAGAIN) {
        remote->port->refused = remote->port->lanes_due = true;
        return -EAGAIN;
    }
    if (status)
        return ofi_fail(status, kind >= LANE_RMA ? "reach remote memory" : "send");
    if (!remote->reached[kind])
        remote->reached[kind] = remote->port->new_sockets = true;
    return 0;
}

int ofi_track(struct post *post, ssize_t status)
{
    struct remote *remote = post->remote;
    int error = ofi_posted(remote, post->lane, status);
    if (error)
        return error;
    struct lane *lane = &remote->port->lanes[post->lane];
    list_append(&lane->posts, &post->node);
    lane->count++;
    remote->in_lane[post->lane]++;
    remote->posts++;
    if (post->held)
        post->held->users++;
    return -EINPROGRESS;
}

void ofi_end(struct post *post, int status)
{
    struct remote *remote = post->remote;
    struct lane *lane = &remote->port->lanes[post->lane];
    post->status = status;
    if (status) /* an error stops a queue pair for good */
        ofi_break(remote, post->lane);
    lane->count--;
    lane->orphans -= list_empty(&remote->endpoints);
    remote->in_lane[post->lane]--;
    list_remove(&post->node);
    list_append(&remote->port->ended, &post->node);
}
