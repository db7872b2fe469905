/* Completions and sleep. */
#include "../common/guest.h"
#include "ofi.h"
#include <stdlib.h>

#define BATCH 32
#define IDLE_PASSES 1024

static void completed(struct provider_port *port, struct post *post, size_t length, int status)
{
    if (!post) /* an injected packet that failed, or a peer's refused access */
        return;
    if (post->kind == POST_RECEIVE) {
        ofi_arrived(port, post, status ? 0 : length);
        return;
    }
    ofi_end(post, status);
    if (post->kind == POST_UNPROVEN_PACKET && !status) {
        post->remote->taken = post->confirms;
        list_remove(&post->node);
        list_append(&port->unproven, &post->node);
    }
}

static int collect_error(struct provider_port *port, struct fid_cq *cq)
{
    /* Later versions append to this struct, and not all of their providers check the API version. */
    union {
        struct fi_cq_err_entry entry;
        char room[256];
    } error = {.room = {0}};
    if (fi_cq_readerr(cq, &error.entry, 0) != 1)
        return 0;
    ofi_services->log(port->log, XFER_LOG_DEBUG, "libfabric: an operation failed: %s (provider code %d)",
                      fi_strerror(error.entry.err), error.entry.prov_errno);
    int status = ofi_errno(error.entry.err < 0 ? error.entry.err : -error.entry.err);
    completed(port, error.entry.op_context, 0, status ? status : -EIO);
    return 1;
}

int ofi_collect(struct provider_port *port, const struct lane *lane)
{
    struct fid_cq *cq = lane->cq ? lane->cq : port->cq;
    struct fi_cq_msg_entry entries[BATCH];
    ssize_t count = fi_cq_read(cq, entries, BATCH);
    if (count == -FI_EAVAIL)
        return collect_error(port, cq);
    for (ssize_t i = 0; i < count; i++)
        completed(port, entries[i].op_context, entries[i].len, 0);
    return count > 0 ? (int)count : 0;
}

void ofi_report_ended(struct provider_port *port)
{
    while (!list_empty(&port->ended)) {
        struct post *post = LIST_POP(&port->ended, struct post, node);
        struct remote *remote = post->remote;
        if (!post->status)
            room_confirm(&remote->room, post->confirms);
        /* libfabric would reconnect silently, but earlier packets may have gone with the connection. */
        if (post->status && post->status != -ECANCELED && post->kind != POST_RMA)
            ofi_mark_failed(remote, post->status);
        if (post->held)
            ofi_deregister(port, post->held);

        if (post->kind == POST_PROBE) {
            remote->room.probing = false;
        } else {
            struct provider_op *op = CONTAINER(post, struct provider_op, scratch);
            op->ended(op, post->status);
        }
        remote->posts--;
        ofi_free_if_unused(remote);
    }
}

/* These belong to no operation of ours and name no peer. The core notices whatever was lost with them. */
static void log_stray_errors(struct provider_port *port)
{
    for (int i = 0; i < BATCH; i++) {
        struct fi_eq_err_entry error = {0};
        if (fi_eq_readerr(port->errors, &error, 0) <= 0)
            return;
        ofi_services->log(port->log, XFER_LOG_WARN, "libfabric reports: %s (provider code %d)",
                          fi_strerror(abs(error.err)), error.prov_errno);
    }
}

static bool needs_polling(const struct lane *lane)
{
    return lane->cq && lane->count > lane->orphans;
}

static int collect_all(struct provider_port *port)
{
    int events = ofi_collect(port, &port->lanes[LANE_MAIN]);
    for (const struct lane *lane = &port->lanes[LANE_MAIN + 1]; lane <= &port->lanes[LANE_RMA]; lane++)
        if (needs_polling(lane) || (lane->cq && port->lanes_due))
            events += ofi_collect(port, lane);
    port->lanes_due = false;
    return events;
}

static void close_sockets_on_exec(struct provider_port *port)
{
    guest_close_on_exec(port->fd);
    guest_close_on_exec(ofi_socket_set(port, LANE_RMA));
    guest_close_on_exec(ofi_socket_set(port, LANE_SPARE));
    port->new_sockets = false;
}

ON_HOT_PATH bool ofi_progress(struct provider_port *port)
{
    if (port->streams && port->receiver.posted - port->receiver.taken < port->receiver.depth)
        ofi_replace_receives(port);
    int events = collect_all(port);
    if (!list_empty(&port->unproven))
        ofi_review_unproven(port);
    if (port->connected)
        events += ofi_progress_connections(port);
    if (port->new_sockets && ++port->unmarked_passes % GUEST_PASSES_PER_MARKING == 0)
        close_sockets_on_exec(port);
    if (port->lanes[port->sender].orphans)
        ofi_reclaim_orphans(port);
    if (!events && list_empty(&port->arrived) && list_empty(&port->ended) && list_empty(&port->failed)) {
        if (++port->idle_passes % IDLE_PASSES == 0) {
            ofi_post_for_every_peer(port);
            port->lanes_due = true;
            if (port->errors)
                log_stray_errors(port);
        }
        return false;
    }
    port->idle_passes = 0;
    ofi_report_ended(port); /* first, so that a reply finds the sender's buffers free */
    ofi_deliver(port);
    if (!list_empty(&port->failed))
        ofi_report_failed(port);
    return true;
}

int ofi_arm(struct provider_port *port)
{
    ofi_review_unproven(port);
    if (!list_empty(&port->arrived) || !list_empty(&port->ended) || !list_empty(&port->failed))
        return -EAGAIN;
    /* No event says that a refused post would now be taken. */
    bool must_poll = ofi_post_for_every_peer(port) == -EAGAIN || port->refused || port->fd < 0 ||
                     needs_polling(&port->lanes[LANE_RMA]) || needs_polling(&port->lanes[LANE_SPARE]);
    port->refused = false;
    port->lanes_due = true;
    if (port->connected)
        ofi_arm_connections(port);
    if (must_poll)
        return -EBUSY;
    if (port->new_sockets)
        close_sockets_on_exec(port);

    if (port->wait_set) {
        int status = fi_wait(port->wait_set, 0);
        return status == -FI_ETIMEDOUT ? 0 : status == 0 ? -EAGAIN : -EBUSY;
    }
    struct fid *queues[] = {&port->cq->fid, port->connected ? &port->listener.eq->fid : NULL};
    int status = fi_trywait(port->fabric, queues, 1 + port->connected);
    return status == 0 ? 0 : status == -FI_EAGAIN ? -EAGAIN : -EBUSY;
}
