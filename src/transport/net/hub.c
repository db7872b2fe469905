/* Polling and arming an agent's ports. */
#include "transport/net/net.h"

/* A busy port never runs dry, so stop once both of these have passed, which is more than one peer can have
 * had in flight. */
#define DRAIN_PASSES 256
#define DRAIN_TIME (50 * MILLISECOND)

NOT_INLINED static bool poll_and_retry(struct net_hub *hub)
{
    bool worked = false;
    for (size_t i = 0; i < hub->port_count; i++)
        worked |= hub->ports[i]->provider->progress(hub->ports[i]->handle);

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
    if (usually(hub->port_count == 1 && list_empty(&hub->retrying)))
        return hub->ports[0]->provider->progress(hub->ports[0]->handle);
    return poll_and_retry(hub);
}

static int arm_ports(struct source *source)
{
    struct net_hub *hub = CONTAINER(source, struct net_hub, source);
    int status = list_empty(&hub->retrying) ? 0 : -EBUSY;
    for (size_t i = 0; i < hub->port_count; i++) {
        struct port *port = hub->ports[i];
        int armed = port->traits.fd < 0 ? -EBUSY : port->provider->arm(port->handle);
        if (armed == -EAGAIN)
            return armed;
        status = armed ? -EBUSY : status;
    }
    return status;
}

void net_hub_drain(struct net_hub *hub)
{
    for (size_t i = 0; i < hub->port_count; i++) {
        struct port *port = hub->ports[i];
        uint64_t until = clock_now() + DRAIN_TIME;
        for (int pass = 0; pass < DRAIN_PASSES || clock_now() < until; pass++)
            if (!port->provider->progress(port->handle))
                break;
    }
}

static int watch_port(struct net_hub *hub, struct port *port)
{
    for (size_t i = 0; i < hub->port_count; i++)
        if (hub->ports[i] == port)
            return 0;
    int status = port->traits.fd < 0 ? 0 : loop_watch_fd(hub->loop, port->traits.fd);
    if (status)
        return status;
    if (!hub->port_count)
        list_append(&hub->loop->sources, &hub->source.node);
    hub->ports[hub->port_count++] = port;
    return 0;
}

int net_hub_add_port(struct net_hub *hub, struct port *port, bool standby)
{
    uint64_t bit = (uint64_t)1 << port->index;
    int status = watch_port(hub, port);
    if (!status && !standby && !(hub->main_ports & bit)) {
        hub->main_ports |= bit;
        net_hub_place_thread(hub);
    }
    return status;
}

void net_hub_open(struct net_hub *hub, struct loop *loop, const struct log *log)
{
    *hub = (struct net_hub){.source = {.poll = poll_ports, .arm = arm_ports}, .loop = loop, .log = log};
    map_init(&hub->links);
    list_init(&hub->retrying);
    list_init(&hub->spare_packets);
    list_init(&hub->all_packets);
}

void net_hub_close(struct net_hub *hub)
{
    packets_free(hub);
    map_free(&hub->links);
}
