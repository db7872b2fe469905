/* Sending a frame that no request stands behind. It is stored if the transport cannot take it at once. */
#include "agent/objects/peer.h"
#include <stdlib.h>
#include <string.h>

struct stored_frame {
    struct outgoing outgoing;
    size_t length;
    unsigned char bytes[];
};

static void join(unsigned char *to, const void *frame, size_t length, const void *tail, size_t tail_length)
{
    memcpy(to, frame, length);
    if (tail_length)
        memcpy(to + length, tail, tail_length);
}

static bool send_now(xfer_peer *peer, const void *frame, size_t length, const void *tail, size_t tail_length)
{
    size_t total = length + tail_length;
    unsigned char *room = peer_reserve(peer, total, &total);
    if (!room)
        return false;
    join(room, frame, length, tail, tail_length);
    peer_commit(peer, total, NULL);
    return true;
}

static enum step send_stored(xfer_peer *peer, struct outgoing *outgoing)
{
    struct stored_frame *stored = CONTAINER(outgoing, struct stored_frame, outgoing);
    if (!send_now(peer, stored->bytes, stored->length, NULL, 0))
        return STEP_NO_ROOM;
    free(stored);
    return STEP_DONE;
}

void peer_send_frame(xfer_peer *peer, const void *frame, size_t length, const void *tail, size_t tail_length)
{
    if (peer->status ||
        (outbox_is_clear(peer, QUEUE_ORDERED) && send_now(peer, frame, length, tail, tail_length)))
        return;
    struct stored_frame *stored = malloc(sizeof *stored + length + tail_length);
    if (!stored) {
        peer_break(peer, -ENOMEM, "out of memory for a frame to it");
        return;
    }
    *stored = (struct stored_frame){{.step = send_stored, .allocated = true}, length + tail_length};
    list_init(&stored->outgoing.node);
    join(stored->bytes, frame, length, tail, tail_length);
    outbox_add(peer, QUEUE_ORDERED, &stored->outgoing, false);
}

void peer_send_note(xfer_peer *peer, struct frame_head head, uint64_t id, uint64_t value)
{
    struct frame_note note = {head, id, value};
    peer_send_frame(peer, &note, sizeof note, NULL, 0);
}

uint32_t peer_send_revocation(xfer_peer *peer, enum frame_type type, uint64_t id)
{
    struct transport *transport = peer->transport;
    bool revokes = transport && transport->kind->revoke;
    uint32_t mark = revokes ? transport->kind->revoke(transport) : 0;
    peer_send_note(peer, (struct frame_head){.type = (uint8_t)type, .flags = revokes ? FLAG_REVOKES : 0}, id,
                   0);
    return mark;
}
