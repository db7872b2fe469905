/* Help: the peer copies some slices of a direct transfer while we copy the others. Its copy cannot be
 * stopped, so the caller must have passed XFER_UNCANCELLABLE. */
#include "transfer/direct/direct.h"
#include <string.h>
#include <sys/param.h>

_Static_assert(HELP_PIECES <= COPY_VECTORS_MAX, "one request for help is one copy");

/* ---- At the initiator */

/* How the peer can map our side of the transfer, if that is one allocated region. Local regions come first.
 */
static struct wire_memfd local_memfd(const struct transfer *transfer)
{
    return transfer->local_regions == 1 ? transfer->regions[0]->memfd : (struct wire_memfd){0};
}

static bool help_pays(const xfer_peer *peer, const xfer_request *request)
{
    if (request->result.length < 2 * HELP_SLICE_MIN || peer->transfers.direct.cannot_help)
        return false;
    bool copies_fast = local_memfd(&request->transfer).inode ||
                       request->result.length / request->piece_count >= CMA_PIECE_MIN;
    return copies_fast && shm_peer_is_polling(shm_link_of(peer->transport));
}

/* Hands the peer up to `bytes` from the cursor. Returns false if the transport is full. */
static bool request_help(xfer_peer *peer, xfer_request *request, uint64_t bytes)
{
    struct transfer *transfer = &request->transfer;
    struct peer_direct *direct = &peer->transfers.direct;
    struct cursor *cursor = &request->cursor;
    const size_t head = sizeof(struct frame_help), each = sizeof(struct wire_help_piece);
    size_t length = head + MIN((size_t)(cursor->end - cursor->piece), HELP_PIECES) * each, count = 0;
    struct frame_help *frame = peer_reserve(peer, head + each, &length);
    if (!frame)
        return false;
    direct->helps[direct->help_count++] = (struct help){request->id, *cursor};
    request->ops_in_flight++;
    for (struct wire_help_piece *wire = (void *)(frame + 1); count < (length - head) / each && bytes;
         count++) {
        struct piece part = cursor_take(cursor, bytes);
        wire[count] = (struct wire_help_piece){wire_piece_of(request, &part), (uintptr_t)part.local};
        bytes -= part.length;
        transfer->left -= part.length;
    }
    unsigned flags = (transfer->rendezvous.id ? FLAG_RENDEZVOUS : 0) | (transfer->write ? FLAG_WRITE : 0) |
                     (transfer->streaming ? FLAG_STREAMING : 0);
    *frame = (struct frame_help){
        {FRAME_HELP, (uint8_t)flags, (uint16_t)count, 0}, transfer->rendezvous.id, local_memfd(transfer)};
    peer_commit(peer, head + count * each, NULL);
    return true;
}

size_t help_share_work(xfer_peer *peer, xfer_request *request)
{
    if (!help_pays(peer, request))
        return DIRECT_SLICE;
    size_t slice = MIN(DIRECT_SLICE, roundup(request->result.length / 2, 4 * KIB));
    /* We keep the last slice for ourselves, unless another transfer would keep us busy. */
    uint64_t kept = outbox_queue_is_empty(peer, QUEUE_TRANSFERS) ? slice : 0;
    while (peer->transfers.direct.help_count < HELPS_AHEAD && request->transfer.left > kept)
        if (!request_help(peer, request, slice))
            break;
    return slice;
}

static void end_oldest_help(xfer_peer *peer, int status)
{
    struct peer_direct *direct = &peer->transfers.direct;
    struct help help = direct->helps[0];
    memmove(direct->helps, direct->helps + 1, --direct->help_count * sizeof help);
    direct->cannot_help |= status == -EPERM;
    xfer_request *request = request_find(peer->agent, help.request);
    if (!request_op_ended(request))
        return;
    if (status)
        transfer_fall_back(request, help.start);
    transfer_continue(request);
}

void on_help_done(xfer_peer *peer, const struct frame_note *note)
{
    if (peer->transfers.direct.help_count)
        end_oldest_help(peer, note->head.status);
    else
        peer_break_protocol(peer, "it gave help that was not requested");
}

void help_drop_all(xfer_peer *peer)
{
    while (peer->transfers.direct.help_count)
        end_oldest_help(peer, peer->status);
}

/* ---- At the owner */

static int resolve_in_send(const xfer_peer *peer, const struct frame_help *help,
                           const struct wire_piece *wire, struct piece *pieces, size_t count)
{
    const xfer_request *send = rendezvous_send(peer, help->id);
    if (!send || !send->send.exposing_method || send->flags & ON_GPU || help->head.flags & FLAG_WRITE)
        return -ECANCELED;
    for (size_t i = 0; i < count; i++) {
        if (wire[i].offset > send->send.length || wire[i].length > send->send.length - wire[i].offset)
            return -ERANGE;
        pieces[i] = (struct piece){.local = send->pieces->local + wire[i].offset, .length = wire[i].length};
    }
    return 0;
}

static int give_help(xfer_peer *peer, struct shm_link *link, const struct frame_help *help,
                     const struct wire_help_piece *listed)
{
    struct wire_piece wire[HELP_PIECES];
    struct piece pieces[HELP_PIECES];
    struct iovec ours[HELP_PIECES], theirs[HELP_PIECES];
    const struct wire_memfd *memfd = &help->memfd;
    size_t count = help->head.count, length = 0;
    bool into_ours = help->head.flags & FLAG_WRITE, copied = true;
    int status;
    for (size_t i = 0; i < count; i++)
        wire[i] = listed[i].piece;
    if (help->head.flags & FLAG_RENDEZVOUS)
        status = resolve_in_send(peer, help, wire, pieces, count);
    else
        resolve_pieces(peer->agent, wire, count, into_ours ? XFER_WRITE : XFER_READ, pieces, &status);
    if (status)
        return status;
    char *mapped = memfd->inode ? shm_map_helped(link, memfd->fd, memfd->inode, memfd->length) : NULL;
    for (size_t i = 0; i < count; i++) {
        uint64_t address = listed[i].address, offset = address - memfd->address;
        if (pieces[i].device)
            return -EFAULT;
        if (mapped && (offset > memfd->length || pieces[i].length > memfd->length - offset))
            return -ERANGE;
        ours[i] = (struct iovec){pieces[i].local, pieces[i].length};
        theirs[i] = (struct iovec){mapped ? mapped + offset : (char *)(uintptr_t)address, pieces[i].length};
        length += pieces[i].length;
    }
    if (!shm_access_begin(link))
        return -EAGAIN;
    if (mapped)
        copy_vectors(into_ours ? ours : theirs, into_ours ? theirs : ours, count,
                     help->head.flags & FLAG_STREAMING);
    else
        copied = shm_copy(link, !into_ours, ours, theirs, count, length);
    shm_access_end(link);
    return copied ? 0 : link->cma_denied ? -EPERM : -EFAULT;
}

void on_help(xfer_peer *peer, const void *frame, size_t length)
{
    struct shm_link *link = as_shm(peer->transport);
    const struct frame_help help = *(const struct frame_help *)frame; /* the peer could change the original */
    if (!link || !help.head.count || help.head.count > HELP_PIECES ||
        length != sizeof help + help.head.count * sizeof(struct wire_help_piece)) {
        peer_break_protocol(peer, "a request for help is malformed");
        return;
    }
    int status = give_help(peer, link, &help, (const void *)((const char *)frame + sizeof help));
    peer_send_note(peer, (struct frame_head){.type = FRAME_HELP_DONE, .status = status}, 0, 0);
}
