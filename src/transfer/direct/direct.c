/* One copy between two processes on a host: through a mapping, or by the kernel. */
#include "transfer/transfer.h"
#include <sys/param.h>

#define SLICE_PIECES COPY_VECTORS_MAX
/* One at work and one waiting, so that the helper never idles. */
#define HELPS_AHEAD 2

struct slice {
    struct iovec ours[SLICE_PIECES], theirs[SLICE_PIECES];
    size_t count, length;
    bool mapped;
};

static enum reach locate(xfer_request *request, const struct piece *piece, uintptr_t *address, bool *mapped)
{
    const struct transfer *transfer = &request->transfer;
    xfer_region *region;
    uint64_t offset;
    if (transfer->offer) {
        *address = transfer->offer_address + piece->remote;
        *mapped = false;
        /* Any retraction since the match may have been of this offer. */
        return transfer->retractions == request->result.peer->shm->transport.revocations_read ? REACH_YES
                                                                                              : REACH_NO;
    }
    enum reach reach = grant_reach(request, piece, &region, &offset);
    if (reach == REACH_YES && region->memory != XFER_MEMORY_HOST)
        return REACH_NO;
    if (reach == REACH_YES) {
        *mapped = region->mapping;
        *address = (*mapped ? (uintptr_t)region->mapping : region->address) + offset;
    }
    return reach;
}

/* Takes pieces from the cursor while they are reached the same way. Tells of the first if it takes none. */
static enum reach cut_slice(xfer_request *request, size_t most, struct slice *slice)
{
    struct cursor *cursor = &request->cursor;
    slice->count = slice->length = 0;
    while (!cursor_at_end(cursor) && slice->count < SLICE_PIECES && slice->length < most) {
        uintptr_t address;
        bool mapped;
        enum reach reach = locate(request, cursor->piece, &address, &mapped);
        if (reach != REACH_YES || (slice->count && mapped != slice->mapped))
            return slice->count ? REACH_YES : reach;
        address += cursor->offset;
        struct piece part = cursor_take(cursor, most - slice->length);
        slice->ours[slice->count] = (struct iovec){part.local, part.length};
        slice->theirs[slice->count++] = (struct iovec){(void *)address, part.length};
        slice->length += part.length;
        slice->mapped = mapped;
    }
    return REACH_YES;
}

static bool copy_slice(struct shm_link *link, const struct transfer *transfer, const struct slice *slice)
{
    bool copied = true;
    if (!shm_access_begin(link))
        return false;
    if (slice->mapped)
        copy_vectors(transfer->write ? slice->theirs : slice->ours,
                     transfer->write ? slice->ours : slice->theirs, slice->count, transfer->streaming);
    else
        copied = shm_copy(link, transfer->write, slice->ours, slice->theirs, slice->count, slice->length);
    /* The owner of a region waits for a visit to end. The sender of an offer does not, and may have reused
     * it. */
    return (shm_access_end(link) || !transfer->offer) && copied;
}

/* A helper's copy cannot be stopped, so the caller must have allowed it. */
static bool may_be_helped(const xfer_peer *peer, const xfer_request *request)
{
    if (!(request->flags & XFER_UNCANCELLABLE) || request->result.length < 2 * HELP_SLICE_MIN ||
        peer->helpless)
        return false;
    bool pays = transfer_memfd(&request->transfer).inode ||
                request->result.length / request->piece_count >= CMA_PIECE_MIN;
    return pays && shm_peer_is_polling(peer->shm);
}

enum pumped direct_pump(xfer_peer *peer, xfer_request *request)
{
    struct transfer *transfer = &request->transfer;
    size_t most = DIRECT_SLICE;
    struct slice slice;
    if (peer->fences && transfer->write)
        return PUMPED_NONE;
    if (may_be_helped(peer, request)) {
        most = MIN(most, roundup(request->result.length / 2, 4 * KIB));
        bool more_follows = !list_empty(&peer->queues[QUEUE_TRANSFERS]);
        while (peer->helps < HELPS_AHEAD && transfer->left > (more_follows ? 0 : most)) {
            uint64_t given = ask_for_help(peer, request, most);
            if (!given)
                break;
            transfer->left -= given;
        }
        if (cursor_at_end(&request->cursor))
            return transfer_stepped(request);
    }
    struct cursor start = request->cursor;
    enum reach reach = cut_slice(request, most, &slice);
    if (reach == REACH_LATER)
        return PUMPED_NONE;
    if (reach == REACH_NO || !copy_slice(peer->shm, transfer, &slice))
        transfer_fall_back(request, start);
    else if (slice.mapped)
        request->result.method = "mapped";
    transfer->left -= slice.length;
    if (slice.length >= HELP_SLICE_MIN)
        outbox_end_turn(peer);
    return transfer_stepped(request);
}
