/* Noticing a lost packet on a single link, where nothing is acknowledged.
 *
 * When a connection is reset, libfabric drops what was in its socket and quietly makes a new one. If little
 * or nothing follows, no gap shows. So a sender that has gone unanswered for a while pings, which tells how
 * many packets it has sent. */
#include "transport/net/net.h"
#include <sys/param.h>

#define AUDIT_TIME (500 * MILLISECOND)
#define AUDIT_DOUBLINGS 12U
/* A ping may overtake a packet that has already reached this host. */
#define OVERTAKING_TIME (500 * MILLISECOND)

/* The ping can be lost too. The pauses double, since the peer may only be busy. */
static void audit(struct timer *timer)
{
    struct net *net = CONTAINER(timer, struct net, audit);
    net->audits = net->confirmed == net->audited ? net->audits + 1 : 0;
    net->audited = net->confirmed;
    if (net->confirmed == net->next_number) {
        net->audits = 0;
        return;
    }
    if (net->audits)
        net_signal(net->links, SIGNAL_PING);
    if (net->audits > 1)
        net->transport.user->stalled(net->transport.owner);
    net_plan_audit(net);
}

/* If the reset reached only the peer, this side refuses its new connection until it has tried the old one. */
void net_nudged(struct net *net)
{
    net_signal(net->links, SIGNAL_PING);
}

void net_plan_audit(struct net *net)
{
    timer_set(&net->hub->loop->timers, &net->audit,
              clock_now() + (AUDIT_TIME << MIN(net->audits, AUDIT_DOUBLINGS)), audit);
}

static bool lacks(const struct net *net, uint32_t sent)
{
    return (int32_t)(sent - net->awaited) > 0;
}

static void give_up_on_missing(struct timer *timer)
{
    struct net *net = CONTAINER(timer, struct net, missing);
    uint32_t sent = net->announced;
    net_hub_drain(net->hub);
    if (lacks(net, sent))
        net->transport.user->failed(net->transport.owner, "a packet of its was lost");
}

void net_expect_packets(struct net *net, uint32_t sent)
{
    if (!lacks(net, sent) || (timer_is_set(&net->missing) && lacks(net, net->announced)))
        return;
    net->announced = sent;
    timer_set(&net->hub->loop->timers, &net->missing, clock_now() + OVERTAKING_TIME, give_up_on_missing);
}
