/* Opening, driving and closing an agent. */
#include "agent/agent.h"
#include "base/sized.h"
#include "memory/region/registration.h"
#include "transfer/table.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

const char *xfer_version(void)
{
    return PACKAGE_VERSION;
}

/* Nothing here can fail, so `destroy` can undo it whatever follows. */
static void init(xfer_agent *agent, const xfer_config *config)
{
    list_init(&agent->peers);
    list_init(&agent->unseen_peers);
    list_init(&agent->listeners);
    list_init(&agent->queues);
    list_init(&agent->awaiting_gpu);
    map_init(&agent->peers_by_incarnation);
    map_init(&agent->peers_by_name);
    agent->generation = process_generation;
    agent->on_event = config->on_event;
    agent->context = config->context;
    agent->control_events = (struct source){
        .only_if = &agent->has_control_events, .poll = control_events_poll, .arm = control_events_arm};
    gpus_open(&agent->gpus, &agent->loop, agent->settings.memory_kinds);
    transports_init(&agent->transports, &agent->loop, &agent->settings.log);
    regions_open(agent);
    transfers_open(agent, &notice_sender);
    messages_open(agent);
}

static int start(xfer_agent *agent)
{
    struct control_config control = {.settings = &agent->settings,
                                     .has_control_events = &agent->has_control_events};
    struct control *opened;
    int status = loop_init(&agent->loop, !(agent->settings.flags & XFER_SINGLE_THREAD));
    if (status || (status = transports_open(&agent->transports, &control)))
        return status;
    list_append(&agent->loop.sources, &agent->control_events.node);
    control.wake_fd = agent->loop.wake_fd;
    status = control_open(&control, &opened);
    if (status)
        return status;
    agent->control = opened;
    status = agent->settings.flags & XFER_MANUAL ? 0 : loop_start_thread(&agent->loop);
    if (status)
        control_stop(opened);
    return status;
}

/* No thread runs, and no object is left but withdrawn regions. */
static void destroy(xfer_agent *agent)
{
    transports_leave_ports(&agent->transports);
    if (agent->control)
        control_close(agent->control);
    /* Regions are freed only now, since a software provider serves native writes until its port has closed.
     */
    regions_close(agent);
    transports_close(&agent->transports);
    gpus_close(&agent->gpus);
    transfers_close(agent);
    messages_close(agent);
    map_free(&agent->peers_by_incarnation);
    map_free(&agent->peers_by_name);
    loop_destroy(&agent->loop);
    settings_free(&agent->settings);
    free(agent);
}

int xfer_agent_open(const xfer_config *given, xfer_agent **opened)
{
    xfer_config config;
    int status = opened ? sized_read(&config, sizeof config, given, "xfer_config")
                        : fail_null("the place for the agent");
    if (status)
        return status;
    xfer_agent *agent = calloc(1, sizeof *agent);
    status = agent ? settings_read(&agent->settings, &config) : fail_memory();
    if (status) {
        free(agent);
        return status;
    }
    init(agent, &config);
    status = start(agent);
    if (status)
        destroy(agent);
    else
        *opened = agent;
    return status;
}

static size_t length_of(const struct list *list)
{
    size_t length = 0;
    for (const struct list *node = list->next; node != list; node = node->next)
        length++;
    return length;
}

static int check_nothing_lives(xfer_agent *agent)
{
    size_t held = 0, own_requests = 0;
    const char *name = NULL;
    LIST_EACH (peer, &agent->peers, xfer_peer, life.node) {
        if (peer->life.handle == HANDLE_HELD && !held++)
            name = peer->name;
        LIST_EACH (request, &peer->requests, xfer_request, node)
            own_requests += request->internal;
    }
    const struct {
        size_t count;
        const char *kind, *example;
    } kinds[] = {
        {length_of(&agent->listeners), "listener",
         list_empty(&agent->listeners) ? NULL : LIST_FIRST(&agent->listeners, xfer_listener, node)->address},
        {held, "peer", name},
        {length_of(&agent->regions.own) - agent->regions.internal + agent->regions.peers_handles, "region",
         list_empty(&agent->regions.own) ? NULL
                                         : LIST_FIRST(&agent->regions.own, xfer_region, list_node)->name},
        {length_of(&agent->transfers.tables), "table", NULL},
        {agent->requests - own_requests, "request", NULL},
        {length_of(&agent->queues), "queue", NULL},
        {length_of(&agent->messages.claimed), "claimed message", NULL}};
    char text[ERROR_MAX] = "";
    size_t at = 0;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++) {
        if (kinds[i].count)
            at += (size_t)snprintf(text + at, sizeof text - at, "%s%zu %s%s", at ? ", " : "", kinds[i].count,
                                   kinds[i].kind, kinds[i].count > 1 ? "s" : "");
        if (kinds[i].example)
            at += (size_t)snprintf(text + at, sizeof text - at, " (%.60s%s)", kinds[i].example,
                                   kinds[i].count > 1 ? ", ..." : "");
    }
    return at ? fail(-EBUSY, "agent %.60s still has %s: close them, or pass XFER_FORCE", agent->settings.name,
                     text)
              : 0;
}

/* Each act may free its own peer, but no other. */
static void for_each_peer(xfer_agent *agent, void (*act)(xfer_peer *))
{
    LIST_EACH (peer, &agent->peers, xfer_peer, life.node)
        act(peer);
}

static void abort_peer(xfer_peer *peer)
{
    peer_abort(peer, -ECANCELED, "the agent was closed");
}

static bool all_peers_ended(void *argument)
{
    LIST_EACH (peer, &((xfer_agent *)argument)->peers, xfer_peer, life.node)
        if (!peer_has_reached(peer, PEER_ENDED))
            return false;
    return true;
}

/* An ended peer keeps its transport only while it is in the middle of a copy. A peer that holds keys is not
 * waited for, since those die with the ports. */
static const xfer_peer *copying_peer(const xfer_agent *agent)
{
    LIST_EACH (peer, &agent->peers, xfer_peer, life.node)
        if (peer->transport)
            return peer;
    return NULL;
}

static bool no_peer_copies(void *agent)
{
    return !copying_peer(agent);
}

static bool has_no_callbacks(void *argument)
{
    const struct loop *loop = argument;
    return list_empty(&loop->callbacks) && !loop->in_callback && list_empty(&loop->steps) &&
           !loop->running_steps;
}

static bool has_idle_gpus(void *agent)
{
    return gpus_are_idle(&((xfer_agent *)agent)->gpus);
}

static int await_gpus(xfer_agent *agent, uint64_t deadline)
{
    uint64_t soonest = clock_now() + GPU_COPY_TIME;
    return loop_poll_until(&agent->loop, has_idle_gpus, agent, MAX(deadline, soonest))
               ? 0
               : gpus_refuse_close(&agent->gpus);
}

static int end_peers(xfer_agent *agent, unsigned flags, int timeout_ms)
{
    uint64_t deadline = clock_deadline(timeout_ms);
    bool finished = true;
    agent->closing = true;
    if (!(flags & XFER_ABORT)) {
        for_each_peer(agent, peer_begin_close);
        finished = loop_wait(&agent->loop, all_peers_ended, agent, timeout_ms);
    }
    for_each_peer(agent, abort_peer);
    if (await_gpus(agent, deadline))
        return -EBUSY;
    uint64_t soonest = clock_now() + DIRECT_COPY_TIME;
    if (!loop_poll_until(&agent->loop, no_peer_copies, agent, MAX(deadline, soonest)))
        return fail(-EBUSY, "peer %s is stopped in the middle of a copy to or from our memory",
                    copying_peer(agent)->name);
    LIST_EACH (region, &agent->regions.own, xfer_region, list_node)
        region_cancel_registrations(region);
    soonest = clock_now() + OFFLOAD_END_TIME;
    if (!loop_poll_until(&agent->loop, offloads_are_idle, &agent->regions.offloads, MAX(deadline, soonest)))
        return fail(-EBUSY, "a call to the driver of a NIC or a GPU has not returned yet");
    return finished ? 0 : -ETIMEDOUT;
}

static void free_objects(xfer_agent *agent)
{
    LIST_EACH (listener, &agent->listeners, xfer_listener, node)
        listener_destroy(listener);
    LIST_EACH (queue, &agent->queues, xfer_queue, node)
        queue_destroy(queue);
    for_each_peer(agent, peer_become_quiet);
    control_stop(agent->control);
    requests_free(agent);
    LIST_EACH (message, &agent->messages.claimed, xfer_message, node)
        message_free(message);
    LIST_EACH (table, &agent->transfers.tables, xfer_table, node)
        table_destroy(table);
    for_each_peer(agent, regions_close_handles);
    for_each_peer(agent, peer_release);
    LIST_EACH (region, &agent->regions.own, xfer_region, list_node)
        region_leave_ports(region);
    offloads_finish(&agent->regions.offloads);
}

int xfer_agent_close(xfer_agent *agent, unsigned flags, int timeout_ms)
{
    int status = agent ? check_flags(flags, XFER_FORCE | XFER_ABORT, __func__) : fail_null("the agent");
    if (status || (status = agent_enter(agent)))
        return status;
    struct loop *loop = &agent->loop;
    if (loop_in_own_callback(loop))
        return agent_leave(agent, fail(-EDEADLK, "an agent cannot be closed from one of its callbacks"));
    if (!(flags & XFER_FORCE) && !agent->closing) {
        /* A request lives until its callback has returned, which may be just about to happen. */
        loop_wait(loop, has_no_callbacks, loop, timeout_ms);
        if ((status = check_nothing_lives(agent)))
            return agent_leave(agent, status);
    }
    status = end_peers(agent, flags, timeout_ms);
    if (status == -EBUSY)
        return agent_leave(agent, status);
    requests_cancel_all(agent);
    do { /* a callback may still receive a message into GPU memory */
        if (await_gpus(agent, 0))
            return agent_leave(agent, -EBUSY);
        loop_wait(loop, has_no_callbacks, loop, XFER_FOREVER);
    } while (!gpus_are_idle(&agent->gpus));
    agent->on_event = NULL;
    loop_unlock(loop);
    loop_stop_thread(loop);
    free_objects(agent);
    destroy(agent);
    return status ? fail(status, "pending work did not finish within %d ms, and was aborted", timeout_ms) : 0;
}

int xfer_agent_query(xfer_agent *agent, xfer_agent_info *info)
{
    int status = agent ? sized_check(info, "xfer_agent_info") : fail_null("the agent");
    if (status || (status = agent_enter(agent)))
        return status;
    xfer_agent_info ours = {.name = agent->settings.name,
                            .host = control_host(agent->control),
                            .regions = agent->regions.by_id.count - agent->regions.internal,
                            .requests = agent->requests};
    LIST_EACH (peer, &agent->peers, xfer_peer, life.node)
        ours.peers += peer->life.was_connected && !peer->status;
    sized_write(info, &ours, sizeof ours);
    return agent_leave(agent, 0);
}

int xfer_agent_address(xfer_agent *agent, void *address)
{
    int status = agent && address ? agent_enter(agent) : fail_null("the agent or the place for the address");
    if (status)
        return status;
    loop_unlock(&agent->loop);
    return control_export(agent->control, address);
}

int xfer_progress(xfer_agent *agent, int timeout_ms)
{
    int status = agent ? agent_enter(agent) : fail_null("the agent");
    return status ? status : agent_leave(agent, loop_progress(&agent->loop, timeout_ms));
}

int xfer_arm(xfer_agent *agent)
{
    int status = agent ? agent_enter(agent) : fail_null("the agent");
    if (status)
        return status;
    if (!(agent->settings.flags & XFER_MANUAL))
        return agent_leave(agent, fail(-EINVAL, "only an agent with XFER_MANUAL has an fd to poll"));
    if (!loop_arm_for_caller(&agent->loop))
        return agent_leave(agent, agent->loop.epoll_fd);
    error_set_constant("there is work: call xfer_progress first");
    return agent_leave(agent, -EAGAIN);
}
