/* Passing a port, its operations and its provider's reports between the agent and the workers. */
#include "transport/net/shared_port.h"
#include <stdlib.h>
#include <string.h>

/* The agent may have to wait for a turn to end. */
#define POSTS_IN_A_TURN 32
#define POSTS_IN_AN_OFFER 16
#define PREFETCH_LEAD 4
/* A port is not polled while this many wait for an agent that makes no progress. */
#define EVENTS_MAX 256
#define IDLE_PASSES_MAX 256
#define PASSES_PER_OWN_TURN 16

/* An operation that the provider has refused, or that has ended and found the ring full: this then lies in
 * its scratch. Or else a packet or an endpoint's failure, whose bytes follow. */
struct event {
    struct list node;
    enum { EVENT_END, EVENT_PACKET, EVENT_FAILURE } kind;
    int status;
    size_t length;
    struct provider_endpoint *endpoint;
    struct net_link *link;
};

atomic_bool any_port_was_shared;
static _Thread_local struct shared_port *turn;

static struct event *event_in(struct provider_op *op, struct event event)
{
    return memcpy(op->scratch, &event, sizeof event);
}

static struct provider_op *op_of(struct event *event)
{
    return CONTAINER(event, struct provider_op, scratch);
}

static void prefetch_op(const struct provider_op *op)
{
    for (size_t at = 0; at <= sizeof *op; at += CACHE_LINE)
        prefetch_to_write((const char *)op + at);
}

/* ---- With the claim */

bool is_taking_a_turn(void)
{
    return turn;
}

static void add_event(struct shared_port *shared, struct event *event)
{
    list_append(&shared->events, &event->node);
    shared->event_count++;
}

static void add_end(struct shared_port *shared, struct provider_op *op, int status)
{
    if (shared->ended - atomic_load_explicit(&shared->delivered, memory_order_acquire) < ENDS_QUEUED_MAX)
        shared->ends[shared->ended++ % ENDS_QUEUED_MAX] = (struct queued_end){op, status};
    else
        add_event(shared, event_in(op, (struct event){.kind = EVENT_END, .status = status}));
}

void defer_end(struct provider_op *op, int status)
{
    add_end(turn, op, status);
}

/* Without memory it is dropped. The transport notices a lost packet, and a failed endpoint fails its sends.
 */
static void defer_copy(struct event head, const void *bytes)
{
    struct event *event = malloc(sizeof *event + head.length);
    if (!event)
        return;
    *event = head;
    memcpy(event + 1, bytes, head.length);
    add_event(turn, event);
}

void defer_packet(const void *data, size_t length)
{
    defer_copy((struct event){.kind = EVENT_PACKET, .length = length}, data);
}

void defer_failure(struct net_link *link, const char *reason)
{
    defer_copy((struct event){.kind = EVENT_FAILURE, .length = strlen(reason) + 1, .link = link}, reason);
}

/* One that is refused goes to the back, so that it holds up no other endpoint's. */
static bool post(struct shared_port *shared, struct provider_endpoint *endpoint, struct provider_op *op)
{
    int status = shared->port->provider->rma(endpoint, op);
    if (status == -EAGAIN)
        list_append(&shared->refused, &event_in(op, (struct event){.endpoint = endpoint})->node);
    else if (status != -EINPROGRESS)
        add_end(shared, op, status);
    return status != -EAGAIN;
}

static bool post_some(struct shared_port *shared)
{
    unsigned count = 0;
    for (; count < POSTS_IN_A_TURN && !list_empty(&shared->refused); count++) {
        struct event *refused = LIST_POP(&shared->refused, struct event, node);
        if (!post(shared, refused->endpoint, op_of(refused)))
            break;
    }
    unsigned posted = atomic_load_explicit(&shared->posted, memory_order_relaxed),
             offered = atomic_load_explicit(&shared->offered, memory_order_acquire);
    for (; count < POSTS_IN_A_TURN && posted != offered; count++, posted++) {
        const struct queued_post *next = &shared->posts[posted % POSTS_QUEUED_MAX];
        if (offered - posted > PREFETCH_LEAD)
            prefetch_op(shared->posts[(posted + PREFETCH_LEAD) % POSTS_QUEUED_MAX].op);
        if (next->endpoint)
            post(shared, next->endpoint, next->op);
    }
    if (count)
        atomic_store_explicit(&shared->posted, posted, memory_order_release);
    return count;
}

static void report_ends(struct shared_port *shared)
{
    if (shared->ended != atomic_load_explicit(&shared->reported, memory_order_relaxed))
        atomic_store_explicit(&shared->reported, shared->ended, memory_order_release);
}

bool shared_port_take_turn(struct shared_port *shared)
{
    struct port *port = shared->port;
    if (!lock_try(&port->claim))
        return false;
    turn = shared;
    bool worked = post_some(shared);
    if (shared->event_count < EVENTS_MAX)
        worked |= port->provider->progress(port->handle);
    turn = NULL;
    report_ends(shared);
    lock_release(&port->claim);
    return worked;
}

/* ---- The agent's side */

/* NULL if the port cannot have a worker. */
static struct shared_port *share(struct net_hub *hub, struct port *port)
{
    struct hub_port *entry = &hub->by_index[port->index];
    if (entry->shared || entry->has_no_worker)
        return port->shared = entry->shared;
    struct shared_port *shared = aligned_alloc(CACHE_LINE, sizeof *shared);
    if (!shared)
        return NULL;
    memset(shared, 0, sizeof *shared);
    shared->port = port;
    shared->hub = hub;
    list_init(&shared->refused);
    list_init(&shared->events);
    lock_take(&port->claim);
    any_port_was_shared = true;
    entry->has_no_worker = !workers_adopt(hub, shared);
    if (entry->has_no_worker)
        free(shared);
    else
        port->shared = entry->shared = shared;
    return entry->shared;
}

static void offer(struct shared_port *shared)
{
    if (shared->queued != atomic_load_explicit(&shared->offered, memory_order_relaxed))
        atomic_store_explicit(&shared->offered, shared->queued, memory_order_release);
}

static bool has_room(struct shared_port *shared)
{
    if (shared->queued == shared->room_until)
        shared->room_until = atomic_load_explicit(&shared->posted, memory_order_acquire) + POSTS_QUEUED_MAX;
    return shared->queued != shared->room_until;
}

int workers_post(struct net_link *link, struct provider_op *op)
{
    struct net_hub *hub = link->net->hub;
    struct shared_port *shared = usually(link->port->shared) ? link->port->shared : share(hub, link->port);
    if (!shared || !has_room(shared))
        return port_recall(link->port)->rma(link->endpoint, op);
    shared->posts[shared->queued++ % POSTS_QUEUED_MAX] = (struct queued_post){link->endpoint, op};
    shared->queued_at_pass = hub->loop->passes;
    if (shared->queued % POSTS_IN_AN_OFFER == 0)
        offer(shared);
    return -EINPROGRESS;
}

static bool deliver_ends(struct shared_port *shared)
{
    unsigned next = atomic_load_explicit(&shared->delivered, memory_order_relaxed),
             reported = atomic_load_explicit(&shared->reported, memory_order_acquire);
    if (next == reported)
        return false;
    for (; next != reported; next++) {
        const struct queued_end *end = &shared->ends[next % ENDS_QUEUED_MAX];
        if (reported - next > PREFETCH_LEAD)
            prefetch_op(shared->ends[(next + PREFETCH_LEAD) % ENDS_QUEUED_MAX].op);
        end->op->ended(end->op, end->status);
    }
    atomic_store_explicit(&shared->delivered, next, memory_order_release);
    return true;
}

static void drop_event(struct shared_port *shared, struct event *event)
{
    list_remove(&event->node);
    shared->event_count--;
    if (event->kind != EVENT_END)
        free(event);
}

static void deliver_deferred(struct shared_port *shared, bool only_ends)
{
    deliver_ends(shared);
    LIST_EACH (event, &shared->events, struct event, node) {
        bool is_end = event->kind == EVENT_END;
        int status = event->status;
        if (only_ends && !is_end)
            continue;
        if (event->kind == EVENT_PACKET)
            net_packet_received(shared->hub, event + 1, event->length);
        else if (event->kind == EVENT_FAILURE)
            net_endpoint_failed(event->link, (const char *)(event + 1));
        struct provider_op *ended = is_end ? op_of(event) : NULL;
        drop_event(shared, event);
        if (ended)
            ended->ended(ended, status);
    }
}

void shared_port_catch_up(struct port *port)
{
    port_recall(port);
    deliver_deferred(port->shared, false);
}

/* With the port recalled. Operations that are in flight then end in the usual way. */
static int try_to_unshare(struct shared_port *shared)
{
    if (shared->posted != shared->queued || shared->reported != shared->delivered || shared->event_count)
        return -EAGAIN;
    if (!list_empty(&shared->refused))
        return -EBUSY;
    shared->port->shared = NULL;
    return 0;
}

static void lend(struct shared_port *shared)
{
    struct port *port = shared->port;
    offer(shared);
    if (!port->lent) {
        port->lent = true;
        lock_release(&port->claim);
    }
    if (shared->hub->loop->passes - shared->queued_at_pass <= 1)
        worker_wake(shared->worker);
}

bool shared_port_progress(struct port *port)
{
    struct shared_port *shared = port->shared;
    struct net_hub *hub = shared->hub;
    unsigned pass = hub->loop->passes;
    bool worked = deliver_ends(shared);
    if (atomic_load_explicit(&shared->event_count, memory_order_relaxed)) {
        shared_port_catch_up(port);
        worked = true;
    }
    if (pass - shared->queued_at_pass > IDLE_PASSES_MAX && shared->posted == shared->queued) {
        port_recall(port);
        if (!try_to_unshare(shared))
            return port->provider->progress(port->handle) || worked;
    }
    lend(shared);
    if (worked)
        hub->workers_busy_at_pass = pass;
    else if (pass - hub->workers_busy_at_pass > 1 || pass % PASSES_PER_OWN_TURN == 0)
        worked = shared_port_take_turn(shared);
    return worked;
}

int shared_port_arm(struct port *port)
{
    port_recall(port);
    return try_to_unshare(port->shared);
}

/* The ring's entries stay, since only a turn may advance `posted` past those of other endpoints. */
static void cancel_unposted(struct shared_port *shared, const struct provider_endpoint *endpoint)
{
    LIST_EACH (refused, &shared->refused, struct event, node) {
        if (refused->endpoint == endpoint) {
            list_remove(&refused->node);
            add_end(shared, op_of(refused), -ECANCELED);
        }
    }
    for (unsigned i = shared->posted; i != shared->queued; i++) {
        struct queued_post *queued = &shared->posts[i % POSTS_QUEUED_MAX];
        if (queued->endpoint == endpoint) {
            queued->endpoint = NULL;
            add_end(shared, queued->op, -ECANCELED);
        }
    }
    report_ends(shared);
}

void net_link_abort_rma(struct net_link *link)
{
    struct port *port = link->port;
    port_recall(port)->abort_rma(link->endpoint);
    if (!port->shared)
        return;
    cancel_unposted(port->shared, link->endpoint);
    deliver_deferred(port->shared, true);
}

void net_link_disconnect(struct net_link *link)
{
    struct port *port = link->port;
    if (!link->endpoint)
        return;
    port_recall(port)->disconnect(link->endpoint);
    link->endpoint = NULL;
    if (!port->shared)
        return;
    LIST_EACH (event, &port->shared->events, struct event, node)
        if (event->link == link)
            drop_event(port->shared, event);
}

void shared_port_free(struct shared_port *shared)
{
    port_recall(shared->port);
    shared->port->shared = NULL;
    LIST_EACH (event, &shared->events, struct event, node)
        drop_event(shared, event);
    free(shared);
}
