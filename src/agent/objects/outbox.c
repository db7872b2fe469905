/* Feeding a peer's transport from its queues. */
#include "agent/objects/peer.h"
#include <stdlib.h>
#include <string.h>

/* Of bulk data, in one pass, so that other peers and other threads get their turn. */
#define BULK_STEPS 4
#define SMALL_STEPS 256
/* Transfers mostly end in the order posted, but a huge one does not hold up the rest. */
#define STEPS_IN_A_ROW 32

struct stored_frame {
    struct outgoing outgoing;
    size_t length;
    unsigned char bytes[];
};

void outbox_resume(xfer_peer *peer)
{
    if (peer->sendable && !outbox_is_empty(peer))
        task_queue(&peer->agent->loop.deferred, &peer->pump);
}

/* Returns whether there is more to do at once. */
static bool pump_queue(xfer_peer *peer, enum queue which)
{
    struct list *queue = &peer->queues[which];
    int bulk = 0;
    peer->turn_over = false;
    for (int step = 0; step < SMALL_STEPS && !peer->turn_over; step++) {
        if (list_empty(queue) || !peer->sendable)
            return false;
        struct outgoing *outgoing = LIST_POP(queue, struct outgoing, node);
        enum pumped pumped = outgoing->pump(peer, outgoing);
        if (pumped == PUMPED_ALL)
            continue;
        if (pumped == PUMPED_NONE) {
            list_prepend(queue, &outgoing->node);
            return false;
        }
        peer->turn_over |= ++bulk == BULK_STEPS;
        bool rotate = which == QUEUE_TRANSFERS && ++peer->transfer_steps % STEPS_IN_A_ROW == 0;
        (rotate ? list_append : list_prepend)(queue, &outgoing->node);
    }
    return true;
}

static void pump(struct task *task)
{
    xfer_peer *peer = CONTAINER(task, xfer_peer, pump);
    /* Answers and puts both fill the transport, so they take turns at going first. */
    bool more = pump_queue(peer, QUEUE_ORDERED);
    peer->answers_first = !peer->answers_first;
    more |= pump_queue(peer, peer->answers_first ? QUEUE_ANSWERS : QUEUE_TRANSFERS);
    more |= pump_queue(peer, peer->answers_first ? QUEUE_TRANSFERS : QUEUE_ANSWERS);
    if (more)
        outbox_resume(peer);
    if (peer->closing && outbox_is_empty(peer))
        peer_review(peer);
}

void outbox_open(xfer_peer *peer)
{
    for (int queue = 0; queue < QUEUES; queue++)
        list_init(&peer->queues[queue]);
    task_init(&peer->pump, pump);
}

void outbox_add(xfer_peer *peer, enum queue queue, struct outgoing *outgoing, bool eagerly)
{
    if (eagerly && outbox_is_clear(peer, queue) && outgoing->pump(peer, outgoing) == PUMPED_ALL)
        return;
    list_append(&peer->queues[queue], &outgoing->node);
    outbox_resume(peer);
}

bool outbox_is_empty(const xfer_peer *peer)
{
    return list_empty(&peer->queues[QUEUE_ORDERED]) && list_empty(&peer->queues[QUEUE_ANSWERS]) &&
           list_empty(&peer->queues[QUEUE_TRANSFERS]);
}

void outbox_drop_all(xfer_peer *peer)
{
    list_remove(&peer->pump.node);
    for (int queue = 0; queue < QUEUES; queue++)
        LIST_EACH (outgoing, &peer->queues[queue], struct outgoing, node) {
            list_remove(&outgoing->node);
            if (outgoing->allocated)
                free(outgoing);
        }
}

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

static enum pumped pump_stored(xfer_peer *peer, struct outgoing *outgoing)
{
    struct stored_frame *stored = CONTAINER(outgoing, struct stored_frame, outgoing);
    if (!send_now(peer, stored->bytes, stored->length, NULL, 0))
        return PUMPED_NONE;
    free(stored);
    return PUMPED_ALL;
}

void outbox_frame(xfer_peer *peer, const void *frame, size_t length, const void *tail, size_t tail_length)
{
    if (peer->status ||
        (outbox_is_clear(peer, QUEUE_ORDERED) && send_now(peer, frame, length, tail, tail_length)))
        return;
    struct stored_frame *stored = malloc(sizeof *stored + length + tail_length);
    if (!stored) {
        peer_break(peer, -ENOMEM, "out of memory for a frame to it");
        return;
    }
    *stored = (struct stored_frame){{.pump = pump_stored, .allocated = true}, length + tail_length};
    join(stored->bytes, frame, length, tail, tail_length);
    outbox_add(peer, QUEUE_ORDERED, &stored->outgoing, false);
}

void outbox_note(xfer_peer *peer, struct frame_head head, uint64_t id, uint64_t value)
{
    struct frame_note note = {head, id, value};
    outbox_frame(peer, &note, sizeof note, NULL, 0);
}
