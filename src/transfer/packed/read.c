/* Packed reads, at the initiator: it sends read requests, which list pieces, and scatters the responses. They
 * come in the order of the requests. */
#include "transfer/packed/packed.h"
#include <stdlib.h>
#include <sys/param.h>

#define SMALL_READ_PIECES 64 /* the owner limits the pieces that it holds, and allows for these */

/* It outlives a transfer that fails, so that its response can be discarded. */
struct read_request {
    struct list node;
    uint64_t request;
    const struct piece *first;
    struct cursor cursor;
    uint64_t left;
    size_t count, cost;
    bool beyond_window;
};

/* Lists pieces from the transfer's cursor, in a frame that has room for `most`. */
static void fill_request(struct frame_pieces *frame, size_t most, xfer_request *request,
                         struct read_request *read)
{
    struct cursor *cursor = &request->cursor;
    struct wire_piece *wire = (void *)(frame + 1);
    uint64_t rendezvous = request->transfer.rendezvous.id;
    *read = (struct read_request){.request = request->id, .first = cursor->piece, .cursor = *cursor};
    for (; read->count < most && read->left < READ_BYTES; read->count++) {
        struct piece part = cursor_take(cursor, READ_BYTES - read->left);
        wire[read->count] = wire_piece_of(request, &part);
        read->left += part.length;
    }
    read->cost = read->left + (read->count + 1) * READ_PIECE_COST;
    unsigned flags = (rendezvous ? FLAG_RENDEZVOUS : 0) | (cursor_at_end(cursor) ? FLAG_LAST : 0);
    *frame = (struct frame_pieces){{FRAME_READ, (uint8_t)flags, (uint16_t)read->count, 0}, rendezvous, 0};
}

enum step packed_read_step(xfer_peer *peer, xfer_request *request)
{
    struct peer_packed *packed = &peer->transfers.packed;
    bool full = window_is_full(&packed->window) || packed->pieces_asked >= READ_PIECES_IN_FLIGHT;
    bool may_pass = request->result.length <= SMALL_REQUEST && request->piece_count <= SMALL_READ_PIECES &&
                    packed->reads_beyond_window < SMALL_REQUESTS_MAX;
    if (full && !may_pass)
        return outbox_park(&packed->at_window.parked, &request->outgoing);
    struct read_request *read = malloc(sizeof *read);
    if (!read) {
        peer_break(peer, -ENOMEM, "out of memory for a read from it");
        return STEP_NO_ROOM;
    }
    const size_t head = sizeof(struct frame_pieces), each = sizeof(struct wire_piece);
    size_t length = head + MIN((size_t)(request->cursor.end - request->cursor.piece), READ_PIECES) * each;
    struct frame_pieces *frame = peer_reserve(peer, head + each, &length);
    if (!frame) {
        free(read);
        return STEP_NO_ROOM;
    }
    fill_request(frame, (length - head) / each, request, read);
    peer_commit(peer, head + read->count * each, NULL);
    window_add(&packed->window, read->cost);
    packed->pieces_asked += read->count;
    packed->reads_beyond_window += read->beyond_window = full;
    list_append(&packed->reads, &read->node);
    request->transfer.responses++;
    return transfer_stepped(request);
}

void on_read_response(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_head *head = frame;
    struct peer_packed *packed = &peer->transfers.packed;
    struct read_request *read = LIST_FIRST(&packed->reads, struct read_request, node);
    bool last = head->flags & FLAG_LAST;
    length -= sizeof *head;
    if (list_empty(&packed->reads) || length > read->left || head->count >= read->count ||
        (last && !head->status && length != read->left)) {
        peer_break_protocol(peer, "a response does not fit its read request");
        return;
    }
    xfer_request *request = request_find(peer->agent, read->request);
    if (request && !(request->flags & ON_GPU)) {
        cursor_scatter(&read->cursor, head + 1, length, request->transfer.streaming);
    } else if (request && staging_scatter(&peer->agent->gpus, &read->cursor, head + 1, length)) {
        request_fail(request, -EIO);
        request = NULL;
    }
    read->left -= length;
    if (!last)
        return;

    list_remove(&read->node);
    (head->status ? window_withdraw : window_remove)(&packed->window, read->cost);
    packed->pieces_asked -= read->count;
    packed->reads_beyond_window -= read->beyond_window;
    outbox_wake(peer, &packed->at_window);
    if (request && head->status) {
        transfer_refused(request, read->first + head->count, head->status);
    } else if (request) {
        request->transfer.responses--;
        transfer_continue(request);
    }
    free(read);
}

void packed_drop_reads(xfer_peer *peer)
{
    while (!list_empty(&peer->transfers.packed.reads))
        free(LIST_POP(&peer->transfers.packed.reads, struct read_request, node));
}
