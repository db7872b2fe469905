/* Packed writes. Each frame says where its bytes go, so the owner keeps no state, except while a GPU
 * takes them. */
#include "transfer/packed/landing.h"
#include "transfer/packed/packed.h"
#include "transfer/word.h"
#include <sys/param.h>

#define WRITE_PIECES 1024
#define RESOLVED_AT_ONCE 128

/* How many pieces and bytes fit a frame of at most `room` bytes. */
static size_t measure(struct cursor cursor, size_t room, size_t *count)
{
    size_t length = sizeof(struct frame_pieces);
    for (*count = 0; *count < WRITE_PIECES && !cursor_at_end(&cursor); ++*count) {
        size_t with_entry = length + sizeof(struct wire_piece);
        if (with_entry + MIN(cursor.piece->length - cursor.offset, 64) > room)
            break;
        length = with_entry + cursor_take(&cursor, room - with_entry).length;
    }
    return length;
}

NOT_INLINED static enum step await_payload(xfer_peer *peer, xfer_request *request, size_t payload)
{
    if (!packed_open_staging(peer, request))
        return STEP_DONE;
    int status = gpu_lane_fetch(request->gpu.staging, payload, &request->outgoing, &request->gpu.parked);
    if (!status || status == -EINPROGRESS)
        return status ? STEP_PARKED : STEP_MORE;
    request_fail(request, status);
    return STEP_DONE;
}

enum step packed_write_step(xfer_peer *peer, xfer_request *request)
{
    struct cursor *cursor = &request->cursor, listing = *cursor;
    size_t count;
    /* Newer writes would otherwise take each bit of room as it appears, and starve those that wait for it. */
    if (outbox_room_is_awaited(peer))
        return STEP_NO_ROOM;
    size_t wanted = measure(
        *cursor, peer->transport->chunk + sizeof(struct frame_pieces) + sizeof(struct wire_piece), &count);
    enum step step =
        request->flags & ON_GPU
            ? await_payload(peer, request,
                            wanted - sizeof(struct frame_pieces) - count * sizeof(struct wire_piece))
            : STEP_MORE;
    if (step != STEP_MORE)
        return step;
    /* The signal can ride along only if the whole write is this one frame, since the owner does not remember
     * whether it refused an earlier one. */
    size_t signal = request->atomic.region && !request->transfer.responses ? sizeof(struct wire_atomic) : 0;
    size_t length = wanted + signal;
    struct frame_pieces *frame = packed_reserve(peer, cursor, &length);
    if (!frame)
        return STEP_NO_ROOM;
    if (length < wanted + signal)
        signal = 0;
    length = length < wanted ? measure(*cursor, length, &count) : wanted;

    struct wire_piece *wire = (void *)(frame + 1);
    size_t payload = length - sizeof *frame - count * sizeof *wire, listed = 0;
    frame->id = request->id;
    frame->first = (uint64_t)(cursor->piece - request->pieces);
    for (size_t i = 0; i < count; i++) {
        struct piece part = cursor_take(&listing, payload - listed);
        wire[i] = wire_piece_of(request, &part);
        listed += part.length;
    }
    if (request->flags & ON_GPU)
        staging_gather(request->gpu.staging, cursor, wire + count, payload);
    else if (signal)
        cursor_gather(cursor, wire + count, payload, peer_streams(peer, payload));
    else
        packed_fill(peer, cursor, wire + count, payload);
    *cursor = listing; /* which is also past any empty pieces */
    unsigned flags =
        (cursor_at_end(cursor) ? FLAG_LAST : 0) | (request->transfer.streaming ? FLAG_STREAMING : 0);
    if (signal && cursor_at_end(cursor)) {
        memcpy((char *)frame + length, &request->atomic.wire, signal);
        length += signal;
        flags |= FLAG_SIGNAL;
    }
    frame->head = (struct frame_head){FRAME_WRITE, (uint8_t)flags, (uint16_t)count, 0};
    peer_commit(peer, length, NULL);
    request->transfer.responses = 1;
    return transfer_stepped(request);
}

static bool adds_up(const struct frame_pieces *write, size_t length)
{
    const struct wire_piece *wire = (const void *)(write + 1);
    if (sizeof *write + write->head.count * sizeof *wire > length)
        return false;
    length -= sizeof *write + write->head.count * sizeof *wire;
    for (size_t i = 0; i < write->head.count; i++) {
        if (wire[i].length > length)
            return false;
        length -= wire[i].length;
    }
    return !length;
}

void write_reply_send(xfer_peer *peer, const struct write_reply *reply)
{
    int status = reply->status;
    if (status)
        count_failure(&peer->counters, REFUSED_ACCESS, status);
    else
        count_served(peer, COUNT_PUT_AS_OWNER, 0, true);
    /* If the signal is refused here, the initiator sends it again as an atomic, and learns the error from
     * that. A word in GPU memory goes that way too. */
    uint64_t previous;
    bool signalled = reply->has_signal && !status && !peer->status &&
                     !word_serve(peer->agent, &reply->signal, XFER_WRITE, &previous);
    peer_send_note(peer, (struct frame_head){FRAME_WRITE_DONE, signalled ? FLAG_SIGNAL : 0, 0, status},
                   reply->id, status == -EIO ? 0 : reply->refused);
}

void on_write(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_pieces *write = frame;
    const struct wire_piece *wire = (const void *)(write + 1);
    size_t count = write->head.count, done = 0;
    int status = 0;
    size_t signal = write->head.flags & FLAG_SIGNAL ? sizeof(struct wire_atomic) : 0;
    if (length < signal || !adds_up(write, length - signal)) {
        peer_break_protocol(peer, "a write is malformed");
        return;
    }
    struct landing *landing =
        usually(list_empty(&peer->transfers.packed.open_landings)) ? NULL : landing_find(peer, write->id);
    if (landing && landing->has_reply)
        return;
    for (const char *payload = (const char *)(wire + count); done < count && !status;) {
        struct piece pieces[RESOLVED_AT_ONCE];
        size_t valid = resolve_pieces(peer->agent, wire + done, MIN(count - done, RESOLVED_AT_ONCE),
                                      XFER_WRITE, pieces, &status);
        struct cursor cursor = cursor_over(pieces, valid);
        size_t bytes = 0;
        bool on_gpu = false;
        for (size_t i = 0; i < valid; i++) {
            bytes += pieces[i].length;
            on_gpu |= pieces[i].device != 0;
        }
        if (!on_gpu)
            cursor_scatter(&cursor, payload, bytes, write->head.flags & FLAG_STREAMING);
        else if (landing_scatter(peer, write->id, &landing, &cursor, payload, bytes))
            status = -EIO;
        payload += bytes;
        done += valid;
        count_served(peer, COUNT_PUT_AS_OWNER, bytes, false);
    }
    bool is_over = status || write->head.flags & FLAG_LAST;
    struct write_reply reply = {write->id, write->first + done, status, .has_signal = signal};
    if (signal)
        memcpy(&reply.signal, (const char *)frame + length - signal, signal);
    if (landing)
        landing_end_frame(landing, is_over ? &reply : NULL);
    else if (is_over)
        write_reply_send(peer, &reply);
}

void on_write_done(xfer_peer *peer, const struct frame_note *note)
{
    xfer_request *request = request_find(peer->agent, note->id);
    if (!request || request->result.status)
        return;
    struct transfer *transfer = &request->transfer;
    if (request->result.peer != peer || !transfer->on_all_moved || !transfer->write ||
        !transfer_was_packed(request) || !transfer->responses ||
        (note->head.status ? note->value >= request->piece_count : !transfer->issued)) {
        peer_break_protocol(peer, "it ended a write that was not made");
    } else if (note->head.status) {
        transfer_refused(request, request->pieces + note->value, note->head.status);
    } else {
        transfer->responses = 0;
        transfer->signalled = note->head.flags & FLAG_SIGNAL;
        transfer_continue(request);
    }
}
