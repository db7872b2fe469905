/* Acting on what the control side reports. */
#include "agent/agent.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void open_links(xfer_peer *peer, const struct control_event *event)
{
    xfer_agent *agent = peer->agent;
    if (peer->net)
        peer->transport->kind->close(peer->transport);
    peer->net = NULL;
    peer->transport = NULL;
    if (net_open(&agent->net, event->links, event->link_count, &peer_transport_user, peer, &peer->net)) {
        control_relink(agent->control, peer->session, xfer_error());
        return;
    }
    peer->transport = &peer->net->transport;
    peer->info.provider = event->links->port->provider->module.name;
    free(peer->devices);
    peer->devices = strdup(peer->net->devices);
}

static void open_shm(xfer_peer *peer)
{
    int status = shm_link_open(&peer->agent->shm, peer->session, &peer_transport_user, peer, &peer->shm);
    if (status) {
        peer_abort(peer, status, xfer_error());
        return;
    }
    peer->transport = &peer->shm->transport;
    peer->info.provider = "shm";
    peer_connected(peer);
}

static void turn_away(xfer_agent *agent, struct session *session)
{
    if (session->shm) {
        close(session->link_fd);
        close(session->doorbell_fds[0]);
        close(session->doorbell_fds[1]);
    }
    control_release(agent->control, session);
}

static void connected(xfer_agent *agent, const struct control_event *event)
{
    struct session *session = event->session;
    xfer_peer *peer = peer_of_incarnation(agent, session->incarnation);
    if (peer && peer->session)
        peer_forget_incarnation(peer);
    if (!peer || peer->session)
        peer = agent->closing ? NULL : peer_start(agent, session->incarnation);
    if (!peer) {
        turn_away(agent, session);
        return;
    }
    if (peer->closing)
        peer_forget_incarnation(peer);
    session->owner = peer;
    peer->session = session;
    peer->session_listener = session->listener;
    peer->credit = session->unexpected_limit;
    memcpy(peer->name, session->name, sizeof peer->name);
    if (session->shm)
        open_shm(peer);
    else
        open_links(peer, event);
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
        if (peer && !peer->session)
            peer_abort(peer, event->status, event->text);
        break;
    case CONTROL_CONNECTED:
        connected(agent, event);
        break;
    case CONTROL_RELINKED:
        peer = event->session->owner;
        if (peer->connected)
            peer_lose(peer, -ECONNRESET, "its side of the link failed");
        else if (!peer->status)
            open_links(peer, event);
        break;
    case CONTROL_NUDGED:
        peer = event->session->owner;
        if (peer->net)
            net_nudged(peer->net);
        break;
    case CONTROL_GONE:
        peer = event->session->owner;
        peer->gone = true;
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
    xfer_agent *agent = CONTAINER(source, xfer_agent, news);
    for (struct control_event *event; (event = control_take_event(agent->control)); control_event_free(event))
        act_on(agent, event);
    return true;
}

int control_events_arm(struct source *source)
{
    return CONTAINER(source, xfer_agent, news)->has_control_events ? -EAGAIN : 0;
}
