/* Acting on what the control side reports. */
#include "agent/agent.h"
#include <string.h>

static void open_transport(xfer_peer *peer, const struct control_event *event)
{
    xfer_agent *agent = peer->agent;
    struct transport *transport = NULL;
    peer_set_transport(peer, NULL);
    int status = transports_connect(&agent->transports, event, &peer_transport_user, peer, &transport);
    peer_set_transport(peer, transport);
    if (!status)
        peer_connected(peer);
    else if (status == -EAGAIN) /* these links cannot be opened, but others may */
        control_relink(agent->control, peer->life.session, xfer_error());
    else if (status != -EINPROGRESS)
        peer_abort(peer, status, xfer_error());
}

/* The session goes to the peer that is waiting for it, or else to a new one. */
static void connected(xfer_agent *agent, const struct control_event *event)
{
    struct session *session = event->session;
    xfer_peer *peer = peer_of_incarnation(agent, session->incarnation);
    if (peer && peer->life.session)
        peer_forget_incarnation(peer);
    if (!peer || peer->life.session)
        peer = agent->closing ? NULL : peer_create(agent, session->incarnation);
    if (!peer) {
        transports_decline(session);
        control_release(agent->control, session);
        return;
    }
    if (peer->life.state == PEER_CLOSING)
        peer_forget_incarnation(peer);
    session->owner = peer;
    peer->life.session = session;
    peer->life.our_listener = session->listener;
    memcpy(peer->name, session->name, sizeof peer->name);
    messages_connect_peer(peer, session->unexpected_limit);
    open_transport(peer, event);
}

static void act_on(xfer_agent *agent, const struct control_event *event)
{
    xfer_peer *peer;
    switch (event->type) {
    case CONTROL_RESOLVED:
        connects_resolved(agent, event);
        break;
    case CONTROL_DIAL_FAILED:
        peer = peer_of_incarnation(agent, event->incarnation);
        if (peer && !peer->life.session)
            peer_abort(peer, event->status, event->text);
        break;
    case CONTROL_CONNECTED:
        connected(agent, event);
        break;
    case CONTROL_RELINKED:
        peer = event->session->owner;
        if (peer->life.was_connected)
            peer_lose(peer, -ECONNRESET, "its side of the link failed");
        else if (!peer->status)
            open_transport(peer, event);
        break;
    case CONTROL_LINK_OPENED:
        peer = event->session->owner;
        if (peer->transport && !peer_has_reached(peer, PEER_LOST))
            peer->transport->kind->link_opened(peer->transport, event->ticket,
                                               event->status ? NULL : event->links);
        break;
    case CONTROL_STREAMS_DIALED:
        transfers_streams_dialed(event->session->owner, event->ticket, event->status ? event->text : NULL);
        break;
    case CONTROL_NUDGED:
        peer = event->session->owner;
        if (peer->transport && peer->transport->kind->nudged)
            peer->transport->kind->nudged(peer->transport);
        break;
    case CONTROL_GONE:
        peer = event->session->owner;
        peer->life.hung_up = true;
        peer->life.fell_silent = event->status == -ETIMEDOUT;
        /* -ETIMEDOUT is kept for deadlines, so that one status means a lost peer. */
        peer_lose(peer, event->status == -ETIMEDOUT ? -ECONNRESET : event->status, event->text);
        break;
    case CONTROL_REFUSED:
        event_post(agent, XFER_EVENT_REFUSED, NULL, event->status, event->text);
        break;
    }
}

bool control_events_poll(struct source *source)
{
    xfer_agent *agent = CONTAINER(source, xfer_agent, control_events);
    for (struct control_event *event; (event = control_take_event(agent->control)); control_event_free(event))
        act_on(agent, event);
    return true;
}

int control_events_arm(struct source *source)
{
    return CONTAINER(source, xfer_agent, control_events)->has_control_events ? -EAGAIN : 0;
}
