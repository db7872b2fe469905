/* Cutting a transfer into slices, and the lists of their pieces. */
#include "transfer/gather/gather.h"
#include "transfer/fence.h"
#include <stdlib.h>

#define RUNS_IN_A_FRAME 256

static bool nic_reaches_gpus(const xfer_peer *peer)
{
    const struct net *net = as_net(peer->transport);
    return net && net->links->port->traits.gpu_direct && uses_gpu_drivers(peer->agent);
}

/* The native method has not been opened yet. */
static bool open_peer(xfer_peer *peer)
{
    return nic_reaches_gpus(peer);
}

bool gather_is_possible(const xfer_peer *peer)
{
    return peer->transfers.native && nic_reaches_gpus(peer);
}

static bool suits(const xfer_request *request)
{
    const struct transfer *transfer = &request->transfer;
    const struct peer_transfers *transfers = &request->result.peer->transfers;
    if (!(request->flags & ON_GPU) || transfer->rendezvous.id || request->result.length < GATHERED_MIN ||
        request->result.length / request->piece_count >= NATIVE_PIECE_MIN || !transfers->native ||
        (transfers->gather && transfers->gather->is_unable))
        return false;
    for (size_t i = 0; i < transfer->region_count; i++) {
        const xfer_region *region = transfer->regions[i];
        if (region->peer ? region->memory == XFER_MEMORY_HOST : region->device != request->pieces->device)
            return false;
    }
    return true;
}

static bool extend(struct wire_run *run, struct wire_piece piece)
{
    if (piece.region != run->region || piece.length != run->length || piece.offset < run->offset)
        return false;
    if (run->count == 1)
        run->stride = piece.offset - run->offset;
    else if (piece.offset - run->offset != run->count * run->stride)
        return false;
    run->count++;
    return true;
}

static void send_runs(const struct slice *slice, const struct wire_run *runs, size_t count, unsigned flags)
{
    struct frame_note note = {
        {FRAME_SLICE, (uint8_t)(flags | (slice->write ? FLAG_WRITE : 0)), 0, 0}, slice->id, 0};
    peer_send_frame(slice->peer, &note, sizeof note, runs, count * sizeof *runs);
}

/* The cursor is at a piece that has some bytes. */
static void cut_slice(xfer_request *request, struct slice *slice)
{
    struct wire_run runs[RUNS_IN_A_FRAME];
    struct cursor *cursor = &request->cursor;
    size_t count = 0;
    while (!cursor_at_end(cursor) && slice->pieces < SLOT_COPIES && slice->length < GATHER_BUFFER) {
        struct piece part = cursor_take(cursor, GATHER_BUFFER - slice->length);
        struct wire_piece piece = wire_piece_of(request, &part);
        slice->pieces += part.length != 0;
        slice->length += part.length;
        if (!part.length || (count && extend(&runs[count - 1], piece)))
            continue;
        if (count == RUNS_IN_A_FRAME) {
            send_runs(slice, runs, count, 0);
            count = 0;
        }
        runs[count++] = (struct wire_run){piece.region, piece.offset, 0, (uint32_t)piece.length, 1};
    }
    send_runs(slice, runs, count, FLAG_LAST);
}

static enum step step(xfer_peer *peer, xfer_request *request)
{
    struct peer_gather *gather = peer->transfers.gather;
    struct cursor *cursor = &request->cursor;
    while (!cursor_at_end(cursor) && !cursor->piece->length)
        cursor->piece++;
    if (cursor_at_end(cursor))
        return transfer_stepped(request);
    if (gather && gather->ours >= GATHER_SLICES)
        return outbox_park(&gather->at_limit.parked, &request->outgoing);
    struct slice *slice = slice_create(peer, true, request->transfer.write);
    if (!slice) {
        transfer_fall_back(request, *cursor);
        return transfer_stepped(request);
    }
    slice->id = ++peer->transfers.gather->last_id;
    slice->request = request->id;
    slice->start = *cursor;
    slice->device = cursor->piece->device;
    request->transfer.responses++;
    request->gpu.resume = transfer_resume;
    cut_slice(request, slice);
    slice_start(slice);
    return transfer_stepped(request);
}

/* The owner may still scatter what it has been told of. */
static void abandon(xfer_request *request)
{
    if (request->transfer.write && request->transfer.responses)
        fence_send(request->result.peer, FENCE_PACKED);
}

const struct method gather_method = {
    .name = method_names[METHOD_GATHER], .open = open_peer, .suits = suits, .step = step, .abandon = abandon};

/* ---- At the owner */

static bool add_runs(struct slice *slice, const struct wire_run *runs, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct wire_run run = runs[i];
        if (!run.region || !run.length || !run.count || run.count > SLOT_COPIES - slice->pieces ||
            (uint64_t)run.count * run.length > GATHER_BUFFER - slice->length)
            return false;
        slice->pieces += run.count;
        slice->length += (uint64_t)run.count * run.length;
        slice->runs[slice->run_count++] = run;
    }
    return true;
}

void on_slice(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_note *note = frame;
    const struct peer_gather *gather = peer->transfers.gather;
    struct slice *slice = gather ? gather->listing : NULL;
    size_t listed = length - sizeof *note, count = listed / sizeof(struct wire_run);
    if (!count || listed % sizeof(struct wire_run) || (!slice && gather && gather->theirs >= GATHER_SLICES)) {
        peer_break_protocol(peer, "a slice is malformed, or one too many");
        return;
    }
    if (!slice && (slice = slice_create(peer, false, note->head.flags & FLAG_WRITE))) {
        slice->id = note->id;
        peer->transfers.gather->listing = slice;
    }
    struct wire_run *runs = slice ? reallocarray(slice->runs, slice->run_count + count, sizeof *runs) : NULL;
    if (!runs) {
        peer_break(peer, -ENOMEM, "out of memory for its list of pieces");
        return;
    }
    slice->runs = runs;
    if (!add_runs(slice, (const void *)(note + 1), count)) {
        peer_break_protocol(peer, "a slice is malformed");
    } else if (note->head.flags & FLAG_LAST) {
        peer->transfers.gather->listing = NULL;
        slice_start(slice);
    }
}
