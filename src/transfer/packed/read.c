/* Packed reads, at the initiator: it sends read requests, which list pieces, and scatters the responses. They
 * come in the order of the requests, except that any may pass one that waits for the owner's GPU. */
#include "transfer/packed/packed.h"
#include <stdlib.h>
#include <sys/param.h>

#define SMALL_READ_PIECES 64 /* the owner limits the pieces that it holds, and allows for these */

/* It outlives a transfer that fails, so that its response can be discarded. */
struct read_request {
    struct list node;
    uint64_t request;
    uint64_t number; /* which also tells its window */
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
    for (; read->count < most && read->left < READ_BYTES; read->count++) {
        struct piece part = cursor_take(cursor, READ_BYTES - read->left);
        wire[read->count] = wire_piece_of(request, &part);
        read->left += part.length;
    }
    read->cost = read->left + (read->count + 1) * READ_PIECE_COST;
    unsigned flags = (rendezvous ? FLAG_RENDEZVOUS : 0) | (cursor_at_end(cursor) ? FLAG_LAST : 0);
    *frame = (struct frame_pieces){
        {FRAME_READ, (uint8_t)flags, (uint16_t)read->count, 0}, rendezvous, read->number};
}

/* Reads of the owner's GPU memory have a window of their own, which a stalled GPU may fill. */
static size_t choose_window(const xfer_request *request)
{
    const struct transfer *transfer = &request->transfer;
    return transfer->rendezvous.id
               ? transfer->rendezvous.memory != XFER_MEMORY_HOST
               : transfer->regions[request->cursor.piece->region]->memory != XFER_MEMORY_HOST;
}

/* It asks for no more while our own GPU is behind with what has come. */
NOT_INLINED static enum step await_own_gpu(xfer_peer *peer, xfer_request *request)
{
    if (!packed_open_staging(peer, request))
        return STEP_DONE;
    struct gpu_lane *lane = gpu_lane_of_staging(request->gpu.staging);
    return gpu_lane_is_full(lane, request->result.length)
               ? outbox_park(&lane->at_window.parked, &request->outgoing)
               : STEP_MORE;
}

enum step packed_read_step(xfer_peer *peer, xfer_request *request)
{
    enum step step = request->flags & ON_GPU ? await_own_gpu(peer, request) : STEP_MORE;
    if (step != STEP_MORE)
        return step;
    size_t which = choose_window(request);
    struct read_window *reads = &peer->transfers.packed.reads[which];
    bool full = window_is_full(&reads->window) || reads->pieces_asked >= READ_PIECES_IN_FLIGHT;
    bool may_pass = request->result.length <= SMALL_REQUEST && request->piece_count <= SMALL_READ_PIECES &&
                    reads->beyond_window < SMALL_REQUESTS_MAX;
    if (full && !may_pass)
        return outbox_park(&reads->at_window.parked, &request->outgoing);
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
    *read = (struct read_request){.request = request->id,
                                  .number = reads->sent++ * READ_WINDOWS + which,
                                  .first = request->cursor.piece,
                                  .cursor = request->cursor};
    fill_request(frame, (length - head) / each, request, read);
    peer_commit(peer, head + read->count * each, NULL);
    window_add(&reads->window, read->cost);
    reads->pieces_asked += read->count;
    reads->beyond_window += read->beyond_window = full;
    list_append(&reads->pending, &read->node);
    request->transfer.responses++;
    return transfer_stepped(request);
}

static struct read_request *find_read(struct read_window *reads, uint64_t number)
{
    LIST_EACH (read, &reads->pending, struct read_request, node)
        if (read->number == number)
            return read;
    return NULL;
}

/* Returns false if that has failed the request. */
static bool scatter(xfer_request *request, struct read_request *read, const void *from, size_t length)
{
    const struct transfer *transfer = &request->transfer;
    int status = 0;
    if (transfer->redo.piece && read->first >= transfer->redo.piece) /* it will be read again */
        return true;
    if (request->flags & ON_GPU)
        status = staging_scatter(request->gpu.staging, &read->cursor, from, length);
    else
        cursor_scatter(&read->cursor, from, length, transfer->streaming);
    if (status)
        request_fail(request, status);
    return !status;
}

static bool has_earlier_read(xfer_peer *peer, const struct read_request *read)
{
    for (size_t which = 0; which < READ_WINDOWS; which++)
        LIST_EACH (other, &peer->transfers.packed.reads[which].pending, struct read_request, node)
            if (other->request == read->request && other->first <= read->first && other != read &&
                (other->first < read->first || other->number < read->number))
                return true;
    return false;
}

/* A refusal tells the caller that the entries before it have moved. If some are still on their way, the piece
 * is read again after them. */
static void take_refusal(xfer_request *request, const struct read_request *read,
                         const struct frame_head *head)
{
    struct transfer *transfer = &request->transfer;
    const struct piece *refused = read->first + head->count;
    if (transfer->rendezvous.id || head->status == -EIO ||
        !(request->ops_in_flight || transfer->redo.piece || has_earlier_read(request->result.peer, read))) {
        transfer_refused(request, refused, head->status);
        return;
    }
    transfer->responses--;
    transfer_repeat(request, (struct cursor){refused, read->cursor.end, 0});
    transfer_continue(request);
}

static void take_success(xfer_request *request)
{
    struct transfer *transfer = &request->transfer;
    /* The sender may exit now, and its message must still arrive. */
    if (!--transfer->responses && request->ops_in_flight && transfer->issued && transfer->rendezvous.id)
        request->gpu.is_all_that_is_left = true;
    transfer_continue(request);
}

void on_read_response(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_response *response = frame;
    const struct frame_head *head = &response->head;
    struct read_window *reads = &peer->transfers.packed.reads[response->read % READ_WINDOWS];
    struct read_request *read = find_read(reads, response->read);
    bool last = head->flags & FLAG_LAST;
    length -= sizeof *response;
    if (!read || length > read->left || head->count >= read->count ||
        (last && !head->status && length != read->left)) {
        peer_break_protocol(peer, "a response does not fit its read request");
        return;
    }
    xfer_request *request = request_find(peer->agent, read->request);
    bool goes_on = request && !request->result.status && scatter(request, read, response + 1, length);
    read->left -= length;
    if (!last)
        return;

    list_remove(&read->node);
    (head->status ? window_withdraw : window_remove)(&reads->window, read->cost);
    reads->pieces_asked -= read->count;
    reads->beyond_window -= read->beyond_window;
    outbox_wake(peer, &reads->at_window);
    if (goes_on && head->status)
        take_refusal(request, read, head);
    else if (goes_on)
        take_success(request);
    free(read);
}

void packed_drop_reads(xfer_peer *peer)
{
    for (size_t which = 0; which < READ_WINDOWS; which++)
        while (!list_empty(&peer->transfers.packed.reads[which].pending))
            free(LIST_POP(&peer->transfers.packed.reads[which].pending, struct read_request, node));
}
