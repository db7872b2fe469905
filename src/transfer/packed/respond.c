/* Served reads, at the owner: check each piece, and stream it or copy it across. */
#include "transfer/transfer.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The asker's window allows fewer pieces than this. */
#define ANSWER_PIECES_MAX (2 * READ_WINDOW / READ_PIECE_COST)

_Static_assert(HELP_PIECES <= COPY_VECTORS_MAX, "one help is one copy");

struct answer {
    struct outgoing outgoing;
    struct frame_pieces ask;
    const struct wire_piece *wire;
    uint64_t withdrawals; /* when the pieces were resolved */
    uint64_t left;        /* up to the first piece that is refused */
    bool on_gpu;
    uint64_t reader; /* for staging_gather */
    int status;
    struct cursor cursor; /* ends at that piece */
    struct piece pieces[];
};

static enum pumped answered(xfer_peer *peer, struct answer *answer)
{
    peer->answer_cost -= answer->ask.head.count;
    free(answer);
    return PUMPED_ALL;
}

/* From the cursor on. */
static void resolve(xfer_agent *agent, struct answer *answer)
{
    struct cursor *cursor = &answer->cursor;
    size_t done = (size_t)(cursor->piece - answer->pieces);
    unsigned right =
        answer->ask.head.flags & FLAG_WRITE && answer->ask.head.type == FRAME_HELP ? XFER_WRITE : XFER_READ;
    cursor->end = cursor->piece + resolve_pieces(agent, answer->wire + done, answer->ask.head.count - done,
                                                 right, answer->pieces + done, &answer->status);
    answer->withdrawals = agent->withdrawals;
    answer->left = answer->reader = 0;
    for (const struct piece *piece = cursor->piece; piece < cursor->end; piece++) {
        answer->left += piece->length;
        answer->on_gpu |= piece->device != 0;
    }
    answer->left -= cursor_at_end(cursor) ? 0 : cursor->offset;
}

/* Returns false if the transport is full. The last frame carries the status. */
static bool send_some(xfer_peer *peer, struct answer *answer, struct cursor *from, uint64_t *reader,
                      xfer_request *then_ends)
{
    size_t length = sizeof(struct frame_head) + MIN(answer->left, peer->transport->chunk);
    peer_aim(peer, from);
    struct frame_head *head = peer_reserve(peer, MIN(length, KIB), &length);
    if (!head)
        return false;
    if (!answer->on_gpu) {
        peer_end_frame(peer, from, head + 1, length - sizeof *head);
    } else if (staging_gather(&peer->agent->gpus, reader, from, head + 1, length - sizeof *head)) {
        log_line(&peer->agent->settings.log, XFER_LOG_ERROR, "cannot answer peer %s: %s", peer->name,
                 xfer_error());
        *head = (struct frame_head){FRAME_READ_RESPONSE, FLAG_LAST, 0, -EIO};
        peer_commit(peer, sizeof *head, NULL);
        answer->left = 0;
        answer->status = -EIO;
        return true;
    }
    answer->left -= length - sizeof *head;
    *head = (struct frame_head){.type = FRAME_READ_RESPONSE, .flags = answer->left ? 0 : FLAG_LAST};
    if (!answer->left && answer->status) {
        head->status = answer->status;
        head->count = (uint16_t)(answer->cursor.end - answer->pieces);
    }
    if (answer->left || !then_ends) {
        peer_commit(peer, length, NULL);
        return true;
    }
    then_ends->staged = true;
    if (peer_commit(peer, length, &then_ends->outgoing.node))
        request_end(then_ends);
    return true;
}

static enum pumped pump_regions(xfer_peer *peer, struct outgoing *outgoing)
{
    struct answer *answer = CONTAINER(outgoing, struct answer, outgoing);
    if (answer->withdrawals != peer->agent->withdrawals)
        resolve(peer->agent, answer);
    if (!send_some(peer, answer, &answer->cursor, &answer->reader, NULL))
        return PUMPED_NONE;
    return answer->left ? PUMPED_SOME : answered(peer, answer);
}

static xfer_request *send_asked_for(const xfer_peer *peer, const struct answer *answer)
{
    xfer_request *send = request_find_for(peer, answer->ask.id, &offered);
    return send && !send->staged ? send : NULL;
}

/* The pieces of an offer follow each other, so only their first offset and their sum matter. */
static enum pumped pump_offer(xfer_peer *peer, struct outgoing *outgoing)
{
    struct answer *answer = CONTAINER(outgoing, struct answer, outgoing);
    const struct wire_piece *last = &answer->wire[answer->ask.head.count - 1];
    uint64_t end = last->offset + last->length;
    xfer_request *send = send_asked_for(peer, answer);
    struct cursor from = {0};
    if (send && answer->left <= end && end <= send->send.length) {
        from = cursor_over(send->pieces, send->piece_count);
        cursor_skip(&from, end - answer->left);
        peer->info.method = peer->shm ? "ring" : "served";
    } else {
        send = NULL;
        answer->left = 0;
        answer->status = -ECANCELED;
    }
    answer->on_gpu = send && send->flags & ON_GPU;
    if (!send_some(peer, answer, &from, send ? &send->reader : NULL,
                   answer->ask.head.flags & FLAG_LAST ? send : NULL))
        return PUMPED_NONE;
    if (send && answer->status == -EIO)
        request_fail(send, -EIO);
    return answer->left ? PUMPED_SOME : answered(peer, answer);
}

static int resolve_in_offer(const xfer_peer *peer, struct answer *answer)
{
    const xfer_request *send = send_asked_for(peer, answer);
    if (!send || !send->send.direct || send->flags & ON_GPU || answer->ask.head.flags & FLAG_WRITE)
        return -ECANCELED;
    for (size_t i = 0; i < answer->ask.head.count; i++) {
        struct wire_piece piece = answer->wire[i];
        if (piece.offset > send->send.length || piece.length > send->send.length - piece.offset)
            return -ERANGE;
        answer->pieces[i] =
            (struct piece){.local = send->pieces->local + piece.offset, .length = piece.length};
    }
    return 0;
}

static int help(xfer_peer *peer, struct answer *answer)
{
    size_t count = answer->ask.head.count, length = 0;
    const struct wire_number *addresses = (const void *)(answer->wire + count);
    struct iovec ours[HELP_PIECES], theirs[HELP_PIECES];
    if (answer->ask.head.flags & FLAG_RENDEZVOUS)
        answer->status = resolve_in_offer(peer, answer);
    else
        resolve(peer->agent, answer);
    if (answer->status || answer->on_gpu)
        return answer->status ? answer->status : -EFAULT;
    const struct wire_memfd *memfd = (const void *)(addresses + count);
    char *mapped = memfd->inode ? shm_map_helped(peer->shm, memfd->fd, memfd->inode, memfd->length) : NULL;
    bool into_ours = answer->ask.head.flags & FLAG_WRITE, copied = true;
    for (size_t i = 0; i < count; i++) {
        uint64_t offset = addresses[i].value - memfd->address;
        if (mapped && (offset > memfd->length || answer->pieces[i].length > memfd->length - offset))
            return -ERANGE;
        ours[i] = (struct iovec){answer->pieces[i].local, answer->pieces[i].length};
        theirs[i] = (struct iovec){mapped ? mapped + offset : (char *)(uintptr_t)addresses[i].value,
                                   answer->pieces[i].length};
        length += answer->pieces[i].length;
    }
    if (!shm_access_begin(peer->shm))
        return -EAGAIN;
    if (mapped)
        copy_vectors(into_ours ? ours : theirs, into_ours ? theirs : ours, count,
                     answer->ask.head.flags & FLAG_STREAMING);
    else
        copied = shm_copy(peer->shm, !into_ours, ours, theirs, count, length);
    shm_access_end(peer->shm);
    return copied ? 0 : peer->shm->cma_denied ? -EPERM : -EFAULT;
}

static enum pumped pump_help(xfer_peer *peer, struct outgoing *outgoing)
{
    struct answer *answer = CONTAINER(outgoing, struct answer, outgoing);
    size_t length = sizeof(struct frame_head);
    struct frame_head *head = peer_reserve(peer, length, &length);
    if (!head)
        return PUMPED_NONE;
    int status = help(peer, answer);
    *head = (struct frame_head){FRAME_READ_RESPONSE, FLAG_LAST, 0, status};
    peer_commit(peer, length, NULL);
    return answered(peer, answer);
}

void on_ask(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_pieces *ask = frame;
    bool is_help = ask->head.type == FRAME_HELP;
    size_t count = ask->head.count, listed = length - sizeof *ask;
    size_t each = sizeof(struct wire_piece) + (is_help ? sizeof(struct wire_number) : 0);
    if (!count || count > (is_help ? HELP_PIECES : READ_PIECES) ||
        listed != count * each + (is_help ? sizeof(struct wire_memfd) : 0) || (is_help && !peer->shm) ||
        peer->answer_cost > ANSWER_PIECES_MAX) {
        peer_break_protocol(peer, "a read is malformed, or beyond its window");
        return;
    }
    struct answer *answer = malloc(sizeof *answer + count * sizeof *answer->pieces + listed);
    if (!answer) {
        peer_break(peer, -ENOMEM, "out of memory for its read");
        return;
    }
    *answer = (struct answer){.outgoing = {.pump = is_help ? pump_help : pump_regions, .allocated = true},
                              .ask = *ask,
                              .cursor = {answer->pieces, answer->pieces, 0}};
    answer->wire = memcpy(answer->pieces + count, ask + 1, listed);
    list_init(&answer->outgoing.node);
    if (!is_help && ask->head.flags & FLAG_RENDEZVOUS) {
        answer->outgoing.pump = pump_offer;
        answer->left =
            answer->wire[count - 1].offset + answer->wire[count - 1].length - answer->wire[0].offset;
    } else if (!is_help) {
        resolve(peer->agent, answer);
    }
    peer->answer_cost += count;
    /* A provider takes no tail while it is delivering, as it is now. */
    bool has_tail = peer->net && answer->left >= NET_CHUNK && net_tail_max(peer->net);
    outbox_add(peer, QUEUE_ANSWERS, &answer->outgoing, !has_tail);
}
