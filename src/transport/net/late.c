/* Late links, whose ports open when a transfer first needs a NIC near its buffer, or when others fail. */
#include "transport/net/net.h"
#include <sys/param.h>

/* For how long a transfer waits before it takes a link that is further away. An agent opens one port at a
 * time, and each can take a second. */
#define OPENING_TIME (10 * SECOND)
#define CONNECTING_TIME (2 * SECOND)
/* With one, its silence could not be told from a busy peer. */
#define LINKS_ALIVE 2
#define NUDGE_PAUSE_LEAST (500 * MILLISECOND)
#define NUDGE_PAUSE_MOST (30 * SECOND)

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

void net_late_link_opened(struct transport *transport, size_t index, const struct link_plan *plan)
{
    struct net *net = net_of(transport);
    struct net_link *link = &net->links[index];
    if (index >= net->link_count || link->port)
        return;
    net->unwanted &= ~(1U << index);
    net_schedule_health_check(net);
    if (!plan || net_link_take_port(link, plan)) {
        net_link_leave_port(link);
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

static void want_one_more(struct net *net)
{
    net_want_links(net, net->unwanted & -net->unwanted);
}

/* A link that has not answered yet may only be waiting for a busy peer. */
static bool may_be_alive(const struct net_link *link)
{
    if (!link->port)
        return link->net->awaited_links >> link->from & 1;
    return link->usable || (!link->broken && !link->heard_at && !net_answered_instead_of(link));
}

void net_review_late_links(struct net *net, uint64_t now)
{
    size_t alive = 0;
    for (struct net_link *link = net->links; link < net->links + net->link_count; link++) {
        if (now > link->connected_at + (link->port ? CONNECTING_TIME : OPENING_TIME))
            net_link_stop_awaiting(link);
        alive += may_be_alive(link);
    }
    if (net->up && alive < LINKS_ALIVE)
        want_one_more(net);
    if (net->awaited_links)
        net_schedule_health_check(net);
}

/* Either the peer is busy, or all the open links have died. Only the peer can tell which. */
void net_nudge_for_late_link(const struct net_link *link, uint64_t now)
{
    struct net *net = link->net;
    if (now < MAX(net->next_nudge_at, link->pinged_at + NUDGE_PAUSE_LEAST))
        return;
    net->next_nudge_at = now + MIN(MAX((now - link->pinged_at) / 4, NUDGE_PAUSE_LEAST), NUDGE_PAUSE_MOST);
    net->transport.user->stalled(net->transport.owner);
}

/* Nudges that piled up while we were busy are read together, and so prove nothing. */
void net_nudged_for_late_link(struct net *net)
{
    uint64_t now = clock_now(), last = net->nudged_at;
    bool is_cut_off = last && now > last + NUDGE_PAUSE_LEAST / 2;
    for (size_t i = 0; i < net->link_count; i++)
        is_cut_off &= net->links[i].heard_at < last;
    net->nudged_at = now;
    if (is_cut_off)
        want_one_more(net);
}
