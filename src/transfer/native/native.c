/* A provider's own reads and writes, on registered memory. */
#include "transfer/transfer.h"
#include <stdlib.h>
#include <sys/param.h>

#define OPS_IN_A_STEP 64

struct native_op {
    struct provider_op op;
    struct list node; /* in its peer's, or the agent's spares */
    xfer_request *request;
    xfer_region *region;
    struct net_link *link;
    struct cursor start;
};

static void recycle(xfer_agent *agent, struct native_op *op)
{
    list_remove(&op->node);
    list_prepend(&agent->spare_native_ops, &op->node);
}

void native_free_spares(xfer_agent *agent)
{
    LIST_EACH (op, &agent->spare_native_ops, struct native_op, node)
        free(op);
}

static void op_ended(struct provider_op *ended, int status)
{
    struct native_op *op = CONTAINER(ended, struct native_op, op);
    xfer_request *request = op->request;
    xfer_peer *peer = request->result.peer;
    op->link->native_ops--;
    op->link->native_bytes -= ended->length;
    if (!status && net_is_striped(peer->net)) {
        net_link_moved(op->link, ended->length);
    } else if (status && (!peer->fences || peer->started_since_fence)) {
        peer->fences++;
        peer->started_since_fence = false;
        outbox_note(peer, (struct frame_head){.type = FRAME_FENCE}, 0, 0);
    }
    if (!--op->region->native_ops && op->region->grant != GRANT_HELD)
        grant_review(op->region);
    region_put(op->region);
    recycle(peer->agent, op); /* which leaves `start` as it is */
    if (!list_linked(&peer->pump.node))
        outbox_resume(peer);
    if (!request_loan_returned(request))
        return;
    if (status)
        transfer_fall_back(request, op->start);
    if (!request->loans)
        transfer_review(request);
}

void on_fenced(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_note *note = frame;
    (void)length;
    peer->fences -= MIN(note->value, peer->fences);
    outbox_resume(peer);
}

static xfer_region *local_region_of(const xfer_request *request, const struct piece *piece)
{
    const struct transfer *transfer = &request->transfer;
    return transfer->regions[transfer->local_places ? transfer->local_places[piece->entry] : 0];
}

/* NULL if the next part has to wait. */
static struct net_link *choose_link(xfer_peer *peer, xfer_request *request)
{
    const struct piece *piece = request->cursor.piece;
    struct net *net = peer->net;
    struct net_link *link = net->links;
    if (net_is_striped(net))
        link = net_choose_link(
            net, net->nearest ? links_near_region(peer, local_region_of(request, piece), piece) : EVERY_LINK,
            MIN(piece->length - request->cursor.offset, NATIVE_OP_MAX));
    return link && link->usable && link->native_ops < NATIVE_WINDOW_OPS &&
                   link->native_bytes < NATIVE_WINDOW_BYTES
               ? link
               : NULL;
}

/* Starts the next part of the request. Returns 0, -EAGAIN, or why it has to be served. */
static int start_op(xfer_request *request, struct net_link *link, xfer_region *region, uint64_t offset)
{
    xfer_peer *peer = request->result.peer;
    struct list *spares = &peer->agent->spare_native_ops;
    struct cursor next = request->cursor;
    offset += next.offset;
    struct piece part = cursor_take(&next, MIN(NATIVE_OP_MAX, link->port->traits.rma_max));
    if (!part.length) {
        request->cursor = next;
        return 0;
    }
    struct provider_key *key = grant_key(region, (size_t)(link - link->net->links));
    struct provider_memory *memory =
        key ? region_memory_for(local_region_of(request, &part), link->port) : NULL;
    if (!memory)
        return -ENOKEY;
    struct native_op *op = list_empty(spares) ? malloc(sizeof *op) : LIST_POP(spares, struct native_op, node);
    if (!op)
        return -ENOMEM;
    op->op.data = part.local;
    op->op.length = part.length;
    op->op.memory = memory;
    op->op.key = key;
    op->op.remote_address = region->address + offset;
    op->op.write = request->transfer.write;
    op->op.ended = op_ended;
    op->request = request;
    op->region = region;
    op->link = link;
    op->start = request->cursor;
    list_append(&peer->native_ops, &op->node);

    int status = link->port->provider->rma(link->endpoint, &op->op);
    if (status == -EINPROGRESS) {
        if (net_is_striped(link->net))
            net_link_expect(link);
        link->native_ops++;
        link->native_bytes += part.length;
        region->native_ops++;
        region->uses++;
        request->loans++;
        peer->started_since_fence = true;
        status = 0;
    } else {
        recycle(peer->agent, op);
    }
    if (!status)
        request->cursor = next;
    return status;
}

static void retry(struct timer *timer)
{
    outbox_resume(CONTAINER(timer, xfer_peer, native_retry));
}

/* Waits longer each time, since a provider says "later" for as long as its peer is stopped. */
static enum pumped retry_later(xfer_peer *peer)
{
    peer->native_patience = MIN(2 * peer->native_patience + 20 * MICROSECOND, 10 * MILLISECOND);
    timer_set(&peer->agent->loop.timers, &peer->native_retry, clock_now() + peer->native_patience, retry);
    return PUMPED_NONE;
}

enum pumped native_pump(xfer_peer *peer, xfer_request *request)
{
    if (peer->agent->native_drains)
        return retry_later(peer);
    if (peer->fences && request->transfer.write)
        return PUMPED_NONE;
    peer->agent->loop.stirred = true;
    for (int ops = 0; ops < OPS_IN_A_STEP && !cursor_at_end(&request->cursor); ops++) {
        xfer_region *region;
        uint64_t offset;
        enum reach reach = grant_reach(request, request->cursor.piece, &region, &offset);
        struct net_link *link = choose_link(peer, request);
        if (reach == REACH_LATER || (reach == REACH_YES && !link))
            return PUMPED_NONE;
        int status = reach == REACH_YES ? start_op(request, link, region, offset) : -ENOKEY;
        if (status == -EAGAIN) {
            net_link_refused(link);
            return retry_later(peer);
        }
        if (status) {
            transfer_fall_back(request, request->cursor);
            break;
        }
        peer->native_patience = 0;
    }
    return transfer_stepped(request);
}

void native_abort(xfer_peer *peer, size_t only)
{
    for (size_t i = 0; peer->net && i < peer->net->link_count; i++) {
        const struct net_link *link = &peer->net->links[i];
        if (link->native_ops && (only == i || only == SIZE_MAX))
            link->port->provider->abort_rma(link->endpoint);
    }
}

static void stop_draining(struct timer *timer)
{
    native_abort(CONTAINER(timer, xfer_request, timer)->result.peer, SIZE_MAX);
}

/* Aborting may hit other peers' operations too, so first let all that can end do so. */
void native_abandon(xfer_request *request)
{
    request->transfer.draining = true;
    request->agent->native_drains++;
    timer_set(&request->agent->loop.timers, &request->timer, clock_now() + NATIVE_DRAIN_TIME, stop_draining);
}
