/* One copy from GPU to GPU, through a view of the peer's memory. */
#include "transfer/transfer.h"

struct list_of_copies {
    struct copier *copier;
    int slot;
    size_t count;
    uint64_t length;
    bool foreign;
};

bool ipc_suits(const xfer_request *request)
{
    const struct transfer *transfer = &request->transfer;
    if (!(request->flags & ON_GPU))
        return false;
    if (transfer->offer)
        return transfer->offer_on_gpu && transfer->offer_address && request->result.peer->shm;
    for (size_t i = 0; i < transfer->region_count; i++) {
        const xfer_region *region = transfer->regions[i];
        if (region->peer ? region->id && !region_may_be_viewed(region) : !region->device)
            return false;
    }
    return true;
}

/* Takes pieces from the cursor while they can be copied. Tells of the first if it takes none. */
static enum reach list_copies(xfer_request *request, struct list_of_copies *list)
{
    struct memory_copy *copies = list->copier->queue->slots[list->slot].copies;
    struct cursor *cursor = &request->cursor;
    const struct piece *first = cursor->piece;
    bool write = request->transfer.write;
    while (!cursor_at_end(cursor) && list->count < SLOT_COPIES && list->length < IPC_SLICE &&
           cursor->piece->device == list->copier->device) {
        const struct view *view = NULL;
        xfer_region *region;
        uint64_t offset;
        enum reach reach = grant_reach(request, cursor->piece, &region, &offset);
        if (reach == REACH_YES && !(view = region_view(region, list->copier->device)))
            reach = REACH_NO;
        if (!view)
            return cursor->piece == first ? reach : REACH_YES;
        uint64_t theirs = view->address + offset + cursor->offset;
        struct piece part = cursor_take(cursor, IPC_SLICE - list->length);
        uint64_t ours = (uintptr_t)part.local;
        if (part.length)
            copies[list->count++] =
                (struct memory_copy){write ? theirs : ours, write ? ours : theirs, part.length};
        list->length += part.length;
        list->foreign |= view->foreign;
    }
    return REACH_YES;
}

/* The copy has ended when this returns, so a grant can be given back at any other time. */
static enum reach copy_some(xfer_request *request)
{
    struct list_of_copies list = {0};
    unsigned device = request->cursor.piece->device;
    if (!device || gpus_copier(&request->agent->gpus, device, &list.copier) ||
        (list.slot = copier_take_slot(list.copier, NULL)) < 0)
        return REACH_NO;
    enum reach reach = list_copies(request, &list);
    if (reach == REACH_YES && (copier_submit(list.copier, list.slot, list.count, list.foreign) ||
                               copier_wait(list.copier, list.slot)))
        return REACH_NO;
    return reach;
}

enum pumped ipc_pump(xfer_peer *peer, xfer_request *request)
{
    const struct transfer *transfer = &request->transfer;
    struct shm_link *link = peer->shm;
    struct cursor start = request->cursor;
    enum reach reach = REACH_NO;
    if (peer->fences && transfer->write)
        return PUMPED_NONE;
    /* Any retraction since the match may have been of this offer, whose sender does not wait for a visit. */
    bool offered_still = !transfer->offer || transfer->retractions == link->transport.revocations_read;
    if (offered_still && (!link || shm_access_begin(link))) {
        reach = copy_some(request);
        if (link && !shm_access_end(link) && transfer->offer)
            reach = REACH_NO;
    }
    if (reach == REACH_LATER)
        return PUMPED_NONE;
    if (reach == REACH_NO)
        transfer_fall_back(request, start);
    outbox_end_turn(peer);
    return transfer_stepped(request);
}
