/* How fast each link drains, and which are suspended.
 *
 * Silence alone proves nothing, since the peer may be busy. A link is suspended only when it stays silent
 * while another one answers. */
#include "net/net.h"
#include <sys/param.h>

#define CHECKUP_TIME (100 * MILLISECOND)
#define STALL_TIME (250 * MILLISECOND)
#define ANSWER_TIME (250 * MILLISECOND)
#define RECONNECT_TIME SECOND
/* The latency of smaller packets says little about a rate. */
#define TELLING_BYTES (32 * KIB)
#define FADING 0.95

double net_link_rate(const struct net_link *link)
{
    /* A link with no record is taken to be fast, so that it gets one. */
    return (link->drained_bytes + TELLING_BYTES) / (link->drained_seconds + 1e-6);
}

static bool has_work(const struct net_link *link)
{
    return link->unacknowledged || link->native_ops;
}

void net_link_expect(struct net_link *link)
{
    if (has_work(link) || !net_is_striped(link->net))
        return;
    link->moved_at = clock_now();
    net_plan_checkup(link->net);
}

void net_link_moved(struct net_link *link, size_t bytes)
{
    if (!net_is_striped(link->net))
        return;
    uint64_t now = clock_now();
    if (bytes >= TELLING_BYTES) {
        link->drained_bytes = link->drained_bytes * FADING + (double)bytes;
        link->drained_seconds = link->drained_seconds * FADING + (double)(now - link->moved_at) / SECOND;
    }
    link->moved_at = now;
}

void net_link_heard(struct net_link *link)
{
    struct net *net = link->net;
    link->heard_at = clock_now();
    if (link->usable || link->broken)
        return;
    link->usable = true;
    link->moved_at = link->heard_at;
    link->drained_bytes = link->drained_seconds = 0;
    task_queue(&net->hub->loop->flushes, &net->flush);
    if (!net->up) {
        net->up = true;
        net->transport.user->up(net->transport.owner);
    }
}

void net_endpoint_failed(void *owner, const char *reason)
{
    struct net_link *link = owner;
    struct net *net = link->net;
    bool hope = false;
    if (link->broken)
        return;
    link->broken = true;
    link->usable = false;
    log_line(net->hub->log, XFER_LOG_INFO, "a link on %s failed: %s", link->port->device.name, reason);
    for (size_t i = 0; i < net->link_count; i++)
        hope |= !net->links[i].broken;
    if (!net_is_striped(net) || (!net->up && !hope))
        net->transport.user->failed(net->transport.owner, reason);
    else
        net_plan_checkup(net);
}

static void ping(struct net_link *link, uint64_t now)
{
    /* One is enough: the provider delivers it when the link returns, or reports the link broken. */
    if (link->broken || link->pinged_at > link->heard_at)
        return;
    link->pinged_at = now;
    net_signal(link, SIGNAL_PING);
}

static bool another_answers(const struct net_link *link)
{
    const struct net *net = link->net;
    for (const struct net_link *other = net->links; other < net->links + net->link_count; other++)
        if (other != link && other->usable && other->heard_at > link->pinged_at + ANSWER_TIME)
            return true;
    return false;
}

static void reconnect(struct net_link *link)
{
    if (link->endpoint)
        link->port->provider->disconnect(link->endpoint);
    link->endpoint = NULL;
    link->broken = net_link_connect(link) != 0;
}

static void check_link(struct net_link *link, uint64_t now)
{
    struct net *net = link->net;
    size_t index = (size_t)(link - net->links);
    if (link->usable && has_work(link) && now - link->moved_at > STALL_TIME) {
        for (size_t i = 0; i < net->link_count; i++)
            ping(&net->links[i], now);
        link->usable = link->heard_at >= link->pinged_at || !another_answers(link);
    }
    if (link->usable && !has_work(link)) {
        /* Forget a bad record, or the link would never get the work to improve on it. */
        link->drained_bytes /= 2;
        link->drained_seconds /= 2;
    }
    if (link->heard_at && link->usable == link->reported_down) {
        link->reported_down = !link->usable;
        net->transport.user->link_changed(net->transport.owner, index,
                                          link->usable   ? NULL
                                          : link->broken ? "it failed"
                                                         : "it is silent");
    }
    if (!link->usable && net_recall(link) && link->broken && now - link->connected_at > RECONNECT_TIME)
        reconnect(link);
}

static void check_links(struct timer *timer)
{
    struct net *net = CONTAINER(timer, struct net, checkup);
    uint64_t now = clock_now();
    for (struct net_link *link = net->links; link < net->links + net->link_count; link++) {
        check_link(link, now);
        if (has_work(link) || link->broken || link->reported_down)
            net_plan_checkup(net);
    }
}

void net_plan_checkup(struct net *net)
{
    if (!timer_is_set(&net->checkup))
        timer_set(&net->hub->loop->timers, &net->checkup, clock_now() + CHECKUP_TIME, check_links);
}
