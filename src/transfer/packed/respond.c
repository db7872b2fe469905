/* Packed reads, at the owner: it checks each piece of a read request, and streams the bytes back. */
#include "transfer/packed/fetch.h"
#include "transfer/packed/packed.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The initiator asks for fewer than this in each window, even with the reads that pass it. */
#define PIECES_TO_SEND_MAX ((size_t)2 * READ_PIECES_IN_FLIGHT * READ_WINDOWS)

struct response {
    struct outgoing outgoing; /* first, since it is freed by this */
    struct frame_pieces read; /* the head of the read request */
    const struct wire_piece *wire;
    uint64_t withdrawals; /* the agent's count, when the pieces were resolved */
    uint64_t left;        /* bytes to send, up to the first piece that is refused */
    struct fetch *fetch;  /* if it has GPU memory */
    int status;
    struct cursor cursor; /* ends at that piece */
    struct piece pieces[];
};

static enum step after_sending(xfer_peer *peer, struct response *response)
{
    if (response->left)
        return STEP_MORE;
    peer->transfers.packed.pieces_to_send -= response->read.head.count;
    if (response->fetch)
        fetch_close(response->fetch);
    free(response);
    return STEP_DONE;
}

static void give_up(struct response *response, int status)
{
    response->cursor.end = response->cursor.piece;
    response->left = 0;
    response->status = status;
}

/* Checks the pieces from the cursor on. Returns whether any is GPU memory. */
static bool resolve(xfer_agent *agent, struct response *response)
{
    struct cursor *cursor = &response->cursor;
    size_t done = (size_t)(cursor->piece - response->pieces), rest = response->read.head.count - done;
    bool on_gpu = false;
    cursor->end = cursor->piece + resolve_pieces(agent, response->wire + done, rest, XFER_READ,
                                                 response->pieces + done, &response->status);
    response->withdrawals = agent->regions.withdrawals;
    response->left = 0;
    for (const struct piece *piece = cursor->piece; piece < cursor->end; piece++) {
        response->left += piece->length;
        on_gpu |= piece->device != 0;
    }
    response->left -= cursor_at_end(cursor) ? 0 : cursor->offset;
    return on_gpu;
}

static uint64_t hash_devices(const struct response *response)
{
    uint64_t sum = 0;
    for (const struct piece *piece = response->cursor.piece; piece < response->cursor.end; piece++)
        sum = map_mix(sum, piece->device + 1U);
    return sum;
}

/* A raw address may by now lie in another region, even in another kind of memory. */
NOT_INLINED static void resolve_again(xfer_agent *agent, struct response *response)
{
    uint64_t devices = hash_devices(response);
    if (resolve(agent, response) && !response->fetch)
        give_up(response, -ESTALE);
    else if (response->fetch && devices != hash_devices(response))
        fetch_restart(response->fetch, response->cursor, response->left);
}

/* Sends one frame, and returns STEP_MORE, unless it lacks something. The last frame carries the status, and
 * ends `send`, which may be NULL. */
static enum step send_frame(xfer_peer *peer, struct response *response, struct cursor *from,
                            xfer_request *send)
{
    int status = response->fetch && response->left
                     ? fetch_await(response->fetch, MIN(response->left, peer->transport->chunk))
                     : 0;
    if (status == -EINPROGRESS)
        return STEP_PARKED;
    if (status)
        give_up(response, status);
    size_t length = sizeof(struct frame_response) + MIN(response->left, peer->transport->chunk);
    struct frame_response *frame = packed_reserve(peer, from, &length);
    if (!frame)
        return STEP_NO_ROOM;
    if (response->fetch)
        staging_gather(&response->fetch->staging, from, frame + 1, length - sizeof *frame);
    else
        packed_fill(peer, from, frame + 1, length - sizeof *frame);
    response->left -= length - sizeof *frame;
    *frame = (struct frame_response){{.type = FRAME_READ_RESPONSE, .flags = response->left ? 0 : FLAG_LAST},
                                     response->read.first};
    if (!response->left && response->status) {
        frame->head.status = response->status;
        frame->head.count =
            response->status == -EIO ? 0 : (uint16_t)(response->cursor.end - response->pieces);
    }
    if (response->left || !send) {
        peer_commit(peer, length, NULL);
        return STEP_MORE;
    }
    send->in_transport = true;
    if (peer_commit(peer, length, &send->outgoing.node))
        request_end(send);
    return STEP_MORE;
}

static enum step respond_from_regions(xfer_peer *peer, struct outgoing *outgoing)
{
    struct response *response = CONTAINER(outgoing, struct response, outgoing);
    if (response->withdrawals != peer->agent->regions.withdrawals && response->status != -EIO)
        resolve_again(peer->agent, response);
    uint64_t left = response->left;
    enum step step = send_frame(peer, response, &response->cursor, NULL);
    if (step != STEP_MORE)
        return step;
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

/* The send that the response reads, and where in it, or NULL. */
static xfer_request *find_in_send(xfer_peer *peer, const struct response *response, struct cursor *from)
{
    uint64_t end = end_in_rendezvous(response);
    xfer_request *send = rendezvous_send(peer, response->read.id);
    if (!send || response->left > end || end > send->send.length)
        return NULL;
    *from = cursor_over(send->pieces, send->piece_count);
    cursor_skip(from, end - response->left);
    return send;
}

static enum step respond_from_send(xfer_peer *peer, struct outgoing *outgoing)
{
    struct response *response = CONTAINER(outgoing, struct response, outgoing);
    struct cursor from = {0};
    xfer_request *send = find_in_send(peer, response, &from);
    bool on_gpu = send && send->flags & ON_GPU;
    if (on_gpu && forbids_staging(peer->agent)) {
        response->status = -ENOTSUP;
        request_refuse_staging(send, "the receiver cannot read this buffer directly");
        send = NULL;
    }
    if (send && (!on_gpu || response->fetch)) {
        peer->info.method = peer->transport->kind->packed_name;
    } else {
        bool copy_failed = response->fetch && response->fetch->staging.status &&
                           response->fetch->staging.status != -ECANCELED;
        send = NULL;
        give_up(response, response->status ? response->status : copy_failed ? -EIO : -ECANCELED);
    }
    /* Responses from a GPU end in any order, so the receiver says when it has them all. */
    bool ends_send = response->read.head.flags & FLAG_LAST && !on_gpu;
    enum step step = send_frame(peer, response, &from, ends_send ? send : NULL);
    if (step != STEP_MORE)
        return step;
    if (send && response->status == -EIO)
        request_fail(send, -EIO);
    return after_sending(peer, response);
}

NOT_INLINED static void add_with_fetch(xfer_peer *peer, struct response *response, struct cursor from,
                                       xfer_request *send)
{
    response->fetch = fetch_open(peer, &response->outgoing, from, response->left, send);
    if (!response->fetch) {
        free(response);
        peer_break(peer, -ENOMEM, "out of memory for its read");
        return;
    }
    response->outgoing.allocated = false; /* fetches_drop frees it */
    outbox_add(peer, QUEUE_TRANSFERS, &response->outgoing, true);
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
    peer->transfers.packed.pieces_to_send += count;
    struct cursor from;
    xfer_request *send;
    if (of_send)
        response->left = end_in_rendezvous(response) - response->wire[0].offset;
    if (of_send && (send = find_in_send(peer, response, &from)) && send->flags & ON_GPU)
        add_with_fetch(peer, response, from, send);
    else if (!of_send && resolve(peer->agent, response))
        add_with_fetch(peer, response, response->cursor, NULL);
    else /* Responding within this call is quicker, unless waiting until after it saves a copy. */
        outbox_add(peer, QUEUE_RESPONSES, &response->outgoing, !packed_could_skip_copy(peer, response->left));
}
