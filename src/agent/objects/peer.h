/* A peer: what every layer may read, and one part for each layer, which only that layer touches. */
#pragma once
#include "agent/objects/agent.h"
#include "agent/objects/frames.h"
#include "agent/objects/life.h"

struct xfer_peer {
    xfer_agent *agent;
    struct transport *transport; /* NULL until there is a session, and again at the end */
    int refusal;                 /* what a new post returns; 0 until it is closing or broken */
    int status;                  /* why it ended; 0 until it is broken */
    size_t references;
    struct handle_slot *slot; /* for as long as it lives, since callbacks name it even after its close */
    struct list requests;
    struct outbox outbox;

    struct peer_messages messages;
    xfer_peer_info info; /* the method and the context. Its counts of messages lack the eager ones */
    struct peer_transfers transfers;
    struct peer_regions regions;
    struct peer_life life;
    struct peer_counters counters;

    uint64_t id;          /* xfer_counter.peer_id */
    uint64_t incarnation; /* tells its agent from every other, and from itself after a restart */
    char name[XFER_MAX_NAME + 1];
    char *reason; /* the sentence for `status`, which peer_reason gives */
};

static inline xfer_peer *peer_get(xfer_peer *peer)
{
    peer->references++;
    return peer;
}

static inline void peer_put(xfer_peer *peer)
{
    if (!--peer->references)
        peer->life.destroy(peer);
}

/* The user is being given this handle. */
static inline void peer_hold(xfer_peer *peer)
{
    if (peer->life.handle != HANDLE_NOT_GIVEN)
        return;
    peer_get(peer)->life.handle = HANDLE_HELD;
    list_remove(&peer->life.unseen_node);
}

/* The same for the callback that is about to run. Returns the handle, or NULL for NULL. */
static inline xfer_peer *peer_hold_for_callback(xfer_agent *agent, xfer_peer *peer)
{
    agent->callback_peer = peer;
    if (!peer)
        return NULL;
    peer_hold(peer);
    return handle_of(peer->slot);
}

/* A callback cannot know whether another thread has just closed its peer, so it may use that one regardless.
 */
static inline bool peer_handle_is_open(const xfer_peer *peer)
{
    return usually(peer->life.handle != HANDLE_CLOSED) ||
           (peer == peer->agent->callback_peer && loop_in_own_callback(&peer->agent->loop));
}

/* As handle_enter. */
static inline int peer_enter(const xfer_peer *handle, xfer_peer **peer)
{
    int status = handle_enter(handle, "the peer", peer);
    if (status || peer_handle_is_open(*peer))
        return status;
    return agent_leave((*peer)->agent, handle_refuse(NULL, handle, "the peer"));
}

/* For a call that has the lock already, and to which NULL means any peer. */
static inline int peer_or_any(const xfer_agent *agent, const xfer_peer *handle, xfer_peer **peer)
{
    *peer = handle ? handle_object_of(agent, handle) : NULL;
    return !handle || (*peer && peer_handle_is_open(*peer)) ? 0 : handle_refuse(agent, handle, "the peer");
}

/* The control side's name for it, while it has a transport. */
static inline struct session *peer_session(const xfer_peer *peer)
{
    return peer->life.session;
}

/* ---- Its state */

/* The one function that changes the state. Returns false, and changes nothing, if the table forbids it. */
bool peer_set_state(xfer_peer *peer, enum peer_state state);

static inline bool peer_has_reached(const xfer_peer *peer, enum peer_state state)
{
    return peer->life.state >= state;
}

/* Has the next pass look at whether it can move on to its next state. */
static inline void peer_schedule_review(xfer_peer *peer)
{
    if (peer->life.state != PEER_QUIET)
        task_queue(&peer->agent->loop.deferred, &peer->life.review);
}

/* Copies the reason, which may be its current one. */
void peer_set_reason(xfer_peer *peer, const char *reason);

static inline const char *peer_reason(const xfer_peer *peer)
{
    return peer->reason ? peer->reason : "it has ended, and there was no memory to keep the reason";
}

/* Moves it to PEER_BROKEN, from anywhere in the library. Only the first reason counts. */
void peer_break(xfer_peer *peer, int status, const char *reason);
void peer_break_protocol(xfer_peer *peer, const char *what);
/* Sets the sentence, and returns peer->refusal. */
int peer_refuse(const xfer_peer *peer);
/* From now on, a connect to the same agent makes a new peer. */
void peer_forget_incarnation(xfer_peer *peer);

/* ---- Frames */

/* The frame lasts for the call. dispatch.c has checked that it is as long as its struct. */
typedef void frame_handler(xfer_peer *peer, const void *frame, size_t length);
typedef void note_handler(xfer_peer *peer, const struct frame_note *note);

static inline bool outbox_queue_is_empty(const xfer_peer *peer, enum queue queue)
{
    return list_empty(&peer->outbox.queues[queue]);
}

/* Whether a frame may be reserved now, without overtaking any in this queue. */
static inline bool outbox_is_clear(const xfer_peer *peer, enum queue queue)
{
    return usually(peer->outbox.started && outbox_queue_is_empty(peer, queue));
}

/* See struct transport. Every frame that is reserved must be committed. */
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
    return length >= peer->transport->streamed_from;
}

/* These send a copy, in order with messages. Without memory for the copy, the peer breaks. */
void peer_send_frame(xfer_peer *peer, const void *frame, size_t length, const void *tail, size_t tail_length);
void peer_send_note(xfer_peer *peer, struct frame_head head, uint64_t id, uint64_t value);

/* Sends a note that takes memory back from the peer. Where the transport can, it also refuses the peer's
 * copies until the note has been read, and the result is a mark for its `access_is_over`. */
uint32_t peer_send_revocation(xfer_peer *peer, enum frame_type type, uint64_t id);
