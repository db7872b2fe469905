/* A peer's outbox: the work that is ready to go to it, and the wait queues of the work that is not.
 *
 * Work advances in steps. A transfer that cannot take its next step parks on the wait queue of the thing that
 * it lacks, such as a grant or room in a link's window, and the transfers behind it go on. */
#pragma once
#include "base/loop/loop.h"
#include <xfer.h>

enum step {
    STEP_DONE,    /* it has left the outbox, and may have been freed */
    STEP_MORE,    /* it made progress, and has more to do */
    STEP_PARKED,  /* it made none, and has called outbox_park */
    STEP_NO_ROOM, /* it made none, because the transport is full */
};

/* One piece of work: a request, a response to the peer's read, or a stored frame. */
struct outgoing {
    struct list node;
    /* Called while it is in no queue. */
    enum step (*step)(xfer_peer *peer, struct outgoing *outgoing);
    bool allocated; /* by malloc, so the outbox frees it if the peer ends first */
};

/* Transfers that wait for one shared thing. When woken they take steps, oldest first, until one parks here
 * again. So a wake-up costs no more with a thousand waiting than with one. */
struct wait_queue {
    struct list parked;
    struct outgoing proxy; /* stands in for them in QUEUE_TRANSFERS */
    unsigned steps;
    bool
        has_own_turn; /* its first few bulk steps do not use up the peer's turn, which other links need too */
};

/* No queue waits behind another. In the first two, order matters, so a full transport stops the queue. */
enum queue {
    QUEUE_ORDERED,   /* messages, atomics and notes */
    QUEUE_RESPONSES, /* to the peer's read requests */
    QUEUE_TRANSFERS, /* our puts, gets and rendezvous reads, which take turns */
    QUEUES
};

struct outbox {
    bool started; /* the transport is up, and the peer is there to read */
    bool responses_first, turn_over;
    unsigned transfer_steps;
    struct list queues[QUEUES];
    struct task task;
    struct wait_queue room;            /* for room in the transport */
    const struct wait_queue *stepping; /* whose transfer is taking a step, or NULL */
};

void outbox_init(xfer_peer *peer);
void outbox_start(xfer_peer *peer);
void outbox_stop(xfer_peer *peer);
void outbox_drop_all(xfer_peer *peer);
bool outbox_is_empty(const xfer_peer *peer);

/* With `eagerly`, it takes its first step within this call if nothing is ahead of it. */
void outbox_add(xfer_peer *peer, enum queue queue, struct outgoing *outgoing, bool eagerly);
/* Takes it out of whichever queue it is in, if any. */
void outbox_remove(xfer_peer *peer, struct outgoing *outgoing);
/* The transport may have room again. */
void outbox_resume(xfer_peer *peer);
/* Whether other transfers are in line for room in the transport, ahead of the one that is taking a step. */
bool outbox_room_is_awaited(const xfer_peer *peer);
/* For a step that took long: the loop looks at what has arrived before this queue goes on. */
void outbox_end_turn(xfer_peer *peer);
/* This step has moved a megabyte or two, so its transfer gets as few steps in a row as one at a window. */
void outbox_count_long_step(xfer_peer *peer);

void wait_queue_init(struct wait_queue *queue);
void outbox_wake(xfer_peer *peer, struct wait_queue *queue);
/* Makes every transfer of a plain list ready. It is for a thing that they can all have at once. */
void outbox_wake_all(xfer_peer *peer, struct list *parked);

static inline enum step outbox_park(struct list *parked, struct outgoing *outgoing)
{
    list_append(parked, &outgoing->node);
    return STEP_PARKED;
}
