#include "transfer/packed/packed.h"
#include "transfer/affinity.h"
#include "transfer/packed/fetch.h"
#include "transfer/packed/landing.h"

#define GPUDIRECT_RESTARTS 3
#define STORES_HEAT_TIME MILLISECOND
/* Frames that follow each other within this are one flow, whose rate says something about the stores. */
#define FLOW_GAP (100 * MICROSECOND)

enum { STREAMING_STORES, ORDINARY_STORES };

void *packed_reserve(xfer_peer *peer, const struct cursor *cursor, size_t *length)
{
    struct net *net = as_net(peer->transport);
    if (net && net->nearest && !cursor_at_end(cursor))
        net_prefer_links(net, links_near_piece(net, cursor->piece, cursor->offset));
    return peer_reserve(peer, *length < KIB ? *length : KIB, length);
}

/* Ordinary stores into the ring are up to a fifth faster between cores that share a cache, and less than half
 * as fast between chiplets. The time from one frame to the next includes any wait for the reader. */
static bool ordinary_stores_win(struct stores *stores, size_t length)
{
    uint64_t now = clock_now(), time = now - stores->began;
    if (time < FLOW_GAP)
        race_add(&stores->race, stores->length, time, STORES_HEAT_TIME);
    stores->began = now;
    stores->length = length;
    return time < FLOW_GAP && stores->race.runner == ORDINARY_STORES;
}

void packed_fill(xfer_peer *peer, struct cursor *from, void *to, size_t length)
{
    struct net *net = as_net(peer->transport);
    if (net && cursor_has_run(from, length) && net_takes_tail(net, to, length))
        net_end_frame_with(net, (struct iovec){cursor_take(from, length).local, length});
    else if (peer_streams(peer, length))
        cursor_gather_many(from, to, length, !ordinary_stores_win(&peer->transfers.packed.stores, length));
    else
        cursor_gather(from, to, length, false);
}

bool packed_could_skip_copy(const xfer_peer *peer, uint64_t length)
{
    const struct net *net = as_net(peer->transport);
    return net && length >= peer->transport->chunk && net_tail_max(net);
}

bool packed_open_staging(xfer_peer *peer, xfer_request *request)
{
    if (request->gpu.staging)
        return true;
    struct gpu_lane *lane = gpu_lane_of(peer, cursor_device(request->cursor));
    int status = lane ? request_open_staging(request, &lane->window) : -ENOMEM;
    request->gpu.resume = transfer_resume;
    if (status)
        request_fail(request, status);
    return !status;
}

static const char *why_staged(const xfer_peer *peer, const xfer_request *request)
{
    const struct net *net = as_net(peer->transport);
    if (peer->agent->settings.rma == RMA_SERVED)
        return "XFER_RMA=served leaves no other way";
    if (!net)
        return "one buffer is host memory, or the GPUs cannot map each other's";
    if (request->transfer.rendezvous.id && !request->transfer.rendezvous.address)
        return "the message has several parts, is short, or lies where the sender's NIC cannot reach it";
    return net->links->port->traits.gpu_direct ? "a NIC of one side could not register or reach the memory"
                                               : "the link's device cannot reach GPU memory";
}

/* Elsewhere this method repeats what a NIC failed to move, and finds out why it failed. Here it may not. So
 * the NIC gets further tries, and the fence before each shows a dead peer or a closed region for what it is.
 */
static enum step avoid_staging(xfer_peer *peer, xfer_request *request)
{
    const struct transfer *transfer = &request->transfer;
    const struct piece *piece = request->cursor.piece;
    bool is_put_or_get = !transfer->rendezvous.id && !cursor_at_end(&request->cursor);
    if (is_put_or_get && transfer->regions[piece->region]->grant.stale)
        transfer_refused(request, piece, -ESTALE);
    else if (is_put_or_get && peer->transfers.native && transfer->restarts < GPUDIRECT_RESTARTS)
        return transfer_restart(request);
    else
        request_refuse_staging(request, why_staged(peer, request));
    return STEP_DONE;
}

static enum step step(xfer_peer *peer, xfer_request *request)
{
    if (forbids_staging(peer->agent) && transfer_touches_gpu(request))
        return avoid_staging(peer, request);
    return request->transfer.write ? packed_write_step(peer, request) : packed_read_step(peer, request);
}

static void abandon(xfer_request *request)
{
    if (request->transfer.write && request->transfer.responses)
        fence_send(request->result.peer, FENCE_PACKED);
}

static void close_peer(xfer_peer *peer)
{
    fetches_drop(peer);
    landings_recall(peer);
}

const struct method packed_method = {.reads_without_copying = true,
                                     .close = close_peer,
                                     .quiet = packed_drop_reads,
                                     .step = step,
                                     .abandon = abandon};
