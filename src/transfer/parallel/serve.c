/* The parallel method at the owner: it checks a slice's pieces, and leaves their bytes to a worker. */
#include "transfer/parallel/parallel.h"
#include <sys/param.h>

/* The initiator keeps within half of this. */
#define SERVED_COST_MAX (2 * READ_PIECES_IN_FLIGHT)

static void free_served(struct stream_slice *slice)
{
    xfer_peer *peer = slice->parallel->peer;
    slice->parallel->served_cost -= SLICE_COST(slice->pieces);
    stream_slice_free(slice);
    if (peer->refusal)
        peer_schedule_review(peer);
}

static void received(struct stream_job *job)
{
    struct stream_slice *slice = stream_slice_confirm(job, FLAG_WRITE);
    count_served(slice->parallel->peer, COUNT_PUT_AS_OWNER, slice->length, slice->served.is_last);
    free_served(slice);
}

/* Until now the slice kept a graceful close waiting, whose last frame would have overtaken its bytes. */
void parallel_response_landed(struct peer_parallel *parallel, uint64_t number)
{
    struct stream_slice *slice = stream_slice_find_landed(parallel, &parallel->served, number);
    if (!slice)
        return;
    if (!slice->served.send)
        count_served(parallel->peer, COUNT_GET_AS_OWNER, slice->length, slice->served.is_last);
    free_served(slice);
}

static void respond(struct stream_slice *slice)
{
    peer_send_note(slice->parallel->peer,
                   (struct frame_head){.type = FRAME_PARALLEL_RESPONSE, .count = stream_slice_send(slice)},
                   slice->parallel->token, slice->number);
}

/* The pieces of a rendezvous follow each other. */
static struct stream_slice *slice_of_send(struct peer_parallel *parallel, const struct frame_parallel *frame)
{
    const struct wire_piece *first = (const void *)(frame + 1), *last = first + frame->head.count - 1;
    const xfer_request *send = rendezvous_send(parallel->peer, frame->send);
    uint64_t end = last->offset + last->length;
    if (!send || send->flags & ON_GPU || frame->head.flags & FLAG_WRITE || first->offset >= end ||
        end > send->send.length)
        return NULL;
    struct cursor from = cursor_over(send->pieces, send->piece_count);
    cursor_skip(&from, first->offset);
    struct cursor to = from;
    cursor_skip(&to, end - first->offset);
    struct stream_slice *slice =
        stream_slice_create(parallel, from, end - first->offset, (size_t)(to.piece - from.piece) + 1);
    if (slice)
        slice->served.send = frame->send;
    parallel->peer->info.method = parallel->peer->transfers.packed_name;
    return slice;
}

static struct stream_slice *slice_of_regions(struct peer_parallel *parallel,
                                             const struct frame_parallel *frame)
{
    struct piece pieces[PARALLEL_PIECES];
    size_t count = frame->head.count;
    uintptr_t start = UINTPTR_MAX, end = 0;
    const struct wire_piece *wire = (const void *)(frame + 1);
    uint64_t length = 0, region = wire->region;
    int status;
    if (resolve_pieces(parallel->peer->agent, wire, count,
                       frame->head.flags & FLAG_WRITE ? XFER_WRITE : XFER_READ, pieces, &status) < count)
        return NULL;
    for (const struct piece *piece = pieces; piece < pieces + count; piece++) {
        if (piece->device)
            return NULL;
        start = MIN(start, (uintptr_t)piece->local);
        end = MAX(end, (uintptr_t)piece->local + piece->length);
        length += piece->length;
        region = wire[piece - pieces].region == region ? region : 0;
    }
    struct stream_slice *slice = stream_slice_create(parallel, cursor_over(pieces, count), length, count);
    if (slice) {
        slice->served.send = 0;
        slice->served.region = region;
        slice->served.start = start;
        slice->served.end = end;
    }
    return slice;
}

void on_parallel(xfer_peer *peer, const void *bytes, size_t length)
{
    const struct frame_parallel *frame = bytes;
    size_t count = frame->head.count;
    if (!count || count > PARALLEL_PIECES || length != sizeof *frame + count * sizeof(struct wire_piece)) {
        peer_break_protocol(peer, "a slice is malformed");
        return;
    }
    struct peer_parallel *parallel = parallel_of_token(peer, frame->token);
    if (!parallel)
        return;
    struct stream_slice *slice = parallel->served_cost > SERVED_COST_MAX ? NULL
                                 : frame->head.flags & FLAG_RENDEZVOUS   ? slice_of_send(parallel, frame)
                                                                         : slice_of_regions(parallel, frame);
    if (!slice) {
        parallel_close(parallel, "a slice cannot be served on them");
        return;
    }
    slice->number = frame->number;
    slice->served.is_last = frame->head.flags & FLAG_LAST;
    list_append(&parallel->served, &slice->node);
    parallel->served_cost += SLICE_COST(slice->pieces);
    if (frame->head.flags & FLAG_WRITE)
        stream_slice_receive(slice, frame->stream, received);
    else
        respond(slice);
}

void parallel_give_up_served(struct peer_parallel *parallel)
{
    while (!list_empty(&parallel->served))
        free_served(LIST_POP(&parallel->served, struct stream_slice, node));
}

bool parallel_is_serving(const xfer_peer *peer)
{
    return peer->transfers.parallel && !list_empty(&peer->transfers.parallel->served);
}

/* ---- Taking memory back */

void transfer_leave_send(const xfer_request *send)
{
    struct peer_parallel *parallel = send->result.peer->transfers.parallel;
    if (!parallel)
        return;
    LIST_EACH (slice, &parallel->served, struct stream_slice, node) {
        if (slice->served.send == send->id) {
            parallel_close(parallel, "a send was given up");
            return;
        }
    }
}

static bool may_touch(const struct stream_slice *slice, const xfer_region *region)
{
    if (slice->served.send)
        return false;
    return slice->served.region ? slice->served.region == region->id
                                : slice->served.start < region->address + region->length &&
                                      region->address < slice->served.end;
}

static bool serves_from(const struct peer_parallel *parallel, const xfer_region *region)
{
    LIST_EACH (slice, &parallel->served, struct stream_slice, node)
        if (may_touch(slice, region))
            return true;
    return false;
}

void parallel_leave_region(xfer_region *region)
{
    LIST_EACH (parallel, &region->agent->transfers.with_streams, struct peer_parallel, node)
        if (serves_from(parallel, region))
            parallel_close(parallel, "a region was closed under a transfer");
}
