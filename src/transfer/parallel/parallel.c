/* The parallel method at the initiator: it cuts a transfer into slices, and sees each through. */
#include "transfer/parallel/parallel.h"
#include "transfer/fence.h"
#include <sys/param.h>

static bool suits(const xfer_request *request)
{
    uint64_t length = request->result.length;
    return length >= PARALLEL_MIN && length / request->piece_count >= PARALLEL_PIECE_MIN &&
           !transfer_touches_gpu(request) && parallel_is_worth_awaiting(request->result.peer, length);
}

static void free_own(struct stream_slice *slice)
{
    struct peer_parallel *parallel = slice->parallel;
    slice->own.request->transfer.responses--;
    parallel->own_cost -= SLICE_COST(slice->pieces);
    parallel_link(parallel->peer)->slices--;
    outbox_wake(parallel->peer, &parallel->waiting);
    stream_slice_free(slice);
}

static void landed(struct stream_slice *slice)
{
    xfer_request *request = slice->own.request;
    window_remove(&slice->parallel->window, slice->length);
    slice->parallel->pause = 0;
    free_own(slice);
    transfer_continue(request);
}

static void received(struct stream_job *job)
{
    landed(stream_slice_confirm(job, 0));
}

static enum step start_slice(struct peer_parallel *parallel, xfer_request *request)
{
    struct transfer *transfer = &request->transfer;
    struct wire_piece wire[PARALLEL_PIECES];
    struct cursor next = request->cursor;
    uint64_t share = howmany(request->result.length, parallel->count), length = 0;
    size_t count = 0;
    for (share = MIN(MAX(share, PARALLEL_SLICE_MIN), PARALLEL_SLICE_MAX);
         count < PARALLEL_PIECES && length < share && !cursor_at_end(&next); count++) {
        struct piece part = cursor_take(&next, share - length);
        wire[count] = wire_piece_of(request, &part);
        length += part.length;
    }
    struct stream_slice *slice = stream_slice_create(parallel, request->cursor, length, count);
    if (!slice) {
        transfer_fall_back(request, request->cursor);
        return transfer_stepped(request);
    }
    slice->number = parallel->slices_begun++;
    slice->own.request = request;
    slice->own.from = request->cursor;
    list_append(transfer->write ? &parallel->own : &parallel->unanswered, &slice->node);
    parallel->own_cost += SLICE_COST(count);
    window_add(&parallel->window, length);
    net_link_expect(parallel_link(parallel->peer));
    parallel_link(parallel->peer)->slices++;
    transfer->responses++;
    request->cursor = next;

    unsigned flags = (transfer->write ? FLAG_WRITE : 0) | (transfer->rendezvous.id ? FLAG_RENDEZVOUS : 0) |
                     (cursor_at_end(&next) ? FLAG_LAST : 0);
    struct frame_parallel frame = {{FRAME_PARALLEL, (uint8_t)flags, (uint16_t)count, 0},
                                   parallel->token,
                                   slice->number,
                                   transfer->rendezvous.id,
                                   transfer->write ? stream_slice_send(slice) : 0};
    peer_send_frame(parallel->peer, &frame, sizeof frame, wire, count * sizeof *wire);
    return transfer_stepped(request);
}

static enum step step(xfer_peer *peer, xfer_request *request)
{
    struct peer_parallel *parallel = peer->transfers.parallel;
    if (parallel->state != STREAMS_OPEN && !timer_is_set(&parallel->patience))
        return transfer_pass_on(request);
    if (parallel->state != STREAMS_OPEN || window_is_full(&parallel->window) ||
        parallel->own_cost >= READ_PIECES_IN_FLIGHT)
        return outbox_park(&parallel->waiting.parked, &request->outgoing);
    return start_slice(parallel, request);
}

void on_parallel_response(xfer_peer *peer, const struct frame_note *note)
{
    struct peer_parallel *parallel = parallel_of_token(peer, note->id);
    if (!parallel)
        return;
    struct stream_slice *slice = list_empty(&parallel->unanswered)
                                     ? NULL
                                     : LIST_FIRST(&parallel->unanswered, struct stream_slice, node);
    if (!slice || slice->number != note->value)
        peer_break_protocol(peer, "it sends a slice that is not due");
    else if (stream_slice_receive(slice, note->head.count, received))
        list_append(&parallel->own, list_pop(&parallel->unanswered));
}

void on_parallel_landed(xfer_peer *peer, const struct frame_note *note)
{
    struct peer_parallel *parallel = parallel_of_token(peer, note->id);
    struct stream_slice *slice;
    if (parallel && !(note->head.flags & FLAG_WRITE))
        parallel_response_landed(parallel, note->value);
    else if (parallel && (slice = stream_slice_find_landed(parallel, &parallel->own, note->value)))
        landed(slice);
}

/* What the owner's sockets still hold could land on a later write, until the owner has closed them too. */
void parallel_give_up_own(struct peer_parallel *parallel)
{
    bool was_writing = false;
    list_splice(&parallel->own, &parallel->unanswered);
    while (!list_empty(&parallel->own)) {
        struct stream_slice *slice = LIST_POP(&parallel->own, struct stream_slice, node);
        xfer_request *request = slice->own.request;
        struct cursor from = slice->own.from;
        was_writing |= request->transfer.write;
        window_withdraw(&parallel->window, slice->length);
        free_own(slice);
        if (request->result.status)
            continue;
        transfer_fall_back(request, from);
        if (!parallel->peer->status) /* or it is about to fail, and should count no fallback */
            transfer_continue(request);
    }
    if (was_writing)
        fence_send(parallel->peer, FENCE_PACKED);
}

static void abandon(xfer_request *request)
{
    if (request->transfer.responses)
        parallel_close(request->result.peer->transfers.parallel, "a transfer was given up");
}

static void link_down(xfer_peer *peer, size_t link)
{
    if (peer->transfers.parallel && !link)
        parallel_close(peer->transfers.parallel, "their link is down");
}

static void close_peer(xfer_peer *peer)
{
    if (peer->transfers.parallel)
        parallel_close(peer->transfers.parallel, "the peer has ended");
}

const struct method parallel_method = {.is_served = true,
                                       .reads_without_copying = true,
                                       .open = parallel_may_connect,
                                       .link_down = link_down,
                                       .close = close_peer,
                                       .suits = suits,
                                       .step = step,
                                       .abandon = abandon};
