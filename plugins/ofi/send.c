/* Sending packets. FI_TRANSMIT_COMPLETE confirms that one needs no further call. tcp and net pay for it with
 * a reply from the peer, so there it is asked for only when socket_room.h says so.
 *
 * Nor is it asked for within a stream of packets, which would then stop for each round trip. Such a packet is
 * unproven once libfabric has taken it. libfabric holds back less than SOCKET_ROOM, so taking that much more
 * proves that the packet is in the socket. At the end of the stream a probe does. */
#include "ofi.h"
#include <stdlib.h>
#include <string.h>

#define ORPHANS_MAX 16
#define BOUNCES_MAX 32
#define BOUNCE_PATIENCE (100 * MILLISECOND)

static int post_message(struct post *post, void *data, size_t length, uint64_t level)
{
    struct remote *remote = post->remote;
    void *descriptor = post->held ? post->held->descriptor : NULL;
    struct fi_msg message = {.msg_iov = &(struct iovec){data, length},
                             .desc = &descriptor,
                             .iov_count = 1,
                             .addr = remote->addresses[post->lane],
                             .context = post};
    return ofi_track(post, fi_sendmsg(remote->eps[post->lane], &message, FI_COMPLETION | level));
}

void ofi_probe(struct remote *remote)
{
    remote->probe = (struct post){
        .kind = POST_PROBE, .lane = remote->port->sender, .remote = remote, .confirms = remote->room.sent};
    int status = post_message(&remote->probe, remote->address, 0, FI_TRANSMIT_COMPLETE);
    remote->room.probing = status == -EINPROGRESS;
    if (status != -EINPROGRESS && status != -EAGAIN)
        ofi_mark_failed(remote, status);
}

static bool is_in_use(struct remote *remote)
{
    LIST_EACH (endpoint, &remote->endpoints, struct provider_endpoint, node)
        if (!endpoint->failure)
            return true;
    return false;
}

void ofi_review_unproven(struct provider_port *port)
{
    LIST_EACH (post, &port->unproven, struct post, node) {
        struct remote *remote = post->remote;
        bool proven =
            post->confirms + SOCKET_ROOM <= remote->taken || post->confirms <= remote->room.confirmed;
        if (proven || !is_in_use(remote)) {
            post->status = proven ? 0 : -ECANCELED;
            post->confirms = 0;
            list_remove(&post->node);
            list_append(&port->ended, &post->node);
        } else if (!remote->room.probing && !remote->in_lane[LANE_MAIN]) {
            ofi_probe(remote);
        }
    }
}

static int stream(struct provider_endpoint *endpoint, struct provider_op *op)
{
    struct remote *remote = endpoint->remote;
    struct provider_port *port = remote->port;
    if (op->previous_arrived)
        room_confirm(&remote->room, endpoint->mark);
    uint64_t sent = room_sent_after(&remote->room, op->length);
    bool fits = room_fits(&remote->room, op->length);
    int status;
    if (fits && op->length <= port->info->tx_attr->inject_size) {
        status = ofi_posted(
            remote, LANE_MAIN,
            fi_inject(port->lanes[LANE_MAIN].ep, op->data, op->length, remote->addresses[LANE_MAIN]));
    } else {
        bool in_stream = op->length >= LARGE_CHUNK || remote->posts > remote->room.probing;
        if (!fits && in_stream)
            post_of(op)->kind = POST_UNPROVEN_PACKET;
        post_of(op)->confirms = fits ? 0 : sent;
        status = post_message(post_of(op), op->data, op->length,
                              fits || in_stream ? FI_INJECT_COMPLETE : FI_TRANSMIT_COMPLETE);
    }
    if (status && status != -EINPROGRESS)
        return status;

    remote->room.sent = endpoint->mark = sent;
    if (fits && room_wants_probe(&remote->room, op->length))
        ofi_probe(remote);
    return status;
}

static bool take_idle_bounce(struct remote *remote)
{
    LIST_EACH (other, &remote->port->remotes, struct remote, node) {
        if (other->bounce && other->bounce->users == 1) {
            remote->bounce = other->bounce;
            other->bounce = NULL;
            return true;
        }
    }
    return false;
}

/* Peers that have stopped receiving keep their buffers, and must not hold up the rest for good. */
static bool has_waited_too_long(struct remote *remote)
{
    if (!remote->starved_since)
        remote->starved_since = clock_now();
    return clock_now() - remote->starved_since > BOUNCE_PATIENCE;
}

int ofi_reserve_bounce(struct remote *remote)
{
    struct provider_port *port = remote->port;
    if (remote->bounce || (port->bounce_count >= BOUNCES_MAX && take_idle_bounce(remote)))
        return 0;
    if (port->bounce_count >= BOUNCES_MAX && !has_waited_too_long(remote))
        return -EAGAIN;
    void *bytes = malloc(port->packet_max);
    int status = bytes ? ofi_register(port, bytes, port->packet_max, 0, XFER_MEMORY_HOST, &remote->bounce)
                       : ofi_fail(-FI_ENOMEM, "get a bounce buffer");
    if (status)
        free(bytes);
    port->bounce_count += !status;
    return status;
}

void ofi_free_remote(struct remote *remote)
{
    if (remote->bounce) {
        void *bytes = remote->bounce->range.iov_base;
        ofi_deregister(remote->port, remote->bounce);
        free(bytes);
        remote->port->bounce_count--;
    }
    free(remote);
}

/* A remote takes one buffer at most, so that one which stops receiving holds up no other. */
NOT_INLINED static int send_copy(struct remote *remote, struct provider_op *op)
{
    int status = ofi_reserve_bounce(remote);
    if (status == -EAGAIN || (!status && remote->bounce->users > 1))
        return ofi_posted(remote, post_of(op)->lane, -FI_EAGAIN);
    if (status)
        return status;
    remote->starved_since = 0;
    post_of(op)->held = remote->bounce;
    return post_message(post_of(op), memcpy(remote->bounce->range.iov_base, op->data, op->length), op->length,
                        FI_TRANSMIT_COMPLETE);
}

ON_HOT_PATH int ofi_send(struct provider_endpoint *endpoint, struct provider_op *op)
{
    struct remote *remote = endpoint->remote;
    struct provider_port *port = remote->port;
    if (endpoint->failure)
        return ofi_fail(endpoint->failure, "send");
    int status = ofi_prepare_post(remote, port->sender);
    if (status)
        return status;

    *post_of(op) =
        (struct post){.kind = POST_PACKET, .lane = port->sender, .remote = remote, .held = op->memory};
    if (port->streams)
        return stream(endpoint, op);
    if (!op->memory && port->info->domain_attr->mr_mode & FI_MR_LOCAL)
        return send_copy(remote, op);
    return post_message(post_of(op), op->data, op->length, FI_TRANSMIT_COMPLETE);
}

/* tcp, net and verbs fail the packets of a peer that is gone. RxM and efa may wait for it for ever. The main
 * lane cannot be closed, so it keeps its first few. After that, packets go from a lane that can be. */
void ofi_reclaim_orphans(struct provider_port *port)
{
    const struct lane *lane = &port->lanes[port->sender];
    if (port->streams || port->connected || !port->has_lanes || lane->orphans < ORPHANS_MAX)
        return;
    if (port->sender == LANE_MAIN)
        port->sender = LANE_SPARE;
    else if (lane->count == lane->orphans)
        ofi_close_lane(port, LANE_SPARE);
}
