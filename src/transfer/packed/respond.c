/* Packed reads, at the owner: it checks each piece of a read request, and streams the bytes back. */
#include "transfer/packed/packed.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The initiator asks for fewer than this, even with the reads that pass its window. */
#define PIECES_TO_SEND_MAX ((size_t)2 * READ_PIECES_IN_FLIGHT)

struct response {
    struct outgoing outgoing;
    struct frame_pieces read; /* the head of the read request */
    const struct wire_piece *wire;
    uint64_t withdrawals; /* the agent's count, when the pieces were resolved */
    uint64_t left;        /* bytes to send, up to the first piece that is refused */
    bool on_gpu;
    uint64_t staging_reader;
    int status;
    struct cursor cursor; /* ends at that piece */
    struct piece pieces[];
};

static enum step after_sending(xfer_peer *peer, struct response *response)
{
    if (response->left)
        return STEP_MORE;
    peer->transfers.packed.pieces_to_send -= response->read.head.count;
    free(response);
    return STEP_DONE;
}

/* Checks the pieces from the cursor on. */
static void resolve(xfer_agent *agent, struct response *response)
{
    struct cursor *cursor = &response->cursor;
    size_t done = (size_t)(cursor->piece - response->pieces), rest = response->read.head.count - done;
    cursor->end = cursor->piece + resolve_pieces(agent, response->wire + done, rest, XFER_READ,
                                                 response->pieces + done, &response->status);
    response->withdrawals = agent->regions.withdrawals;
    response->left = response->staging_reader = 0;
    for (const struct piece *piece = cursor->piece; piece < cursor->end; piece++) {
        response->left += piece->length;
        response->on_gpu |= piece->device != 0;
    }
    response->left -= cursor_at_end(cursor) ? 0 : cursor->offset;
}

/* Sends one frame, or returns false if the transport is full. The last frame carries the status, and ends
 * `send`, which may be NULL. */
static bool send_frame(xfer_peer *peer, struct response *response, struct cursor *from,
                       uint64_t *staging_reader, xfer_request *send)
{
    size_t length = sizeof(struct frame_head) + MIN(response->left, peer->transport->chunk);
    struct frame_head *head = packed_reserve(peer, from, &length);
    if (!head)
        return false;
    if (!response->on_gpu) {
        packed_fill(peer, from, head + 1, length - sizeof *head);
    } else if (staging_gather(&peer->agent->gpus, staging_reader, from, head + 1, length - sizeof *head)) {
        log_line(&peer->agent->settings.log, XFER_LOG_ERROR, "cannot serve a read of peer %s: %s", peer->name,
                 xfer_error());
        *head = (struct frame_head){FRAME_READ_RESPONSE, FLAG_LAST, 0, -EIO};
        peer_commit(peer, sizeof *head, NULL);
        response->left = 0;
        response->status = -EIO;
        return true;
    }
    response->left -= length - sizeof *head;
    *head = (struct frame_head){.type = FRAME_READ_RESPONSE, .flags = response->left ? 0 : FLAG_LAST};
    if (!response->left && response->status) {
        head->status = response->status;
        head->count = (uint16_t)(response->cursor.end - response->pieces);
    }
    if (response->left || !send) {
        peer_commit(peer, length, NULL);
        return true;
    }
    send->in_transport = true;
    if (peer_commit(peer, length, &send->outgoing.node))
        request_end(send);
    return true;
}

static enum step respond_from_regions(xfer_peer *peer, struct outgoing *outgoing)
{
    struct response *response = CONTAINER(outgoing, struct response, outgoing);
    if (response->withdrawals != peer->agent->regions.withdrawals)
        resolve(peer->agent, response);
    uint64_t left = response->left;
    if (!send_frame(peer, response, &response->cursor, &response->staging_reader, NULL))
        return STEP_NO_ROOM;
    if (response->status != -EIO)
        count_served(peer, COUNT_GET_AS_OWNER, left - response->left,
                     !response->left && !response->status && response->read.head.flags & FLAG_LAST);
    if (response->status && !response->left)
        count_failure(&peer->counters, REFUSED_ACCESS, response->status);
    return after_sending(peer, response);
}

/* The pieces of a rendezvous follow each other, so only where they end and how much is left matter. */
static uint64_t end_in_rendezvous(const struct response *response)
{
    const struct wire_piece *last = &response->wire[response->read.head.count - 1];
    return last->offset + last->length;
}

static enum step respond_from_send(xfer_peer *peer, struct outgoing *outgoing)
{
    struct response *response = CONTAINER(outgoing, struct response, outgoing);
    uint64_t end = end_in_rendezvous(response);
    xfer_request *send = rendezvous_send(peer, response->read.id);
    struct cursor from = {0};
    if (send && send->flags & ON_GPU && forbids_staging(peer->agent)) {
        response->status = -ENOTSUP;
        request_refuse_staging(send, "the receiver cannot read this buffer directly");
        send = NULL;
    }
    if (send && response->left <= end && end <= send->send.length) {
        from = cursor_over(send->pieces, send->piece_count);
        cursor_skip(&from, end - response->left);
        peer->info.method = peer->transport->kind->packed_name;
    } else {
        send = NULL;
        response->left = 0;
        response->status = response->status ? response->status : -ECANCELED;
    }
    response->on_gpu = send && send->flags & ON_GPU;
    if (!send_frame(peer, response, &from, send ? &send->staging_reader : NULL,
                    response->read.head.flags & FLAG_LAST ? send : NULL))
        return STEP_NO_ROOM;
    if (send && response->status == -EIO)
        request_fail(send, -EIO);
    return after_sending(peer, response);
}

void on_read(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_pieces *read = frame;
    size_t count = read->head.count, listed = length - sizeof *read;
    bool of_send = read->head.flags & FLAG_RENDEZVOUS;
    if (!count || count > READ_PIECES || listed != count * sizeof(struct wire_piece) ||
        peer->transfers.packed.pieces_to_send > PIECES_TO_SEND_MAX) {
        peer_break_protocol(peer, "a read is malformed, or beyond its window");
        return;
    }
    struct response *response = malloc(sizeof *response + count * sizeof *response->pieces + listed);
    if (!response) {
        peer_break(peer, -ENOMEM, "out of memory for its read");
        return;
    }
    *response = (struct response){
        .outgoing = {.step = of_send ? respond_from_send : respond_from_regions, .allocated = true},
        .read = *read,
        .cursor = {response->pieces, response->pieces, 0}};
    response->wire = memcpy(response->pieces + count, read + 1, listed);
    list_init(&response->outgoing.node);
    if (of_send)
        response->left = end_in_rendezvous(response) - response->wire[0].offset;
    else
        resolve(peer->agent, response);
    peer->transfers.packed.pieces_to_send += count;
    /* Responding within this call is quicker, unless waiting until after it saves a copy. */
    outbox_add(peer, QUEUE_RESPONSES, &response->outgoing, !packed_could_skip_copy(peer, response->left));
}
