/* Taking a peer through its states, which objects/life.h lists. */
#include "agent/agent.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A link can fail before the control socket tells why. */
#define REASON_TIME (100 * MILLISECOND)
#define END_POLL_TIME MILLISECOND
#define ACCESS_POLL_TIME (5 * MILLISECOND)

static void review(struct task *task);

static void set_timer(xfer_peer *peer, uint64_t pause, void (*fire)(struct timer *))
{
    const uint64_t overdue = 1; /* even by the coarse clock, so that the next pass fires it */
    timer_set(&peer->agent->loop.timers, &peer->life.timer, pause ? clock_now() + pause : overdue, fire);
}

static xfer_peer *peer_of_timer(struct timer *timer)
{
    return CONTAINER(timer, xfer_peer, life.timer);
}

/* ---- Connecting */

void peer_forget_name(xfer_peer *peer)
{
    if (peer->life.by_name)
        map_remove(&peer->agent->peers_by_name, &peer->life.name_node);
    peer->life.by_name = false;
    list_remove(&peer->life.unseen_node);
}

static void destroy(xfer_peer *peer)
{
    peer_forget_name(peer);
    list_remove(&peer->life.node);
    messages_free_peer(peer);
    transfers_free_peer(peer);
    counters_free(&peer->counters);
    free(peer->reason);
    handle_close(peer->slot);
    free(peer->life.devices);
    free(peer);
}

xfer_peer *peer_create(xfer_agent *agent, uint64_t incarnation)
{
    xfer_peer *peer = calloc(1, sizeof *peer);
    if (!peer || !(peer->slot = handle_open(agent, peer))) {
        free(peer);
        return NULL;
    }
    peer->agent = agent;
    peer->references = 1; /* until it is quiet */
    peer->id = ++agent->last_peer;
    peer->counters.agents = &agent->counters;
    peer->incarnation = incarnation;
    peer->info.method = peer->info.provider = "";
    snprintf(peer->name, sizeof peer->name, "%016llx", (unsigned long long)incarnation);
    list_init(&peer->requests);
    outbox_init(peer);
    regions_init_peer(peer);
    transfers_init_peer(peer);
    messages_init_peer(peer);

    struct peer_life *life = &peer->life;
    life->destroy = destroy;
    task_init(&life->review, review);
    list_init(&life->unseen_node);
    list_append(&agent->peers, &life->node);
    map_add(&agent->peers_by_incarnation, &life->incarnation_node, incarnation);
    life->by_incarnation = true;
    return peer;
}

xfer_peer *peer_of_incarnation(const xfer_agent *agent, uint64_t incarnation)
{
    struct map_node *node = map_first(&agent->peers_by_incarnation, incarnation);
    return node ? CONTAINER(node, xfer_peer, life.incarnation_node) : NULL;
}

void peer_dial(xfer_peer *peer)
{
    const struct peer_life *life = &peer->life;
    int status = control_dial(peer->agent->control, life->dial.address, &life->dial.via, life->dial.deadline);
    if (status)
        peer_break(peer, status, xfer_error());
}

static void close_transport(xfer_peer *peer)
{
    if (peer->transport && peer->life.fell_silent && peer->transport->kind->abandon)
        peer->transport->kind->abandon(peer->transport);
    if (peer->transport)
        peer->transport->kind->close(peer->transport);
    peer->transport = NULL;
}

void peer_set_transport(xfer_peer *peer, struct transport *transport)
{
    if (peer->transport)
        transfers_disconnect_peer(peer);
    close_transport(peer);
    if (!transport)
        return;
    peer->transport = transport;
    peer->info.provider = transport->provider;
    free(peer->life.devices);
    peer->life.devices = transport->devices ? strdup(transport->devices) : NULL;
    transfers_connect_peer(peer);
}

void peer_connected(xfer_peer *peer)
{
    xfer_agent *agent = peer->agent;
    struct peer_life *life = &peer->life;
    if (peer_has_reached(peer, PEER_BROKEN))
        return;
    peer_set_state(peer, PEER_OPEN); /* one that is closing or lost stays so */
    life->was_connected = true;
    if (life->handle != HANDLE_CLOSED) {
        map_add(&agent->peers_by_name, &life->name_node, map_key_of_text(peer->name));
        life->by_name = true;
    }
    if (life->handle == HANDLE_NOT_GIVEN)
        list_append(&agent->unseen_peers, &life->unseen_node);
    event_of_peer(peer, XFER_EVENT_CONNECTED);
    connects_end(peer);
    if (!life->hung_up)
        outbox_start(peer);
    peer_schedule_review(peer);
}

/* ---- Closing */

void peer_begin_close(xfer_peer *peer)
{
    if (peer->refusal)
        return;
    peer->refusal = -ESHUTDOWN;
    peer_set_state(peer, PEER_CLOSING); /* one that is lost stays so */
    receives_cancel_unmatched(peer);
    peer_send_note(peer, (struct frame_head){.type = FRAME_CLOSING}, 0, 0);
    peer_schedule_review(peer);
}

void peer_finish(xfer_peer *peer, enum peer_outcome outcome)
{
    if (peer_has_reached(peer, PEER_BROKEN))
        return;
    peer->life.outcome = outcome;
    peer_break(peer, -ESHUTDOWN,
               outcome == PEER_CLOSED_BY_US ? "the connection was closed" : "it closed the connection");
}

static bool has_sent_finish(const xfer_peer *peer)
{
    return (peer->life.state == PEER_FINISHING || peer->life.state == PEER_LOST_FINISHING) &&
           outbox_queue_is_empty(peer, QUEUE_ORDERED);
}

static void advance_close(xfer_peer *peer)
{
    if (peer->life.state == PEER_CLOSING && list_empty(&peer->requests)) {
        if (!peer->life.session)
            peer_finish(peer, PEER_CLOSED_BY_US);
        else if (outbox_is_empty(peer) && !transfers_are_serving(peer) &&
                 peer_set_state(peer, PEER_FINISHING))
            peer_send_note(peer, (struct frame_head){.type = FRAME_FINISH}, 0, 0);
    }
    /* On any other transport we wait for the peer to hang up, which shows that it has read everything. */
    if (has_sent_finish(peer) && peer->transport && peer->transport->kind->delivers_on_commit)
        peer_finish(peer, PEER_CLOSED_BY_US);
}

/* ---- Being lost */

/* The control socket can report a peer's end before its last packets have arrived. */
static uint64_t last_frames_due(const xfer_peer *peer)
{
    struct transport *transport = peer->transport;
    bool may_come = transport && transport->kind->await_end && peer->life.hung_up && !peer->life.fell_silent;
    return may_come ? transport->kind->await_end(transport) : 0;
}

static void read_last_frames(struct timer *timer)
{
    xfer_peer *peer = peer_of_timer(timer);
    uint64_t due = last_frames_due(peer), now = clock_now();
    if (peer->transport && now >= due) {
        peer->transport->kind->drain(peer->transport);
        due = due ? last_frames_due(peer) : 0;
    }
    if (now < due)
        set_timer(peer, END_POLL_TIME, read_last_frames);
    else
        peer_break(peer, peer->life.lost_status, peer_reason(peer));
}

void peer_lose(xfer_peer *peer, int status, const char *reason)
{
    struct peer_life *life = &peer->life;
    struct transport *transport = peer->transport;
    if (peer_has_reached(peer, PEER_BROKEN)) {
        peer_schedule_review(peer);
    } else if (life->hung_up && has_sent_finish(peer)) {
        peer_finish(peer, PEER_CLOSED_BY_US);
    } else if (!transport) {
        peer_break(peer, status, reason);
    } else {
        /* If it was lost already, it only gets the newer reason. */
        peer_set_state(peer, life->state == PEER_FINISHING ? PEER_LOST_FINISHING : PEER_LOST);
        life->lost_status = status;
        peer_set_reason(peer, reason);
        if (life->hung_up)
            outbox_stop(peer);
        set_timer(peer, life->hung_up || transport->kind->delivers_on_commit ? 0 : REASON_TIME,
                  read_last_frames);
    }
}

/* ---- Ending */

static void end_requests(xfer_peer *peer)
{
    struct list failing;
    list_init(&failing);
    receives_expand(peer);
    list_splice(&failing, &peer->requests);
    while (!list_empty(&failing)) {
        xfer_request *request = LIST_POP(&failing, xfer_request, node);
        /* The peer may have received a send and closed before our provider reported the send as gone. */
        if (peer->life.outcome == PEER_CLOSED_BY_ITSELF && request->in_transport) {
            list_remove(&request->outgoing.node);
            request_end(request);
        } else if (request->gpu.is_all_that_is_left) {
            list_append(&peer->requests, &request->node);
        } else {
            request_fail(request, peer_refuse(peer));
        }
    }
}

/* The peer takes this as proof that we no longer touch its memory. */
static void hang_up(xfer_peer *peer)
{
    xfer_agent *agent = peer->agent;
    if (!peer->life.owes_hang_up || transfers_may_reach_peer(peer))
        return;
    peer->life.owes_hang_up = false;
    if (peer->life.session)
        control_hang_up(agent->control, peer->life.session);

    /* A connect that came while this peer was closing could not dial yet. */
    xfer_peer *successor = peer_of_incarnation(agent, peer->incarnation);
    if (successor && !successor->life.session)
        peer_dial(successor);
    else if (!peer->life.session)
        control_stop_dialing(agent->control, peer->incarnation);
}

static void end(xfer_peer *peer)
{
    xfer_agent *agent = peer->agent;
    struct transport *transport = peer->transport;
    bool watches_accesses = transport && transport->kind->shut;
    if (watches_accesses)
        transport->kind->shut(transport);
    end_requests(peer);
    if (transport)
        transfers_disconnect_peer(peer);
    outbox_drop_all(peer);
    messages_drop(peer, false);
    messages_orphan(peer);
    regions_end_peer(peer);
    timer_clear(&agent->loop.timers, &peer->life.timer);
    if (!watches_accesses)
        close_transport(peer);
    peer->life.owes_hang_up = peer->life.owes_event = true;
    hang_up(peer);
}

/* A program may close the peer on this event, which drops the messages that it has not been given yet. */
static void tell_of_end(xfer_peer *peer)
{
    if (!peer->life.owes_event || !list_empty(&peer->requests))
        return;
    peer->life.owes_event = false;
    event_of_peer(peer, XFER_EVENT_CLOSED);
}

bool peer_awaits_gpus(const xfer_peer *peer)
{
    return peer->life.owes_event || transfers_await_gpus(peer);
}

void peer_become_quiet(xfer_peer *peer)
{
    xfer_agent *agent = peer->agent;
    if (!peer_set_state(peer, PEER_QUIET))
        return;
    list_remove(&peer->life.review.node);
    timer_clear(&agent->loop.timers, &peer->life.timer);
    transfers_quiet_peer(peer);
    holders_drop_for_peer(peer);
    close_transport(peer);
    if (peer->life.session)
        control_release(agent->control, peer->life.session);
    peer->life.session = NULL;
    peer_put(peer);
}

static void take_last_writes(struct timer *timer)
{
    xfer_peer *peer = peer_of_timer(timer);
    transports_drain(&peer->agent->transports);
    peer_become_quiet(peer);
}

static void look_again(struct timer *timer)
{
    peer_schedule_review(peer_of_timer(timer));
}

/* A peer that has ended may be in the middle of a copy, which its transport can see. Or it may hold keys, and
 * then we need its word: FRAME_FINISH, or a hang-up and some time for its last writes to land. */
static void await_quiet(xfer_peer *peer)
{
    struct transport *transport = peer->transport;
    bool has_stopped = peer->life.outcome == PEER_CLOSED_BY_ITSELF && !transfers_may_land_late(peer);
    hang_up(peer);
    if (peer_awaits_gpus(peer)) /* which schedule the next review */
        return;
    if (transport && !peer->life.hung_up && transport->kind->is_accessed(transport))
        set_timer(peer, ACCESS_POLL_TIME, look_again);
    else if (transport || !peer_is_a_holder(peer) || has_stopped)
        peer_become_quiet(peer);
    else if (peer->life.hung_up && !timer_is_set(&peer->life.timer))
        set_timer(peer, NATIVE_SETTLE_TIME, take_last_writes);
}

static void review(struct task *task)
{
    xfer_peer *peer = CONTAINER(task, xfer_peer, life.review);
    if (messages_reached_close_count(peer))
        peer_begin_close(peer);
    advance_close(peer);
    if (peer_set_state(peer, PEER_ENDED)) /* which only a broken peer can reach */
        end(peer);
    tell_of_end(peer);
    if (peer->life.state == PEER_ENDED)
        await_quiet(peer);
}

void peer_end_now(xfer_peer *peer)
{
    review(&peer->life.review);
}

void peer_abort(xfer_peer *peer, int status, const char *reason)
{
    peer_break(peer, status, reason);
    peer_end_now(peer);
}
