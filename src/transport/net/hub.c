/* Polling and arming an agent's ports, and closing those that were given up. */
#include "transport/net/workers.h"
#include <sys/epoll.h>
#include <sys/param.h>

/* A busy port always has more, so draining stops after this many passes and this long. That is enough for all
 * that one peer can have had in flight. */
#define DRAIN_PASSES 256
#define DRAIN_TIME (50 * MILLISECOND)
/* A NIC with no fd, as EFA is, cannot wake an idle agent. The loop's next pause is about twice this. */
#define NIC_BACKOFF (100 * MICROSECOND)
#define PORT_REVIEW_TIME (250 * MILLISECOND)

NOT_INLINED static bool poll_and_retry(struct net_hub *hub)
{
    bool worked = false;
    for (size_t i = 0; i < hub->port_count; i++) {
        struct port *port = hub->ports[i];
        worked |= port->shared ? shared_port_progress(port) : port->provider->progress(port->handle);
    }

    /* Not as a task, which would count as work and keep the agent from ever sleeping. */
    struct list due;
    list_init(&due);
    list_splice(&due, &hub->retrying);
    while (!list_empty(&due))
        net_flush(LIST_POP(&due, struct net, retry_node));
    return worked;
}

/* A tail call, since each return across a system call is mispredicted. */
static bool poll_ports(struct source *source)
{
    struct net_hub *hub = CONTAINER(source, struct net_hub, source);
    if (usually(hub->port_count == 1 && !hub->workers && list_empty(&hub->retrying)))
        return hub->ports[0]->provider->progress(hub->ports[0]->handle);
    return poll_and_retry(hub);
}

/* Verbs signals only the completions that come after a queue is armed, and UCX does not look for one that
 * came just before. */
static int arm_port(struct port *port)
{
    int status = port->traits.fd < 0 ? -EBUSY : port->provider->arm(port->handle);
    return !status && port->device.fabric != FABRIC_TCP && port->provider->progress(port->handle) ? -EAGAIN
                                                                                                  : status;
}

static int arm_ports(struct source *source)
{
    struct net_hub *hub = CONTAINER(source, struct net_hub, source);
    int status = list_empty(&hub->retrying) ? 0 : -EBUSY;
    for (size_t i = 0; i < hub->port_count; i++) {
        struct port *port = hub->ports[i];
        int armed = port->shared ? shared_port_arm(port) : 0;
        if (!armed)
            armed = arm_port(port);
        if (armed == -EAGAIN)
            return armed;
        status = armed ? -EBUSY : status;
        if (port->traits.fd < 0 && port->device.fabric != FABRIC_TCP)
            hub->loop->backoff = MIN(hub->loop->backoff, NIC_BACKOFF);
    }
    return status;
}

void net_hub_drain(struct net_hub *hub)
{
    for (size_t i = 0; i < hub->port_count; i++) {
        struct port *port = hub->ports[i];
        uint64_t until = clock_now() + DRAIN_TIME;
        if (port->shared)
            shared_port_catch_up(port);
        for (int pass = 0; pass < DRAIN_PASSES || clock_now() < until; pass++)
            if (!port->provider->progress(port->handle))
                break;
    }
}

int net_hub_add_link(struct net_hub *hub, struct port *port, bool standby)
{
    struct hub_port *entry = &hub->by_index[port->index];
    entry->links++;
    if (!entry->port) {
        int status = port->traits.fd < 0 ? 0 : loop_watch_fd(hub->loop, port->traits.fd);
        if (status)
            return status;
        if (!list_linked(&hub->source.node))
            list_append(&hub->loop->sources, &hub->source.node);
        port->holds++;
        entry->kept = port_is_permanent(port);
        hub->ports[hub->port_count++] = entry->port = port;
    }
    if (!standby && !entry->is_main) {
        entry->is_main = true;
        net_hub_place_thread(hub);
    }
    return 0;
}

/* Closes the ports that never reached a peer. One that a link plan still holds is looked at again later. */
static void review_ports(struct timer *timer)
{
    struct net_hub *hub = CONTAINER(timer, struct net_hub, port_review);
    for (size_t i = hub->port_count; i--;) {
        struct port *port = hub->ports[i];
        struct hub_port *entry = &hub->by_index[port->index];
        if (entry->kept || entry->links)
            continue;
        if (!atomic_compare_exchange_strong(&port->holds, &(unsigned){1}, 0)) {
            timer_set(&hub->loop->timers, timer, clock_now() + PORT_REVIEW_TIME, review_ports);
            continue;
        }
        epoll_ctl(hub->loop->epoll_fd, EPOLL_CTL_DEL, port->traits.fd, NULL);
        hub->ports[i] = hub->ports[--hub->port_count];
        packets_close_port(hub, entry);
        *entry = (struct hub_port){0};
    }
}

void net_hub_remove_link(struct net_hub *hub, const struct port *port)
{
    struct hub_port *entry = &hub->by_index[port->index];
    if (!--entry->links && !entry->kept)
        timer_set(&hub->loop->timers, &hub->port_review, clock_now(), review_ports);
}

void net_hub_open(struct net_hub *hub, struct loop *loop, const struct log *log)
{
    *hub = (struct net_hub){.source = {.poll = poll_ports, .arm = arm_ports}, .loop = loop, .log = log};
    map_init(&hub->links);
    list_init(&hub->source.node);
    list_init(&hub->retrying);
    list_init(&hub->spare_packets);
    list_init(&hub->all_packets);
}

void net_hub_close(struct net_hub *hub)
{
    if (timer_is_set(&hub->port_review))
        timer_clear(&hub->loop->timers, &hub->port_review);
    packets_free(hub);
    map_free(&hub->links);
}
