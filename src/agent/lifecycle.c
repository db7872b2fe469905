/* A peer's way from connecting to open, closing, ended and quiet. */
#include "agent/agent.h"
#include <stdio.h>

/* The control socket can report a peer's end before its last packets have arrived. */
#define LAST_PACKETS_TIME (100 * MILLISECOND)
#define VISIT_POLL_TIME (5 * MILLISECOND)

static void review(struct task *task);

xfer_peer *peer_start(xfer_agent *agent, uint64_t incarnation)
{
    xfer_peer *peer = peer_create(agent, incarnation);
    if (peer)
        task_init(&peer->review, review);
    return peer;
}

xfer_peer *peer_of_incarnation(const xfer_agent *agent, uint64_t incarnation)
{
    struct map_node *node = map_first(&agent->peers_by_incarnation, incarnation);
    return node ? CONTAINER(node, xfer_peer, incarnation_node) : NULL;
}

void peer_dial(xfer_peer *peer)
{
    int status = control_dial(peer->agent->control, peer->address, peer->dial_listener, peer->dial_deadline);
    if (status)
        peer_break(peer, status, xfer_error());
}

void peer_connected(xfer_peer *peer)
{
    xfer_agent *agent = peer->agent;
    uint64_t threshold = agent->settings.rendezvous_threshold;
    if (peer->status)
        return;
    peer->connected = peer->sendable = true;
    peer->eager_below = threshold == 1 ? 0 : threshold ? threshold : UINT64_MAX;
    if (!peer->released) {
        map_add(&agent->peers_by_name, &peer->name_node, map_key_of_text(peer->name));
        peer->by_name = true;
        if (!peer->held)
            list_append(&agent->unseen_peers, &peer->unseen_node);
    }
    event_of_peer(peer, XFER_EVENT_CONNECTED);
    connects_end(peer);
    outbox_resume(peer);
    peer_review(peer);
}

void peer_become_quiet(xfer_peer *peer)
{
    xfer_agent *agent = peer->agent;
    if (peer->quiet)
        return;
    peer->quiet = true;
    agent->loop.changed = true;
    list_remove(&peer->review.node);
    timer_clear(&agent->loop.timers, &peer->ending);
    asks_drop_all(peer);
    holders_drop_for_peer(peer);
    if (peer->transport)
        peer->transport->kind->close(peer->transport);
    if (peer->session)
        control_release(agent->control, peer->session);
    peer->transport = NULL;
    peer->shm = NULL;
    peer->session = NULL;
    peer_put(peer);
}

static void settled(struct timer *timer)
{
    xfer_peer *peer = CONTAINER(timer, xfer_peer, ending);
    net_hub_drain(&peer->agent->net);
    peer_become_quiet(peer);
}

static void look_again(struct timer *timer)
{
    peer_review(CONTAINER(timer, xfer_peer, ending));
}

/* A peer that has ended may still be in the middle of a copy, or hold a provider's keys. */
static void await_quiet(xfer_peer *peer)
{
    struct timers *timers = &peer->agent->loop.timers;
    bool holds_keys = !peer->shm && !list_empty(&peer->holders) && (!peer->finished || peer->fences_owed);
    if (peer->shm && !peer->gone && shm_is_accessed(peer->shm))
        timer_set(timers, &peer->ending, clock_now() + VISIT_POLL_TIME, look_again);
    else if (!holds_keys)
        peer_become_quiet(peer);
    else if (peer->gone && !timer_is_set(&peer->ending))
        timer_set(timers, &peer->ending, clock_now() + NATIVE_SETTLE_TIME, settled);
}

static void end_requests(xfer_peer *peer)
{
    struct list failing;
    list_init(&failing);
    list_splice(&failing, &peer->requests);
    while (!list_empty(&failing)) {
        xfer_request *request = LIST_POP(&failing, xfer_request, node);
        /* The peer may have answered a send and closed before the provider reported it gone out. */
        if (peer->finished && request->staged) {
            list_remove(&request->outgoing.node);
            request_end(request);
        } else {
            request_fail(request, peer_refuse(peer));
        }
    }
}

static void end(xfer_peer *peer)
{
    xfer_agent *agent = peer->agent;
    peer->ended = true;
    agent->loop.changed = true;
    if (peer->shm)
        shm_link_shut(peer->shm);
    end_requests(peer);
    native_abort(peer, SIZE_MAX);
    grants_release_all(peer);
    outbox_drop_all(peer);
    messages_drop(peer, false);
    messages_leave_behind(peer);
    list_remove(&peer->finder_node);
    timer_clear(&agent->loop.timers, &peer->settle);
    timer_clear(&agent->loop.timers, &peer->native_retry);
    timer_clear(&agent->loop.timers, &peer->ending);
    if (peer->net) {
        peer->transport->kind->close(peer->transport);
        peer->transport = NULL;
        peer->net = NULL;
    }
    /* Only now, since the peer takes it as proof that we no longer touch its memory. */
    if (peer->session)
        control_hang_up(agent->control, peer->session);

    /* A connect that came while this one was closing could not dial yet. */
    xfer_peer *successor = peer_of_incarnation(agent, peer->incarnation);
    if (successor && !successor->session)
        peer_dial(successor);
    else if (!peer->session)
        control_stop_dialing(agent->control, peer->incarnation);
    event_of_peer(peer, XFER_EVENT_CLOSED);
}

static void close_gracefully(xfer_peer *peer)
{
    peer->graceful = !peer->status;
    peer_break(peer, -ESHUTDOWN, "the connection was closed");
}

static void advance_close(xfer_peer *peer)
{
    if (!list_empty(&peer->requests))
        return;
    if (!peer->session) {
        close_gracefully(peer);
        return;
    }
    if (peer->closing == CLOSING_DRAINS && outbox_is_empty(peer)) {
        peer->closing = CLOSING_FINISHED;
        outbox_note(peer, (struct frame_head){.type = FRAME_FINISH}, 0, 0);
    }
    /* Shared memory outlives us. Over a network the peer hangs up, to say that it has it all. */
    if (peer->closing == CLOSING_FINISHED && peer->shm && list_empty(&peer->queues[QUEUE_ORDERED]))
        close_gracefully(peer);
}

static void review(struct task *task)
{
    xfer_peer *peer = CONTAINER(task, xfer_peer, review);
    if (peer->close_after && peer->receives_ended >= peer->close_after)
        peer_begin_close(peer);
    if (peer->closing && !peer->status)
        advance_close(peer);
    if (peer->status && !peer->ended)
        end(peer);
    if (peer->ended)
        await_quiet(peer);
}

void peer_begin_close(xfer_peer *peer)
{
    if (peer->closing || peer->status)
        return;
    peer->closing = CLOSING_DRAINS;
    peer->refusal = -ESHUTDOWN;
    /* Without a session it keeps its place, since its queued sends wait for one. */
    if (peer->session)
        peer_forget_incarnation(peer);
    receives_cancel_unmatched(peer);
    outbox_note(peer, (struct frame_head){.type = FRAME_CLOSING}, 0, 0);
    peer_review(peer);
}

void peer_end_now(xfer_peer *peer)
{
    if (!peer->quiet)
        review(&peer->review);
}

void peer_abort(xfer_peer *peer, int status, const char *reason)
{
    peer_break(peer, status, reason);
    peer_end_now(peer);
}

static void stop_listening(struct timer *timer)
{
    xfer_peer *peer = CONTAINER(timer, xfer_peer, ending);
    peer->transport->kind->drain(peer->transport);
    if (peer->net && peer->net->packets_received != peer->packets_at_doom && peer->gone) {
        peer->packets_at_doom = peer->net->packets_received;
        timer_set(&peer->agent->loop.timers, timer, clock_now() + LAST_PACKETS_TIME, stop_listening);
        return;
    }
    peer_break(peer, peer->doom, peer->reason);
}

void peer_lose(xfer_peer *peer, int status, const char *reason)
{
    if (peer->status) {
        peer_review(peer);
    } else if (peer->gone && peer->closing == CLOSING_FINISHED && list_empty(&peer->queues[QUEUE_ORDERED])) {
        close_gracefully(peer);
    } else if (!peer->transport) {
        peer_break(peer, status, reason);
    } else {
        peer->doom = status;
        /* UCX answers a failed write by closing the socket, with all that is still to be read from it. */
        peer->sendable &= !peer->gone;
        snprintf(peer->reason, sizeof peer->reason, "%s", reason);
        peer_forget_incarnation(peer);
        if (peer->net)
            peer->packets_at_doom = peer->net->packets_received;
        timer_set(&peer->agent->loop.timers, &peer->ending, peer->net ? clock_now() + LAST_PACKETS_TIME : 1,
                  stop_listening);
    }
}
