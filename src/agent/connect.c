/* Listening and connecting. */
#include "agent/agent.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* The control side knows better why a connect timed out, so after the timeout we wait this long for its
 * reason. */
#define REASON_TIME (200 * MILLISECOND)

int xfer_listen(xfer_agent *agent, const char *host_and_port, xfer_listener **opened)
{
    if (!agent || !host_and_port || !opened)
        return fail_null("an argument");
    int status = agent_enter(agent);
    if (status)
        return status;
    uint64_t id = ++agent->last_listener;
    loop_unlock(&agent->loop);
    xfer_listener *listener = malloc(sizeof *listener);
    status = listener ? control_listen(agent->control, host_and_port, id, listener->address) : fail_memory();
    if (status) {
        free(listener);
        return status;
    }
    listener->agent = agent;
    listener->id = id;
    loop_lock(&agent->loop);
    list_append(&agent->listeners, &listener->node);
    listener->slot = handle_open(agent, listener);
    if (!listener->slot) {
        listener_destroy(listener);
        return agent_leave(agent, -ENOMEM);
    }
    *opened = handle_of(listener->slot);
    return agent_leave(agent, 0);
}

const char *xfer_listener_address(const xfer_listener *handle)
{
    const xfer_listener *listener = handle_object(handle);
    if (!listener)
        handle_explain(NULL, handle, "the listener");
    return listener ? listener->address : NULL;
}

void listener_destroy(xfer_listener *listener)
{
    control_unlisten(listener->agent->control, listener->id);
    list_remove(&listener->node);
    handle_close(listener->slot);
    free(listener);
}

int xfer_listener_close(xfer_listener *handle)
{
    xfer_listener *listener;
    int status = handle_enter(handle, "the listener", &listener);
    if (status)
        return status;
    xfer_agent *agent = listener->agent;
    listener_destroy(listener);
    return agent_leave(agent, 0);
}

static void stop_resolving(xfer_request *request)
{
    control_forget(request->agent->control, request->id);
}

/* A peer that only this request wanted ends with it. */
static void stop_connecting(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    list_remove(&request->node);
    receives_expand(peer);
    if (peer->life.handle != HANDLE_HELD && !peer->life.was_connected && list_empty(&peer->requests))
        peer_break(peer, -ECANCELED, "the connect was given up");
    request->result.peer = NULL;
    peer_put(peer);
}

static const struct stage resolving = {stop_resolving, NULL};
static const struct stage connecting = {stop_connecting, NULL};

static void hand_to_user(xfer_peer *peer)
{
    peer_hold(peer);
    peer->life.connects++;
}

void connects_end(xfer_peer *peer)
{
    LIST_EACH (request, &peer->requests, xfer_request, node)
        if (request->stage == &connecting) {
            if (request->held || request->on_end)
                hand_to_user(peer);
            request_end(request);
        }
}

/* A peer that is closing stays in the map until it has a session, but must not be given to a new connect. */
static xfer_peer *open_peer_of(const xfer_agent *agent, uint64_t incarnation)
{
    MAP_EACH (node, &agent->peers_by_incarnation, incarnation) {
        xfer_peer *peer = CONTAINER(node, xfer_peer, life.incarnation_node);
        if (!peer->refusal)
            return peer;
    }
    return NULL;
}

static int find_or_dial(xfer_agent *agent, const void *address, size_t length,
                        const struct remote_listener *via, uint64_t deadline, xfer_peer **reached)
{
    uint64_t incarnation;
    int status = control_identify(address, length, &incarnation);
    if (status)
        return status;
    if (agent->closing)
        return fail(-ESHUTDOWN, "the agent is being closed");
    xfer_peer *peer = open_peer_of(agent, incarnation);
    if (!peer && !(peer = peer_create(agent, incarnation)))
        return fail_memory();
    memcpy(peer->life.dial.address, address, sizeof peer->life.dial.address);
    if (via)
        peer->life.dial.via = *via;
    peer->life.dial.deadline = MAX(peer->life.dial.deadline, deadline);
    if (!peer->life.session)
        peer_dial(peer);
    *reached = peer;
    return 0;
}

static void wait_for_link(xfer_request *request, xfer_peer *peer)
{
    request->stage = &connecting;
    request_set_peer(request, peer);
    if (peer->life.was_connected)
        connects_end(peer);
}

void connects_start_over(xfer_peer *closed)
{
    LIST_EACH (request, &closed->requests, xfer_request, node) {
        xfer_peer *peer = NULL;
        if (request->stage != &connecting)
            continue;
        int status = find_or_dial(closed->agent, closed->life.dial.address, sizeof closed->life.dial.address,
                                  &closed->life.dial.via, closed->life.dial.deadline, &peer);
        if (status) {
            request_fail(request, status);
            continue;
        }
        list_remove(&request->node);
        peer_put(closed);
        wait_for_link(request, peer);
    }
}

void connects_resolved(xfer_agent *agent, const struct control_event *event)
{
    xfer_request *request = request_find(agent, event->ticket);
    xfer_peer *peer = NULL;
    if (!request || request->stage != &resolving)
        return;
    int status = event->status ? fail(event->status, "%s", event->text)
                               : find_or_dial(agent, event->address, sizeof event->address, &event->via,
                                              request->connect.deadline, &peer);
    if (status)
        request_fail(request, status);
    else
        wait_for_link(request, peer);
}

static int resolve(xfer_agent *agent, const char *where, uint64_t deadline, xfer_request **started)
{
    if (agent->closing)
        return fail(-ESHUTDOWN, "the agent is being closed");
    xfer_request *request = request_create(agent, NULL, &resolving);
    if (!request)
        return -ENOMEM;
    request->connect.deadline = deadline;
    int status = control_resolve(agent->control, where, request->id, deadline);
    *started = request;
    return status ? request_reject(request, status) : 0;
}

static int wait_for_peer(xfer_request *request, int timeout_ms, xfer_peer **peer)
{
    struct loop *loop = &request->agent->loop;
    if (!loop_wait(loop, request_has_ended, request, timeout_ms) &&
        !(request->result.peer && request->result.peer->life.session))
        loop_wait(loop, request_has_ended, request, timeout_ms ? REASON_TIME / MILLISECOND : 0);
    if (request->stage)
        request_fail(request, fail(-ETIMEDOUT, "%s within %d ms",
                                   request->result.peer && request->result.peer->life.session
                                       ? "the peer passed the handshake, but its link did not come up"
                                       : "the peer did not answer",
                                   timeout_ms));
    if (!request->result.status)
        *peer = handle_of(request->result.peer->slot);
    return request_collect(request, NULL);
}

int xfer_connect(xfer_agent *agent, const char *where, int timeout_ms, xfer_peer **peer)
{
    xfer_request *request;
    if (!agent || !where || !peer)
        return fail_null("an argument");
    int status = agent_enter(agent);
    if (status)
        return status;
    status = resolve(agent, where, clock_deadline(timeout_ms), &request);
    if (!status) {
        request_hold(request);
        status = wait_for_peer(request, timeout_ms, peer);
    }
    return agent_leave(agent, status);
}

/* Returns the deadline of the dial. The request's own is later, which leaves time for the reason. */
static uint64_t plan_deadlines(const xfer_agent *agent, xfer_options *options)
{
    int timeout_ms = options->deadline_ms ? options->deadline_ms : agent->settings.peer_timeout_ms;
    if (options->deadline_ms > 0)
        options->deadline_ms += (int)MIN(REASON_TIME / MILLISECOND, (unsigned)(INT_MAX - timeout_ms));
    return clock_deadline(timeout_ms);
}

int xfer_connect_start(xfer_agent *agent, const char *where, const xfer_options *options,
                       xfer_request **handle)
{
    xfer_options copy;
    xfer_request *request;
    if (!agent || !where)
        return fail_null("an argument");
    int status = options_read(&options, &copy, 0, "xfer_connect_start");
    if (status || (status = agent_enter(agent)))
        return status;
    copy = *options;
    status = resolve(agent, where, plan_deadlines(agent, &copy), &request);
    if (!status)
        request_accept(request, &copy, handle);
    return agent_leave(agent, status);
}

int xfer_connect_address_start(xfer_agent *agent, const void *address, size_t length,
                               const xfer_options *options, xfer_request **handle)
{
    xfer_options copy;
    xfer_peer *peer;
    int status = agent ? options_read(&options, &copy, 0, __func__) : fail_null("the agent");
    if (status || (status = agent_enter(agent)))
        return status;
    copy = *options;
    xfer_request *request = request_create(agent, NULL, &resolving);
    if (!request)
        return agent_leave(agent, -ENOMEM);
    if ((status = find_or_dial(agent, address, length, NULL, plan_deadlines(agent, &copy), &peer)))
        return agent_leave(agent, request_reject(request, status));
    request_accept(request, &copy, handle);
    wait_for_link(request, peer);
    return agent_leave(agent, 0);
}

static int connect_address(xfer_agent *agent, const void *address, size_t length, int timeout_ms,
                           xfer_peer **peer)
{
    xfer_peer *reached;
    xfer_request *request = request_create(agent, NULL, &resolving);
    if (!request)
        return -ENOMEM;
    int status =
        find_or_dial(agent, address, length, NULL,
                     clock_deadline(timeout_ms ? timeout_ms : agent->settings.peer_timeout_ms), &reached);
    if (!status && !timeout_ms) {
        hand_to_user(reached);
        *peer = handle_of(reached->slot);
    }
    if (status || !timeout_ms)
        return request_reject(request, status);
    request_hold(request);
    wait_for_link(request, reached);
    return wait_for_peer(request, timeout_ms, peer);
}

int xfer_connect_address(xfer_agent *agent, const void *address, size_t length, int timeout_ms,
                         xfer_peer **peer)
{
    if (!agent || !peer)
        return fail_null("the agent or the place for the peer");
    int status = agent_enter(agent);
    return status ? status : agent_leave(agent, connect_address(agent, address, length, timeout_ms, peer));
}
