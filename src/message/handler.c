/* Active messages: a channel's messages go to its handler, one of each peer at a time. */
#include "message/message.h"
#include <stdlib.h>

/* For one peer, before other callbacks get a turn. */
#define CALLS_IN_A_ROW 256

struct handler {
    struct map_node node;
    struct list list_node;
    xfer_callback *call;
    void *context;
};

static struct handler *handler_of(const xfer_agent *agent, uint32_t channel)
{
    struct map_node *node = map_first(&agent->messages.handlers, channel);
    return node ? CONTAINER(node, struct handler, node) : NULL;
}

bool handler_exists(const xfer_agent *agent, uint32_t channel)
{
    return handler_of(agent, channel);
}

/* The message is in no list, so nothing else can free it while the lock is dropped. */
static void call(xfer_message *message, xfer_result result, void *data)
{
    struct loop *loop = &message->peer->agent->loop;
    uint64_t at = 0;
    for (size_t i = 0; data && i < message->arrival.part_count; at += message->parts[i++].length)
        message->parts[i].data = (char *)data + at;
    result.data = data;
    result.parts = message->parts;
    result.peer = peer_hold_for_callback(message->peer->agent, message->peer);
    message->peer->messages.receives_ended++;
    loop_unlock(loop);
    message->handler(message->handler_context, &result);
    loop_lock(loop);
    /* Only now, so that the last call before a counted close can still reply. */
    if (message->peer->messages.close_after)
        peer_schedule_review(message->peer);
}

static void run_queue(xfer_peer *peer);

static void payload_arrived(void *context, const xfer_result *result)
{
    xfer_message *message = context;
    xfer_peer *peer = message->peer;
    /* After a failure the handler is called only if it has to get the allocator's buffer back. */
    if (message->placed || !result->status)
        call(message, *result, message->placed ? message->placed : result->data);
    else if (result->status == -ENOTSUP)
        receive_count(peer);
    message_free(message);
    peer->messages.handler_busy = false;
    run_queue(peer);
}

static void fetch(xfer_message *message)
{
    xfer_peer *peer = message->peer;
    xfer_agent *agent = peer->agent;
    struct allocator allocator = agent->messages.allocators[message->arrival.memory];
    peer->messages.handler_busy = true;
    message->placed = NULL;
    if (allocator.allocate && message->arrival.length) {
        xfer_result envelope;
        message_describe(message, &envelope);
        envelope.method = "";
        envelope.parts = message->parts;
        envelope.peer = peer_hold_for_callback(agent, peer);
        loop_unlock(&agent->loop);
        message->placed = allocator.allocate(allocator.context, &envelope);
        loop_lock(&agent->loop);
    }
    xfer_request *request =
        receive_internally(agent, message->placed, message->arrival.length, payload_arrived, message);
    struct arrival arrival = message->arrival;
    message_forget_rendezvous(message);
    if (request) {
        receive_arrival(request, peer, &arrival);
        return;
    }
    xfer_result failure;
    message_describe(message, &failure);
    failure.status = -ENOMEM;
    if (message->placed)
        call(message, failure, message->placed);
    peer_break(peer, -ENOMEM, "out of memory for its messages");
    message_free(message);
    peer->messages.handler_busy = false;
}

static void run_queue(xfer_peer *peer)
{
    for (int calls = 0; !peer->messages.handler_busy && !list_empty(&peer->messages.for_handlers); calls++) {
        /* Not once the peer has ended: the event that tells of that must come after its messages. */
        if (calls >= CALLS_IN_A_ROW && !peer_has_reached(peer, PEER_ENDED)) {
            handlers_wake(peer);
            return;
        }
        xfer_message *message = LIST_FIRST(&peer->messages.for_handlers, xfer_message, node);
        const struct handler *handler = handler_of(peer->agent, message->arrival.channel);
        xfer_result result;
        if (message->reading_ahead)
            return;
        message_move(message, MESSAGE_LOOSE);
        message->handler = handler->call;
        message->handler_context = handler->context;
        if (message->arrival.rendezvous) {
            fetch(message);
            continue;
        }
        message_describe(message, &result);
        if (!message->lost)
            call(message, result, (void *)message->arrival.payload);
        message_free(message);
    }
}

static void run_handlers(struct task *task)
{
    xfer_peer *peer = CONTAINER(task, xfer_peer, messages.run_handlers);
    run_queue(peer);
    peer_put(peer);
}

void handlers_wake(xfer_peer *peer)
{
    if (list_linked(&peer->messages.run_handlers.node))
        return;
    peer_get(peer)->messages.run_handlers.run = run_handlers;
    task_queue(&peer->agent->loop.callbacks, &peer->messages.run_handlers);
}

static void remove_handler(xfer_agent *agent, struct handler *handler)
{
    map_remove(&agent->messages.handlers, &handler->node);
    list_remove(&handler->list_node);
    free(handler);
}

void handlers_free(xfer_agent *agent)
{
    LIST_EACH (handler, &agent->messages.all_handlers, struct handler, list_node)
        remove_handler(agent, handler);
}

/* Gives the channel's queued messages to receives now, before later ones can overtake them. */
static void return_to_matching(xfer_peer *peer, uint32_t channel)
{
    if (list_empty(&peer->messages.for_handlers))
        return;
    handlers_wake(peer);
    LIST_EACH (message, &peer->messages.for_handlers, xfer_message, node)
        if (message->arrival.channel == channel)
            message_route(message);
}

static int set_handler(xfer_agent *agent, uint32_t channel, xfer_callback *callback, void *context)
{
    struct handler *handler = handler_of(agent, channel);
    if (!callback) {
        if (handler) {
            remove_handler(agent, handler);
            LIST_EACH (peer, &agent->peers, xfer_peer, life.node)
                return_to_matching(peer, channel);
        }
        return 0;
    }
    if (!handler) {
        handler = malloc(sizeof *handler);
        if (!handler)
            return fail_memory();
        map_add(&agent->messages.handlers, &handler->node, channel);
        list_append(&agent->messages.all_handlers, &handler->list_node);
    }
    handler->call = callback;
    handler->context = context;
    for (xfer_message *message; (message = match_find_message(agent, NULL, channel, 0, 0));)
        message_move(message, MESSAGE_FOR_HANDLER);
    return 0;
}

int xfer_set_handler(xfer_agent *agent, uint32_t channel, xfer_callback *handler, void *context)
{
    int status = agent ? agent_enter(agent) : fail_null("the agent");
    return status ? status : agent_leave(agent, set_handler(agent, channel, handler, context));
}

int xfer_set_allocator(xfer_agent *agent, xfer_memory memory, xfer_allocator *allocator, void *context)
{
    if ((unsigned)memory >= MEMORY_KINDS)
        return fail(-EINVAL, "%d is no kind of memory", (int)memory);
    int status = agent ? agent_enter(agent) : fail_null("the agent");
    if (status)
        return status;
    agent->messages.allocators[memory] = (struct allocator){allocator, context};
    return agent_leave(agent, 0);
}
