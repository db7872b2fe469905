/* Telling the user what happens to peers. */
#include "agent/agent.h"
#include <stdio.h>
#include <stdlib.h>

struct posted_event {
    struct task task;
    xfer_agent *agent;
    xfer_event event;
    char text[ERROR_MAX];
};

static xfer_listener *listener_handle_of(const xfer_peer *peer)
{
    LIST_EACH (listener, &peer->agent->listeners, xfer_listener, node)
        if (peer->life.our_listener == listener->id)
            return handle_of(listener->slot);
    return NULL;
}

/* Calls the user, and then drops the reference that kept the event's peer alive. */
static void tell(xfer_agent *agent, xfer_event event)
{
    xfer_peer *peer = event.peer;
    event.size = sizeof event;
    event.peer = peer_hold_for_callback(agent, peer);
    event.listener = peer ? listener_handle_of(peer) : NULL;
    loop_unlock(&agent->loop);
    agent->on_event(agent->context, &event);
    loop_lock(&agent->loop);
    if (peer)
        peer_put(peer);
}

static void tell_connected(struct task *task)
{
    xfer_peer *peer = CONTAINER(task, xfer_peer, life.connected_event);
    tell(peer->agent, (xfer_event){.type = XFER_EVENT_CONNECTED, .peer = peer, .text = "connected"});
}

static void tell_closed(struct task *task)
{
    xfer_peer *peer = CONTAINER(task, xfer_peer, life.closed_event);
    tell(peer->agent, (xfer_event){.type = XFER_EVENT_CLOSED,
                                   .status = peer->life.outcome == PEER_FAILED ? peer->status : 0,
                                   .peer = peer,
                                   .text = peer_reason(peer)});
}

void event_of_peer(xfer_peer *peer, xfer_event_type type)
{
    xfer_agent *agent = peer->agent;
    bool connected = type == XFER_EVENT_CONNECTED;
    struct task *task = connected ? &peer->life.connected_event : &peer->life.closed_event;
    if (connected)
        log_line(&agent->settings.log, XFER_LOG_INFO, "peer %s: connected through %s%s%s", peer->name,
                 peer->info.provider, peer->life.devices ? " on " : "",
                 peer->life.devices ? peer->life.devices : "");
    else
        log_line(&agent->settings.log,
                 peer->life.outcome != PEER_FAILED || peer->status == -ECANCELED ? XFER_LOG_INFO
                                                                                 : XFER_LOG_WARN,
                 "peer %s: %s", peer->name, peer_reason(peer));
    if (!agent->on_event || (!peer->life.was_connected && peer->life.handle != HANDLE_HELD))
        return;
    peer_get(peer);
    task_init(task, connected ? tell_connected : tell_closed);
    task_queue(&agent->loop.callbacks, task);
}

static void tell_posted(struct task *task)
{
    struct posted_event *posted = CONTAINER(task, struct posted_event, task);
    tell(posted->agent, posted->event);
    free(posted);
}

void event_post(xfer_agent *agent, xfer_event_type type, xfer_peer *peer, int status, const char *text)
{
    log_line(&agent->settings.log, status ? XFER_LOG_WARN : XFER_LOG_INFO, "%s", text);
    struct posted_event *posted = agent->on_event ? malloc(sizeof *posted) : NULL;
    if (!posted)
        return;
    posted->agent = agent;
    posted->event = (xfer_event){
        .type = type, .status = status, .peer = peer ? peer_get(peer) : NULL, .text = posted->text};
    snprintf(posted->text, sizeof posted->text, "%s", text);
    task_init(&posted->task, tell_posted);
    task_queue(&agent->loop.callbacks, &posted->task);
}
