/* Served writes. Each frame says where its bytes go, so the owner keeps no state. */
#include "transfer/transfer.h"
#include "transfer/word.h"
#include <sys/param.h>

#define PUT_PIECES 1024
#define RESOLVED_AT_ONCE 128

/* How many pieces and bytes fit a frame of at most `room` bytes. */
static size_t measure(struct cursor cursor, size_t room, size_t *count)
{
    size_t length = sizeof(struct frame_pieces);
    for (*count = 0; *count < PUT_PIECES && !cursor_at_end(&cursor); ++*count) {
        size_t with_entry = length + sizeof(struct wire_piece);
        if (with_entry + MIN(cursor.piece->length - cursor.offset, 64) > room)
            break;
        length = with_entry + cursor_take(&cursor, room - with_entry).length;
    }
    return length;
}

enum pumped put_pump(xfer_peer *peer, xfer_request *request)
{
    struct cursor *cursor = &request->cursor, listing = *cursor;
    size_t count;
    if (peer->fences)
        return PUMPED_NONE;
    size_t wanted = measure(
        *cursor, peer->transport->chunk + sizeof(struct frame_pieces) + sizeof(struct wire_piece), &count);
    /* The owner keeps no state, so it can signal only if all that is left of a put is one frame. */
    size_t signal = request->update.region && !request->transfer.asks ? sizeof(struct wire_atomic) : 0;
    size_t length = wanted + signal;
    peer_aim(peer, cursor);
    struct frame_pieces *frame = peer_reserve(peer, MIN(length, KIB), &length);
    if (!frame)
        return PUMPED_NONE;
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
    if (!(request->flags & ON_GPU) && !signal) {
        peer_end_frame(peer, cursor, wire + count, payload);
    } else if (!(request->flags & ON_GPU)) {
        cursor_gather(cursor, wire + count, payload, peer_streams(peer, payload));
    } else if (staging_gather(&peer->agent->gpus, &request->reader, cursor, wire + count, payload)) {
        peer_commit_nothing(peer, frame);
        request_fail(request, -EIO);
        return PUMPED_ALL;
    }
    *cursor = listing; /* which is also past any empty pieces */
    unsigned flags =
        (cursor_at_end(cursor) ? FLAG_LAST : 0) | (request->transfer.streaming ? FLAG_STREAMING : 0);
    if (signal && cursor_at_end(cursor)) {
        memcpy((char *)frame + length, &request->update.wire, signal);
        length += signal;
        flags |= FLAG_SIGNAL;
    }
    frame->head = (struct frame_head){FRAME_WRITE, (uint8_t)flags, (uint16_t)count, 0};
    peer_commit(peer, length, NULL);
    request->transfer.asks = 1;
    return transfer_stepped(request);
}

static bool adds_up(const struct frame_pieces *put, size_t length)
{
    const struct wire_piece *wire = (const void *)(put + 1);
    if (sizeof *put + put->head.count * sizeof *wire > length)
        return false;
    length -= sizeof *put + put->head.count * sizeof *wire;
    for (size_t i = 0; i < put->head.count; i++) {
        if (wire[i].length > length)
            return false;
        length -= wire[i].length;
    }
    return !length;
}

void on_put(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_pieces *put = frame;
    const struct wire_piece *wire = (const void *)(put + 1);
    size_t count = put->head.count, done = 0;
    int status = 0;
    size_t signal = put->head.flags & FLAG_SIGNAL ? sizeof(struct wire_atomic) : 0;
    if (length < signal || !adds_up(put, length - signal)) {
        peer_break_protocol(peer, "a write is malformed");
        return;
    }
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
            cursor_scatter(&cursor, payload, bytes, put->head.flags & FLAG_STREAMING);
        else if (staging_scatter(&peer->agent->gpus, &cursor, payload, bytes))
            status = -EIO;
        payload += bytes;
        done += valid;
    }
    if (!status && !(put->head.flags & FLAG_LAST))
        return;
    if (peer->agent->gpus.copiers && gpus_settle(&peer->agent->gpus))
        status = -EIO;
    if (status == -EIO)
        log_line(&peer->agent->settings.log, XFER_LOG_ERROR, "cannot take a write of peer %s: %s", peer->name,
                 xfer_error());
    /* A signal that is refused here is sent again alone, and so gets its error. */
    uint64_t previous;
    bool signalled = signal && !status &&
                     !word_serve(peer->agent, (const void *)((const char *)frame + length - signal),
                                 XFER_WRITE, &previous);
    outbox_note(peer, (struct frame_head){FRAME_WRITE_DONE, signalled ? FLAG_SIGNAL : 0, 0, status}, put->id,
                status == -EIO ? 0 : put->first + done);
}

void on_put_done(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_note *note = frame;
    xfer_request *request = request_find(peer->agent, note->id);
    (void)length;
    if (!request)
        return;
    struct transfer *transfer = &request->transfer;
    if (request->result.peer != peer || !transfer->moved || !transfer->write || transfer->way != WAY_SERVED ||
        !transfer->asks || (note->head.status ? note->value >= request->piece_count : !transfer->issued)) {
        peer_break_protocol(peer, "it ended a write that was not made");
    } else if (note->head.status) {
        transfer_refused(request, request->pieces + note->value, note->head.status);
    } else {
        transfer->asks = 0;
        transfer->signalled = note->head.flags & FLAG_SIGNAL;
        transfer_review(request);
    }
}
