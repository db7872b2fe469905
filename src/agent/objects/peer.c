/* The table of a peer's states, and what entering each one does. */
#include "agent/objects/peer.h"
#include <stdio.h>

#define TO(state) (1U << PEER_##state)

static const unsigned next_states[] = {
    [PEER_CONNECTING] = TO(OPEN) | TO(CLOSING) | TO(LOST) | TO(BROKEN),
    [PEER_OPEN] = TO(CLOSING) | TO(LOST) | TO(BROKEN),
    [PEER_CLOSING] = TO(FINISHING) | TO(LOST) | TO(BROKEN),
    [PEER_FINISHING] = TO(LOST_FINISHING) | TO(BROKEN),
    [PEER_LOST] = TO(BROKEN),
    [PEER_LOST_FINISHING] = TO(BROKEN),
    [PEER_BROKEN] = TO(ENDED),
    [PEER_ENDED] = TO(QUIET),
    [PEER_QUIET] = 0,
};

bool peer_set_state(xfer_peer *peer, enum peer_state state)
{
    if (!(next_states[peer->life.state] & 1U << state))
        return false;
    peer->life.state = state;
    peer->agent->loop.changed = true;
    /* One that closes before it has a session stays findable, since its queued sends wait for the session. */
    if (state > PEER_CLOSING || (state == PEER_CLOSING && peer->life.session))
        peer_forget_incarnation(peer);
    return true;
}

void peer_set_reason(xfer_peer *peer, const char *reason)
{
    char *copy = strndup(reason, ERROR_MAX - 1);
    free(peer->reason);
    peer->reason = copy;
}

void peer_break(xfer_peer *peer, int status, const char *reason)
{
    if (!peer_set_state(peer, PEER_BROKEN))
        return;
    peer->status = peer->refusal = status;
    if (peer->life.outcome == PEER_FAILED && status != -ECANCELED) /* which is our own abort */
        count_failure(&peer->counters, FAILED_PEER, status);
    peer_set_reason(peer, reason);
    outbox_stop(peer);
    peer_schedule_review(peer);
}

void peer_break_protocol(xfer_peer *peer, const char *what)
{
    char reason[ERROR_MAX];
    snprintf(reason, sizeof reason, "it broke the protocol: %s", what);
    peer_break(peer, -EPROTO, reason);
}

int peer_refuse(const xfer_peer *peer)
{
    return fail(peer->refusal, "peer %s: %s", peer->name,
                peer->status ? peer_reason(peer) : "it is being closed");
}

void peer_forget_incarnation(xfer_peer *peer)
{
    if (peer->life.by_incarnation)
        map_remove(&peer->agent->peers_by_incarnation, &peer->life.incarnation_node);
    peer->life.by_incarnation = false;
}
