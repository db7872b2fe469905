#include "agent/objects/peer.h"
#include <stdlib.h>

/* The most steps that one queue takes in a pass, so that other peers and other threads get their turn. A bulk
 * step is one after which its work has more to do. */
#define BULK_STEPS 4
#define SMALL_STEPS 256
/* A transfer goes to the back after this many steps. So most end in the order posted, but a huge one does not
 * hold up the rest. */
#define STEPS_IN_A_ROW 32
#define STEPS_IN_A_ROW_AT_A_WINDOW 8 /* where a step is a megabyte or two */

static void schedule(xfer_peer *peer)
{
    if (peer->outbox.started && !outbox_is_empty(peer))
        task_queue(&peer->agent->loop.deferred, &peer->outbox.task);
}

static enum step step_transfer(xfer_peer *peer, struct outgoing *transfer)
{
    enum step step = transfer->step(peer, transfer);
    return step == STEP_NO_ROOM ? outbox_park(&peer->outbox.room.parked, transfer) : step;
}

static enum step step_in(xfer_peer *peer, enum queue queue, struct outgoing *outgoing)
{
    return queue == QUEUE_TRANSFERS ? step_transfer(peer, outgoing) : outgoing->step(peer, outgoing);
}

static void put_back(struct list *queue, struct outgoing *outgoing, bool at_the_back)
{
    list_remove(&outgoing->node); /* a wait queue may have been woken during its own turn */
    (at_the_back ? list_append : list_prepend)(queue, &outgoing->node);
}

static enum step step_parked(xfer_peer *peer, struct outgoing *proxy)
{
    struct outbox *outbox = &peer->outbox;
    struct wait_queue *queue = CONTAINER(proxy, struct wait_queue, proxy);
    int free_steps = queue->has_own_turn ? BULK_STEPS : 0;
    for (int steps = 0; !list_empty(&queue->parked); steps++) {
        if (steps == SMALL_STEPS || outbox->turn_over || !outbox->started)
            return STEP_MORE;
        struct outgoing *first = LIST_POP(&queue->parked, struct outgoing, node);
        outbox->stepping = queue;
        enum step step = step_transfer(peer, first);
        outbox->stepping = NULL;
        if (step == STEP_MORE) {
            unsigned turn = queue == &outbox->room ? STEPS_IN_A_ROW : STEPS_IN_A_ROW_AT_A_WINDOW;
            put_back(&queue->parked, first, ++queue->steps % turn == 0);
            if (!free_steps--)
                return STEP_MORE;
        }
        bool parked_here_again = step == STEP_PARKED && queue->parked.prev == &first->node;
        if (parked_here_again) {
            put_back(&queue->parked, first, false);
            break;
        }
    }
    return STEP_DONE;
}

/* Returns whether there is more to do at once. */
static bool run_queue(xfer_peer *peer, enum queue which)
{
    struct outbox *outbox = &peer->outbox;
    struct list *queue = &outbox->queues[which];
    int bulk_steps = 0;
    outbox->turn_over = false;
    for (int steps = 0; steps < SMALL_STEPS && !outbox->turn_over; steps++) {
        if (list_empty(queue) || !outbox->started)
            return false;
        struct outgoing *first = LIST_POP(queue, struct outgoing, node);
        enum step step = step_in(peer, which, first);
        if (step == STEP_NO_ROOM) {
            put_back(queue, first, false);
            return false;
        }
        if (step == STEP_MORE) {
            outbox->turn_over |= ++bulk_steps == BULK_STEPS;
            put_back(queue, first,
                     which == QUEUE_TRANSFERS && ++outbox->transfer_steps % STEPS_IN_A_ROW == 0);
        }
    }
    return true;
}

static void run(struct task *task)
{
    xfer_peer *peer = CONTAINER(task, xfer_peer, outbox.task);
    bool more = run_queue(peer, QUEUE_ORDERED);
    /* Responses and puts can each fill the transport, so they take turns at going first. */
    bool responses_first = peer->outbox.responses_first = !peer->outbox.responses_first;
    more |= run_queue(peer, responses_first ? QUEUE_RESPONSES : QUEUE_TRANSFERS);
    more |= run_queue(peer, responses_first ? QUEUE_TRANSFERS : QUEUE_RESPONSES);
    if (more)
        schedule(peer);
    if (peer->refusal && outbox_is_empty(peer))
        peer_schedule_review(peer);
}

void wait_queue_init(struct wait_queue *queue)
{
    *queue = (struct wait_queue){.proxy.step = step_parked};
    list_init(&queue->parked);
    list_init(&queue->proxy.node);
}

void outbox_init(xfer_peer *peer)
{
    for (int queue = 0; queue < QUEUES; queue++)
        list_init(&peer->outbox.queues[queue]);
    task_init(&peer->outbox.task, run);
    wait_queue_init(&peer->outbox.room);
}

void outbox_start(xfer_peer *peer)
{
    peer->outbox.started = true;
    schedule(peer);
}

void outbox_stop(xfer_peer *peer)
{
    peer->outbox.started = false;
}

void outbox_drop_all(xfer_peer *peer)
{
    list_remove(&peer->outbox.task.node);
    for (int queue = 0; queue < QUEUES; queue++)
        LIST_EACH (outgoing, &peer->outbox.queues[queue], struct outgoing, node) {
            list_remove(&outgoing->node);
            if (outgoing->allocated)
                free(outgoing);
        }
}

bool outbox_is_empty(const xfer_peer *peer)
{
    const struct list *queues = peer->outbox.queues;
    return list_empty(&queues[QUEUE_ORDERED]) && list_empty(&queues[QUEUE_RESPONSES]) &&
           list_empty(&queues[QUEUE_TRANSFERS]);
}

void outbox_add(xfer_peer *peer, enum queue queue, struct outgoing *outgoing, bool eagerly)
{
    enum step step = eagerly && outbox_is_clear(peer, queue) ? step_in(peer, queue, outgoing) : STEP_MORE;
    if (step == STEP_DONE || step == STEP_PARKED)
        return;
    list_append(&peer->outbox.queues[queue], &outgoing->node);
    schedule(peer);
}

void outbox_remove(xfer_peer *peer, struct outgoing *outgoing)
{
    if (!list_linked(&outgoing->node))
        return;
    list_remove(&outgoing->node);
    outbox_resume(peer); /* what came after it may need less room */
}

void outbox_resume(xfer_peer *peer)
{
    outbox_wake(peer, &peer->outbox.room);
    schedule(peer);
}

bool outbox_room_is_awaited(const xfer_peer *peer)
{
    return !list_empty(&peer->outbox.room.parked) && peer->outbox.stepping != &peer->outbox.room;
}

void outbox_count_long_step(xfer_peer *peer)
{
    /* Rounding up lands on the end of the turn, where adding could step over it. */
    peer->outbox.transfer_steps |= STEPS_IN_A_ROW / STEPS_IN_A_ROW_AT_A_WINDOW - 1;
}

void outbox_end_turn(xfer_peer *peer)
{
    peer->outbox.turn_over = true;
}

/* Those that were parked go first, since they were posted first. */
void outbox_wake(xfer_peer *peer, struct wait_queue *queue)
{
    if (list_empty(&queue->parked) || list_linked(&queue->proxy.node))
        return;
    list_prepend(&peer->outbox.queues[QUEUE_TRANSFERS], &queue->proxy.node);
    schedule(peer);
}

void outbox_wake_all(xfer_peer *peer, struct list *parked)
{
    list_splice(peer->outbox.queues[QUEUE_TRANSFERS].next, parked);
    schedule(peer);
}
