/* Late links, whose ports open when a transfer first needs a NIC near its buffer, or when others fail. */
#include "transport/net/net.h"

/* For how long a transfer waits before it takes a link that is further away. An agent opens one port at a
 * time, and each can take a second. */
#define OPENING_TIME (10 * SECOND)
#define CONNECTING_TIME (2 * SECOND)
/* With one, its silence could not be told from a busy peer. */
#define LINKS_ALIVE 2

void net_open_late_links(struct net *net, uint32_t links)
{
    links &= net->unwanted;
    net->unwanted &= ~links;
    net->awaited_links |= links;
    for (; links; links &= links - 1) {
        struct net_link *link = &net->links[__builtin_ctz(links)];
        link->connected_at = clock_now();
        net->transport.user->open_link(net->transport.owner, link->from);
    }
    net_schedule_health_check(net);
}

bool net_awaits_links(const struct net *net, uint32_t links)
{
    for (size_t i = 0; links & net->awaited_links && i < net->link_count; i++)
        if (links >> i & 1 && net->links[i].usable)
            return false;
    return links & net->awaited_links;
}

void net_link_stop_awaiting(struct net_link *link)
{
    struct net *net = link->net;
    if (!(net->awaited_links >> link->from & 1))
        return;
    net->awaited_links &= ~(1U << link->from);
    if (net->on_route_changed)
        net->on_route_changed(net->transport.owner, link);
}

void net_late_link_opened(struct net *net, size_t index, const struct link_plan *plan)
{
    struct net_link *link = &net->links[index];
    net->unwanted &= ~(1U << index);
    net_schedule_health_check(net);
    if (!plan || net_link_take_port(link, plan)) {
        link->failures = FIRST_TRIES;
        net_link_stop_awaiting(link);
        return;
    }
    net->hub->by_index[link->port->index].kept |= net->up;
    net->awaited_links |= 1U << index;
    link->dormant = false;
    net_link_reconnect(link);
    net_schedule_pings(net);
}

void net_review_late_links(struct net *net, uint64_t now)
{
    size_t alive = 0;
    for (struct net_link *link = net->links; link < net->links + net->link_count; link++) {
        if (now > link->connected_at + (link->port ? CONNECTING_TIME : OPENING_TIME))
            net_link_stop_awaiting(link);
        alive += link->usable || (net->awaited_links >> link->from & 1 && !link->broken);
    }
    if (net->up && alive < LINKS_ALIVE)
        net_want_links(net, net->unwanted & -net->unwanted);
    if (net->awaited_links)
        net_schedule_health_check(net);
}
