/* A peer's state, and the queues of what is to be sent to it. */
#pragma once
#include "agent/objects/agent.h"
#include "agent/objects/frames.h"

enum pumped {
    PUMPED_ALL,  /* it has left the queue, and may be gone */
    PUMPED_SOME, /* it has more */
    PUMPED_NONE, /* it waits, and so does its queue, until outbox_resume */
};

struct outgoing {
    struct list node;
    /* Called while it is in no queue. */
    enum pumped (*pump)(xfer_peer *peer, struct outgoing *outgoing);
    bool allocated; /* by malloc, and freed when it is dropped */
};

/* No queue waits behind another. */
enum queue {
    QUEUE_ORDERED,   /* messages and notes */
    QUEUE_ANSWERS,   /* to the peer's asks, in their order */
    QUEUE_TRANSFERS, /* ours, which take turns */
    QUEUES
};

enum closing { NOT_CLOSING, CLOSING_DRAINS, CLOSING_FINISHED };

struct xfer_peer {
    xfer_agent *agent;
    struct transport *transport; /* one of the next two */
    struct shm_link *shm;
    struct net *net;
    bool sendable;
    int refusal; /* of new posts; 0 while connecting or open */
    int status;  /* why it has to end, or has */
    size_t references;
    struct list requests;

    struct list queues[QUEUES];
    struct task pump;
    bool answers_first, turn_over;
    unsigned transfer_steps;

    uint64_t credit, credit_to_return, credit_used;
    uint64_t eager_below;
    struct map pending_sends; /* a count for each channel */
    size_t pending_send_weight, offer_weight;
    struct list fresh_receives; /* from it alone, and not hashed yet */
    struct list messages;       /* unexpected and unclaimed */
    struct list active;         /* messages for handlers */
    struct task run_handlers;
    bool handler_busy, absorbing;
    uint64_t absorbed; /* bytes */
    uint64_t receives_ended, close_after;

    struct list asks;
    size_t ask_cost, helps, answer_cost;
    bool helpless; /* it cannot copy into this process */
    struct list regions, holders, finder_node;
    struct range *addressed;        /* regions granted by address */
    struct memory_share next_share; /* for the grant that follows */
    size_t lookups, fences, fences_owed;
    struct timer settle, native_retry;
    uint64_t native_patience;
    bool started_since_fence;
    struct list native_ops;
    size_t updates; /* sent and not answered */
    struct list unflushed;
    struct {
        struct list node;
        int status;
        char *error;
    } unreported; /* the first failure of a request that nobody watched */

    struct session *session;
    uint64_t incarnation;
    uint64_t session_listener, dial_listener; /* ours that it came through, and its own that we go through */
    unsigned char address[XFER_ADDRESS_SIZE];
    uint64_t dial_deadline;
    enum closing closing;
    bool connected, ended, quiet; /* quiet: it can no longer touch our memory */
    bool gone;                    /* the control side has said so */
    bool finished;                /* it sent FRAME_FINISH */
    bool graceful;
    bool held, released; /* by the user */
    size_t connects;
    struct task review; /* moves it towards its end */
    struct task tell_connected, tell_closed;
    struct timer ending;
    int doom; /* the status that it gets when `ending` fires */
    uint64_t packets_at_doom;
    struct list node, unseen_node;
    struct map_node incarnation_node, name_node;
    bool by_incarnation, by_name;

    xfer_peer_info info; /* the counters, the method and the context */
    char name[XFER_MAX_NAME + 1];
    char reason[ERROR_MAX];
    char *devices;
};

xfer_peer *peer_create(xfer_agent *agent, uint64_t incarnation);
void peer_free(xfer_peer *peer);

static inline xfer_peer *peer_get(xfer_peer *peer)
{
    peer->references++;
    return peer;
}

static inline void peer_put(xfer_peer *peer)
{
    if (!--peer->references)
        peer_free(peer);
}

/* The user is being given this handle. */
static inline void peer_hold(xfer_peer *peer)
{
    if (peer->held || peer->released)
        return;
    peer_get(peer)->held = true;
    list_remove(&peer->unseen_node);
}

void peer_forget_incarnation(xfer_peer *peer);
void peer_forget_name(xfer_peer *peer);

static inline void peer_review(xfer_peer *peer)
{
    if (!peer->quiet)
        task_queue(&peer->agent->loop.deferred, &peer->review);
}

/* The peer ends in the next review, and its frames are ignored from now on. The first reason counts. */
void peer_break(xfer_peer *peer, int status, const char *reason);
void peer_break_protocol(xfer_peer *peer, const char *what);
/* Sets the sentence, and returns peer->refusal. */
int peer_refuse(const xfer_peer *peer);

/* Every frame that is reserved must be committed. */
static inline void *peer_reserve(xfer_peer *peer, size_t least, size_t *length)
{
    return peer->transport->reserve(peer->transport, least, length);
}

static inline bool peer_commit(xfer_peer *peer, size_t length, struct list *receipt)
{
    return peer->transport->commit(peer->transport, length, receipt);
}

/* Whether to write this much of a frame past the cache. */
static inline bool peer_streams(const xfer_peer *peer, size_t length)
{
    return length >= SHM_STREAMED_FRAME && peer->shm;
}

static inline bool outbox_is_clear(const xfer_peer *peer, enum queue queue)
{
    return usually(peer->sendable && list_empty(&peer->queues[queue]));
}

/* With `eagerly`, it is pumped once right now if nothing is ahead of it. */
void outbox_add(xfer_peer *peer, enum queue queue, struct outgoing *outgoing, bool eagerly);
void outbox_resume(xfer_peer *peer);

/* For a pump that took long: look at what has arrived before pumping this queue again. */
static inline void outbox_end_turn(xfer_peer *peer)
{
    peer->turn_over = true;
}

bool outbox_is_empty(const xfer_peer *peer);
void outbox_drop_all(xfer_peer *peer);
/* Sends a copy of a frame, in order. Without memory for that, the peer breaks. */
void outbox_frame(xfer_peer *peer, const void *frame, size_t length, const void *tail, size_t tail_length);
void outbox_note(xfer_peer *peer, struct frame_head head, uint64_t id, uint64_t value);
void outbox_open(xfer_peer *peer);
