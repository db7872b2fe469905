#include "transfer/ipc/ipc.h"

/* What one step copies. */
struct copy_list {
    struct copier *copier;
    int slot;
    size_t count;
    uint64_t length;
    bool foreign;
};

/* GPUs of two hosts can map each other too, where one NVLink fabric joins them. */
static bool open_peer(xfer_peer *peer)
{
    return peer->agent->gpus.driver && !leaves_gpus_to_nics(peer->agent);
}

static bool suits(const xfer_request *request)
{
    const struct transfer *transfer = &request->transfer;
    if (!(request->flags & ON_GPU))
        return false;
    if (transfer->rendezvous.id)
        return transfer->rendezvous.on_gpu && transfer->rendezvous.address &&
               as_shm(request->result.peer->transport);
    unsigned device = request->piece_count ? request->pieces->device : 0;
    for (size_t i = 0; i < transfer->region_count; i++) {
        const xfer_region *region = transfer->regions[i];
        if (region->peer ? region->id && !region_may_be_viewed(region, device) : !region->device)
            return false;
    }
    return true;
}

/* Takes pieces from the cursor while they can be copied. If it takes none, the result says why. */
static struct granted list_copies(xfer_request *request, struct copy_list *list)
{
    struct memory_copy *copies = list->copier->queue->slots[list->slot].copies;
    struct cursor *cursor = &request->cursor;
    bool write = request->transfer.write;
    while (!cursor_at_end(cursor) && list->count < SLOT_COPIES && list->length < IPC_SLICE &&
           cursor->piece->device == list->copier->device) {
        struct granted found = grant_find(request, cursor->piece);
        const struct view *view = found.region ? region_view(found.region, list->copier->device) : NULL;
        if (!view)
            return found;
        uint64_t theirs = view->address + found.offset + cursor->offset;
        struct piece part = cursor_take(cursor, IPC_SLICE - list->length);
        uint64_t ours = (uintptr_t)part.local;
        if (part.length)
            copies[list->count++] =
                (struct memory_copy){write ? theirs : ours, write ? ours : theirs, part.length};
        list->length += part.length;
        list->foreign |= view->foreign;
    }
    return (struct granted){0};
}

/* Returns whether it copied any. The copy has ended by then, so a grant can be given back between steps. */
static bool copy_some(xfer_request *request, struct granted *missing)
{
    struct copy_list list = {0};
    struct cursor from = request->cursor;
    if (!from.piece->device || gpus_copier(&request->agent->gpus, from.piece->device, &list.copier) ||
        (list.slot = copier_take_slot(list.copier, NULL)) < 0)
        return false;
    struct granted stopped_at = list_copies(request, &list);
    if (request->cursor.piece == from.piece && request->cursor.offset == from.offset) {
        *missing = stopped_at;
        return false;
    }
    return !copier_submit(list.copier, list.slot, list.count, list.foreign) &&
           !copier_wait(list.copier, list.slot);
}

static enum step step(xfer_peer *peer, xfer_request *request)
{
    struct shm_link *link = as_shm(peer->transport);
    struct cursor from = request->cursor;
    struct granted missing = {0};
    bool copied = false;
    if (!rendezvous_may_be_cancelled(request) && (!link || shm_access_begin(link))) {
        copied = copy_some(request, &missing);
        /* A sender that cancels does not wait for our access to end, and may have reused its buffer. */
        if (link && !shm_access_end(link) && request->transfer.rendezvous.id)
            copied = false;
    }
    if (missing.park_on)
        return grant_await_or_fall_back(request, missing);
    if (!copied)
        return grant_copy_failed(request, from, link && shm_revocation_is_unread(link));
    outbox_end_turn(peer);
    return transfer_stepped(request);
}

/* A peer keeps the GPU memory that it has opened until a revocation, so the buffer must lie in a region. */
static bool can_expose(const xfer_request *send)
{
    return send->flags & ON_GPU && as_shm(send->result.peer->transport) &&
           region_covering(send->agent, (uintptr_t)send->pieces->local, send->send.length, XFER_READ);
}

const struct method ipc_method = {.name = method_names[METHOD_IPC],
                                  .open = open_peer,
                                  .suits = suits,
                                  .start = grants_request_all,
                                  .step = step,
                                  .can_expose = can_expose,
                                  .give_grant = share_give,
                                  .take_grant = share_take,
                                  .drop_grant = share_drop};
