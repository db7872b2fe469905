#include "transfer/direct/direct.h"
#include "transfer/word.h"
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

/* What one step copies. */
struct slice {
    struct iovec ours[COPY_VECTORS_MAX], theirs[COPY_VECTORS_MAX];
    size_t count, length;
    bool mapped;
};

static bool open_peer(xfer_peer *peer)
{
    return as_shm(peer->transport);
}

static bool suits(const xfer_request *request)
{
    const struct transfer *transfer = &request->transfer;
    const xfer_peer *peer = request->result.peer;
    const struct shm_link *link = shm_link_of(peer->transport);
    if (request->flags & ON_GPU || transfer->rendezvous.memory != XFER_MEMORY_HOST)
        return false;
    for (size_t i = 0; i < transfer->region_count; i++)
        if (transfer->regions[i]->peer && transfer->regions[i]->memory != XFER_MEMORY_HOST)
            return false;
    if (direct_is_mapped(transfer))
        return true;
    if (link->cma_denied || (transfer->rendezvous.id && !transfer->rendezvous.address))
        return false;
    if (peer->agent->settings.rma == RMA_NATIVE)
        return true;
    if (is_raced(request) && shm_peer_will_answer(link))
        return !race_wants_ring(request);
    return request->piece_count <= CMA_FEW_PIECES ||
           request->result.length / request->piece_count >= CMA_PIECE_MIN;
}

static void start(xfer_request *request)
{
    request->transfer.left = request->result.length;
    grants_request_all(request);
}

static void add_to_slice(struct slice *slice, struct cursor *cursor, uintptr_t piece_address, size_t most)
{
    uintptr_t address = piece_address + cursor->offset;
    struct piece part = cursor_take(cursor, most - slice->length);
    slice->ours[slice->count] = (struct iovec){part.local, part.length};
    slice->theirs[slice->count++] = (struct iovec){(void *)address, part.length};
    slice->length += part.length;
}

/* Takes pieces from the cursor while they can be copied in one way. If it takes none, the result says why. */
static struct granted cut_slice(xfer_request *request, size_t most, struct slice *slice)
{
    struct cursor *cursor = &request->cursor;
    const struct rendezvous *rendezvous = &request->transfer.rendezvous;
    slice->count = slice->length = 0;
    slice->mapped = false;
    while (!cursor_at_end(cursor) && slice->count < COPY_VECTORS_MAX && slice->length < most &&
           !rendezvous_may_be_cancelled(request)) {
        if (rendezvous->id) { /* which needs no grant */
            add_to_slice(slice, cursor, rendezvous->address + cursor->piece->remote, most);
            continue;
        }
        struct granted found = grant_find(request, cursor->piece);
        if (!found.region || found.region->memory != XFER_MEMORY_HOST)
            return found;
        const char *mapping = found.region->grant.mapping;
        if (slice->count && slice->mapped != (mapping != NULL))
            break;
        slice->mapped = mapping;
        add_to_slice(slice, cursor, (mapping ? (uintptr_t)mapping : found.region->address) + found.offset,
                     most);
    }
    return (struct granted){0};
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
    /* The owner of a region waits for our access to end. A sender that cancels does not, and may have reused
     * its buffer during the copy. */
    return (shm_access_end(link) || !transfer->rendezvous.id) && copied;
}

bool direct_copy_again(xfer_peer *peer, xfer_request *request, struct cursor from, size_t length)
{
    struct cursor reached = request->cursor;
    struct slice slice;
    for (request->cursor = from; length; length -= slice.length) {
        cut_slice(request, length, &slice);
        if (!slice.count || !copy_slice(shm_link_of(peer->transport), &request->transfer, &slice))
            break;
    }
    request->cursor = reached;
    return !length;
}

static enum step stepped(xfer_peer *peer, xfer_request *request)
{
    if (peer->transfers.direct.help_count && cursor_at_end(&request->cursor) &&
        outbox_queue_is_empty(peer, QUEUE_TRANSFERS))
        help_take_back(peer, request);
    return transfer_stepped(request);
}

ON_HOT_PATH static enum step step(xfer_peer *peer, xfer_request *request)
{
    struct slice slice;
    size_t most =
        request->result.length >= 2 * HELP_SLICE_MIN ? help_share_work(peer, request) : DIRECT_SLICE;
    if (cursor_at_end(&request->cursor))
        return stepped(peer, request);
    struct cursor from = request->cursor;
    struct granted missing = cut_slice(request, most, &slice);
    if (!slice.count)
        return grant_await_or_fall_back(request, missing);
    struct shm_link *link = shm_link_of(peer->transport);
    if (!copy_slice(link, &request->transfer, &slice))
        return grant_copy_failed(request, from, shm_revocation_is_unread(link));
    if (slice.mapped)
        request->result.method = method_names[METHOD_MAPPED];
    request->transfer.left -= MIN(request->transfer.left, slice.length);
    if (slice.length >= HELP_SLICE_MIN)
        outbox_end_turn(peer);
    return stepped(peer, request);
}

static void quiet(xfer_peer *peer)
{
    help_drop_all(peer);
    free(peer->transfers.direct.races);
    peer->transfers.direct.races = NULL;
}

static bool can_expose(const xfer_request *send)
{
    return !(send->flags & ON_GPU);
}

static int apply_atomic(xfer_peer *peer, xfer_request *request)
{
    struct shm_link *link = shm_link_of(peer->transport);
    const struct atomic *atomic = &request->atomic;
    if (!atomic->region->allocated)
        return -ENOTSUP;
    grant_request(atomic->region);
    if (!atomic->region->grant.mapping)
        return -ENOTSUP;
    if (!shm_access_begin(link))
        return shm_revocation_is_unread(link) ? -EAGAIN : -ENOTSUP;
    uint64_t previous = word_update(atomic->region->grant.mapping + atomic->wire.offset, &atomic->wire);
    shm_access_end(link);
    shm_ring_bell_if_unwatched(link); /* the owner may be asleep in xfer_signal_wait */
    if (atomic->rights == RIGHTS) {
        request->result.previous = previous;
        request->result.method = method_names[METHOD_MAPPED];
    }
    return 0;
}

static bool give_grant(xfer_peer *peer, xfer_region *region, struct grant_draft *draft)
{
    (void)peer;
    draft->frame.memfd = region->memfd;
    return true;
}

/* A region that cannot be mapped can still be copied by the kernel. */
static bool take_grant(xfer_region *region, const struct frame_grant *grant, size_t length)
{
    (void)length;
    if (region->allocated && region->length)
        region->grant.mapping =
            shm_map_theirs(shm_link_of(region->peer->transport), grant->memfd.fd, grant->memfd.inode,
                           region->length, region->flags & XFER_WRITE);
    return true;
}

static void drop_grant(xfer_region *region)
{
    if (region->grant.mapping && region->grant.mapping != region->users_mapping)
        munmap(region->grant.mapping, region->length);
    region->grant.mapping = NULL;
}

const struct method direct_method = {.name = method_names[METHOD_CMA],
                                     .open = open_peer,
                                     .quiet = quiet,
                                     .suits = suits,
                                     .start = start,
                                     .step = step,
                                     .abandon = help_abandon,
                                     .timed = race_note,
                                     .can_expose = can_expose,
                                     .apply_atomic = apply_atomic,
                                     .give_grant = give_grant,
                                     .take_grant = take_grant,
                                     .drop_grant = drop_grant};
