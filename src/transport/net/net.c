/* Opening and closing the links to one peer. */
#include "transport/net/workers.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define FIRST_PING_RETRY (50 * MILLISECOND)
#define PING_RETRIES 10

/* When both sides connect at once, libfabric 1.17 can drop the connection that won, and with it the first
 * pings, without telling either. The pauses double, since the peer may only be busy. */
static void ping_again(struct timer *timer)
{
    struct net *net = CONTAINER(timer, struct net, ping_retry);
    bool unheard = false;
    for (struct net_link *link = net->links; link < net->links + net->link_count; link++) {
        if ((link->dormant && link->standby && net->up) || net_link_is_retried_at_once(link)) {
            link->dormant = false;
            net_link_reconnect(link);
        }
        if (!link->heard_at && !link->broken && !link->dormant) {
            unheard = true;
            net_signal(link, SIGNAL_PING);
        }
    }
    if (unheard && ++net->ping_retries < PING_RETRIES)
        timer_set(&net->hub->loop->timers, timer, clock_now() + (FIRST_PING_RETRY << net->ping_retries),
                  ping_again);
    else if (unheard && net_is_striped(net))
        net_schedule_health_check(net); /* which never gives a link up */
}

void net_schedule_pings(struct net *net)
{
    net->ping_retries = 0;
    timer_set(&net->hub->loop->timers, &net->ping_retry, clock_now() + FIRST_PING_RETRY, ping_again);
}

int net_link_connect(struct net_link *link)
{
    link->connected_at = link->pinged_at = link->repinged_at = clock_now();
    link->pinged = true;
    link->socket = (struct link_socket){0};
    int status =
        port_recall(link->port)
            ->connect(link->port->handle, link->address, link->address_length, link, &link->endpoint);
    if (status)
        link->endpoint = NULL;
    else
        net_signal(link, SIGNAL_PING);
    return status;
}

static void drain(struct transport *transport)
{
    net_hub_drain(net_of(transport)->hub);
}

static void drop_packet(struct packet *packet)
{
    while (!list_empty(&packet->receipts))
        list_pop(&packet->receipts);
    packet_put(packet);
}

void net_link_leave_port(struct net_link *link)
{
    if (!link->port)
        return;
    map_remove(&link->net->hub->links, &link->token_node);
    net_link_disconnect(link);
    net_hub_remove_link(link->net->hub, link->port);
    free(link->address);
    link->port = NULL;
}

static void close_net(struct transport *transport)
{
    struct net *net = net_of(transport);
    struct net_hub *hub = net->hub;
    if (net->open)
        drop_packet(net->open);
    LIST_EACH (packet, &net->sealed, struct packet, node)
        drop_packet(packet);
    net_close_crosses(net);
    for (struct net_link *link = net->links; link < net->links + net->link_count; link++) {
        if (!link->port)
            continue;
        link->broken = true;
        net_tell_last(link);
        net_link_leave_port(link);
    }
    hub->loop->stirred = true;
    list_remove(&net->flush.node);
    list_remove(&net->retry_node);
    timer_clear(&hub->loop->timers, &net->late_ack);
    timer_clear(&hub->loop->timers, &net->health_check);
    timer_clear(&hub->loop->timers, &net->ping_retry);
    timer_clear(&hub->loop->timers, &net->setup_watchdog);
    timer_clear(&hub->loop->timers, &net->loss_probe);
    timer_clear(&hub->loop->timers, &net->missing);
    timer_clear(&hub->loop->timers, &net->transmission_check);
    timer_clear(&hub->loop->timers, &net->silence);
    net_drop_held(net);
    free(net->nearest);
    free(net->devices);
    free(net);
}

static void cork(struct transport *transport)
{
    net_cork(net_of(transport));
}

static void nudged(struct transport *transport)
{
    net_nudged(net_of(transport));
}

static void abandon(struct transport *transport)
{
    net_reset_sockets(net_of(transport));
}

static void *native_handle(struct transport *transport)
{
    const struct net_link *link = net_of(transport)->links;
    return link->endpoint ? port_recall(link->port)->native_handle(link->endpoint) : NULL;
}

static const struct link_counters *link_counters(struct transport *transport, size_t link,
                                                 const char **device)
{
    const struct net *net = net_of(transport);
    if (link >= net->link_count)
        return NULL;
    *device = net->links[link].device->name;
    return &net->links[link].counters;
}

static uint64_t await_end(struct transport *transport)
{
    return net_await_end(net_of(transport));
}

const struct transport_kind net_kind = {.packed_name = method_names[METHOD_SERVED],
                                        .drain = drain,
                                        .close = close_net,
                                        .cork = cork,
                                        .nudged = nudged,
                                        .link_opened = net_late_link_opened,
                                        .abandon = abandon,
                                        .native_handle = native_handle,
                                        .link_counters = link_counters,
                                        .await_end = await_end};

static void run_flush(struct task *task)
{
    net_flush(CONTAINER(task, struct net, flush));
}

int net_link_take_port(struct net_link *link, const struct link_plan *plan)
{
    struct net_hub *hub = link->net->hub;
    link->port = plan->port;
    link->remote_token = plan->remote_token;
    link->address = malloc(plan->address_length);
    link->address_length = plan->address_length;
    map_add(&hub->links, &link->token_node, plan->local_token);
    int status = net_hub_add_link(hub, plan->port, plan->standby);
    if (status || !link->address)
        return status ? status : fail_memory();
    memcpy(link->address, plan->address, plan->address_length);
    return 0;
}

static int add_link(struct net *net, const struct link_plan *plan)
{
    uint8_t index = (uint8_t)net->link_count++;
    struct net_link *link = &net->links[index];
    *link = (struct net_link){.net = net,
                              .from = index,
                              .to = index,
                              .device = link_plan_device(plan),
                              .standby = plan->standby,
                              .dormant = plan->standby || !plan->port};
    window_init(&link->unacknowledged, LINK_WINDOW, PACKET_SPAN * LARGE_PACKET);
    net->unwanted |= (uint32_t)!plan->port << index;
    int status = plan->port ? net_link_take_port(link, plan) : 0;
    if (status || !net->devices)
        return status ? status : fail_memory();
    char *end = strchr(net->devices, '\0');
    if (!plan->standby)
        stpcpy(stpcpy(end, end == net->devices ? "" : ","), link->device->name);
    return 0;
}

/* Fails only if no link can be connected, now or late. */
static int connect_links(struct net *net)
{
    int status = -EHOSTUNREACH;
    for (struct net_link *link = net->links; link < net->links + net_main_links(net); link++) {
        if (!link->port)
            continue;
        link->broken = net_link_connect(link) != 0;
        net->awaited_links |= (uint32_t)(net->unwanted != 0) << link->from;
        link->failures = link->broken;
        if (link->broken || net->unwanted)
            net_schedule_health_check(net);
        if (!link->broken)
            status = 0;
    }
    net_schedule_pings(net);
    return net->unwanted ? 0 : status;
}

int net_open(struct net_hub *hub, const struct link_plan *plans, size_t count,
             const struct transport_user *user, void *owner, struct net **opened)
{
    struct net *net = calloc(1, sizeof *net + count * sizeof *net->links);
    if (!net)
        return fail_memory();
    net->packet_max = SIZE_MAX;
    for (size_t i = 0; i < count; i++)
        if (plans[i].port)
            net->packet_max = MIN(net->packet_max, plans[i].port->traits.packet_max);
    net->transport = (struct transport){.reserve = net_reserve,
                                        .commit = net_commit,
                                        .kind = &net_kind,
                                        .always_fits = net_chunk_max(net),
                                        .chunk = net_chunk_max(net),
                                        .eager_max = MIN(NET_EAGER_MAX, net_chunk_max(net)),
                                        .streamed_from = SIZE_MAX,
                                        .user = user,
                                        .owner = owner};
    net->hub = hub;
    net->devices = calloc(count, sizeof plans->port->device.name);
    list_init(&net->sealed);
    list_init(&net->retry_node);
    task_init(&net->flush, run_flush);
    int status = 0;
    for (size_t i = 0; i < count && !status; i++)
        status = add_link(net, &plans[i]);
    if (!status)
        status = net_rank_links(net, plans);
    if (!status)
        status = connect_links(net);
    if (status) {
        close_net(&net->transport);
        return status;
    }
    net_watch_setup(net);
    *opened = net;
    return 0;
}
