/* Choosing a transfer's way, and seeing it through. */
#include "transfer/transfer.h"
#include <stdlib.h>
#include <string.h>

/* More than this is left to the next pass, so that a post returns soon. */
#define COPIED_IN_POST (64 * KIB)

void transfer_init(xfer_request *request, bool write, void (*moved)(xfer_request *))
{
    struct transfer *transfer = &request->transfer;
    /* Compilers clear a struct of this size with an instruction that is slower to start than these stores. */
    transfer->way = WAY_SERVED;
    transfer->write = write;
    transfer->streaming = transfer->issued = transfer->signalled = transfer->draining = false;
    transfer->asks = transfer->left = 0;
    transfer->redo.piece = transfer->looked_up = transfer->failed = NULL;
    transfer->offer = transfer->offer_address = transfer->retractions = 0;
    transfer->offer_on_gpu = false;
    transfer->regions = transfer->two_regions;
    transfer->region_room = 2;
    transfer->region_count = transfer->local_regions = 0;
    transfer->local_places = NULL;
    transfer->moved = moved;
    request->agent->posts++;
}

int transfer_add_region(xfer_request *request, xfer_region *region)
{
    struct transfer *transfer = &request->transfer;
    if (region->stamp == request->agent->posts)
        return 0;
    if (transfer->region_count == transfer->region_room) {
        xfer_region **regions = reallocarray(NULL, 4 * transfer->region_room, sizeof(xfer_region *));
        if (!regions)
            return fail_memory();
        memcpy(regions, transfer->regions, transfer->region_count * sizeof(xfer_region *));
        if (transfer->regions != transfer->two_regions)
            free(transfer->regions);
        transfer->regions = regions;
        transfer->region_room *= 4;
    }
    region->uses++;
    transfer->local_regions += !region->peer;
    region->stamp = request->agent->posts;
    region->place = (uint32_t)transfer->region_count;
    transfer->regions[transfer->region_count++] = region;
    return 0;
}

void transfer_finish(xfer_request *request)
{
    struct transfer *transfer = &request->transfer;
    if (request->flags & ON_GPU)
        gpus_settle(&request->agent->gpus);
    for (size_t i = 0; i < transfer->region_count; i++)
        region_put(transfer->regions[i]);
    if (transfer->regions != transfer->two_regions)
        free(transfer->regions);
    if (transfer->local_places)
        free(transfer->local_places);
    if (transfer->draining)
        request->agent->native_drains--;
    transfer->moved = NULL;
}

void transfer_abandon(xfer_request *request)
{
    const struct transfer *transfer = &request->transfer;
    if (transfer->way == WAY_NATIVE && request->loans)
        native_abandon(request);
    /* Its frames are still on their way, and would land on a later write that overtook them. */
    if (transfer->way == WAY_SERVED && transfer->write && transfer->asks) {
        request->result.peer->fences++;
        outbox_note(request->result.peer, (struct frame_head){.type = FRAME_FENCE}, 0, 1);
    }
}

static bool is_mappable(const struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->region_count; i++)
        if (transfer->regions[i]->peer && !transfer->regions[i]->allocated)
            return false;
    return !transfer->offer;
}

static bool touches_gpu(const xfer_request *request)
{
    const struct transfer *transfer = &request->transfer;
    for (size_t i = 0; i < transfer->region_count; i++)
        if (transfer->regions[i]->memory != XFER_MEMORY_HOST)
            return true;
    return request->flags & ON_GPU || transfer->offer_on_gpu;
}

static enum way way_on_one_host(const xfer_request *request, enum rma_mode mode, uint64_t piece_length)
{
    const struct transfer *transfer = &request->transfer;
    if (touches_gpu(request))
        return WAY_SERVED;
    if (is_mappable(transfer))
        return WAY_DIRECT;
    if (request->result.peer->shm->cma_denied || (transfer->offer && !transfer->offer_address))
        return WAY_SERVED;
    bool pays = piece_length >= CMA_PIECE_MIN || request->piece_count <= CMA_FEW_PIECES;
    uint64_t ring_from = request->flags & XFER_UNCANCELLABLE ? HELPED_CMA_MAX : STREAMED_TRANSFER;
    if (request->result.length >= ring_from && shm_peer_is_polling(request->result.peer->shm))
        pays = false;
    return mode == RMA_NATIVE || pays ? WAY_DIRECT : WAY_SERVED;
}

static enum way way_over_network(const xfer_request *request, enum rma_mode mode, uint64_t piece_length)
{
    const struct net *net = request->result.peer->net;
    const struct provider_traits *traits = &net->links[0].port->traits;
    /* A socket may deliver a write long after its link was given up, and after what replaced it. */
    bool could_land_late = request->transfer.write && net_is_striped(net) && !traits->hardware_rma;
    if (request->transfer.offer || !traits->rma_max || could_land_late ||
        (request->flags & ON_GPU && !traits->gpu_direct))
        return WAY_SERVED;
    bool pays = traits->hardware_rma && (piece_length >= NATIVE_PIECE_MIN || request->piece_count == 1);
    return mode == RMA_NATIVE || pays ? WAY_NATIVE : WAY_SERVED;
}

static void take_way(xfer_request *request, enum way way)
{
    request->transfer.way = way;
    request->transfer.issued = false;
    request->result.method = way == WAY_NATIVE           ? "native"
                             : way == WAY_IPC            ? "ipc"
                             : way == WAY_DIRECT         ? "cma"
                             : request->result.peer->shm ? "ring"
                                                         : "served";
}

static enum pumped pump(xfer_peer *peer, struct outgoing *outgoing)
{
    xfer_request *request = request_of(outgoing);
    if (request->transfer.way == WAY_DIRECT)
        return direct_pump(peer, request);
    if (request->transfer.way == WAY_NATIVE)
        return native_pump(peer, request);
    if (request->transfer.way == WAY_IPC)
        return ipc_pump(peer, request);
    return request->transfer.write ? put_pump(peer, request) : ask_pump(peer, request);
}

/* The way is chosen once the peer is connected. */
ON_HOT_PATH static enum pumped first_pump(xfer_peer *peer, struct outgoing *outgoing)
{
    xfer_request *request = request_of(outgoing);
    struct transfer *transfer = &request->transfer;
    enum rma_mode mode = peer->agent->settings.rma;
    if (!request->piece_count)
        return transfer_stepped(request);
    uint64_t piece_length = request->result.length / request->piece_count;
    take_way(request, mode == RMA_SERVED   ? WAY_SERVED
                      : ipc_suits(request) ? WAY_IPC
                      : peer->shm          ? way_on_one_host(request, mode, piece_length)
                                           : way_over_network(request, mode, piece_length));
    for (size_t i = 0; transfer->way != WAY_SERVED && i < transfer->region_count; i++)
        if (transfer->regions[i]->peer && transfer->regions[i]->grant == GRANT_NONE)
            grant_ask(transfer->regions[i]);
    outgoing->pump = pump;
    return pump(peer, outgoing);
}

void transfer_start(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    uint64_t length = request->result.length;
    request->cursor = cursor_over(request->pieces, request->piece_count);
    request->transfer.left = length;
    request->reader = 0;
    request->transfer.streaming = length >= STREAMED_TRANSFER && peer->shm;
    request->outgoing.pump = first_pump;
    outbox_add(peer, QUEUE_TRANSFERS, &request->outgoing,
               length <= COPIED_IN_POST || (peer->net && !request->transfer.write));
}

enum pumped transfer_stepped(xfer_request *request)
{
    struct transfer *transfer = &request->transfer;
    if (!transfer->issued && !cursor_at_end(&request->cursor))
        return PUMPED_SOME;
    transfer->issued = true;
    transfer_review(request);
    return PUMPED_ALL;
}

void transfer_fall_back(xfer_request *request, struct cursor from)
{
    struct transfer *transfer = &request->transfer;
    const struct cursor *redo = &transfer->redo;
    if (!redo->piece || from.piece < redo->piece || (from.piece == redo->piece && from.offset < redo->offset))
        transfer->redo = from;
    transfer->issued = true;
    list_remove(&request->outgoing.node);
    outbox_resume(request->result.peer);
}

void transfer_review(xfer_request *request)
{
    struct transfer *transfer = &request->transfer;
    xfer_peer *peer = request->result.peer;
    if (!transfer->issued || transfer->asks || request->loans)
        return;
    if (request->flags & ON_GPU && gpus_settle(&request->agent->gpus)) {
        request_fail(request, -EIO);
        return;
    }
    if (!transfer->redo.piece) {
        peer->info.method = request->result.method;
        transfer->moved(request);
        return;
    }
    request->cursor = transfer->redo;
    transfer->redo.piece = NULL;
    /* A GPU on another host that cannot be viewed may still be in a NIC's reach. */
    take_way(request, transfer->way == WAY_IPC && peer->net
                          ? way_over_network(request, peer->agent->settings.rma,
                                             request->result.length / request->piece_count)
                          : WAY_SERVED);
    outbox_add(peer, QUEUE_TRANSFERS, &request->outgoing, false);
}

void transfer_refused(xfer_request *request, const struct piece *piece, int status)
{
    const char *peer = request->result.peer->name;
    if (status == -EIO) {
        request_fail(request, fail(-EIO, "peer %s could not copy its GPU memory", peer));
        return;
    }
    if (request->transfer.offer) {
        request_fail(request, fail(-ECANCELED, "peer %s cancelled the send of this message", peer));
        return;
    }
    bool by_address = !request->transfer.regions[piece->region]->id;
    const char *why = status == -EACCES   ? "the region's rights forbid it"
                      : status == -ERANGE ? "it lies outside the region"
                      : by_address        ? "no region registered with XFER_BY_ADDRESS covers it"
                                          : "the key is stale, since the region was deregistered";
    request->transfer.failed = piece;
    request_fail(request, fail(status == -EACCES || status == -ERANGE ? status : -ESTALE,
                               "entry %u: peer %s refused it: %s", piece->entry, peer, why));
}

size_t resolve_pieces(xfer_agent *agent, const struct wire_piece *wire, size_t count, unsigned right,
                      struct piece *pieces, int *status)
{
    xfer_region *region = NULL;
    for (size_t i = 0; i < count; i++) {
        bool as_before =
            region && wire[i].region == region->id && region_covers(region, wire[i].offset, wire[i].length);
        if (!as_before && !(region = region_resolve(agent, &wire[i], right, status)))
            return i;
        uint64_t address = wire[i].offset + (wire[i].region ? region->address : 0);
        pieces[i] = (struct piece){
            .local = (char *)(uintptr_t)address, .length = wire[i].length, .device = region->device};
    }
    *status = 0;
    return count;
}
