/* Noticing a lost packet on a single link, where nothing is acknowledged.
 *
 * When a connection is reset, libfabric drops what was in its socket and quietly makes a new one. If little
 * or nothing follows, no gap shows. So a sender that has gone unanswered for a while pings, which tells how
 * many packets it has sent. */
#include "transport/net/net.h"
#include <sys/param.h>

#define PROBE_TIME (500 * MILLISECOND)
#define PROBE_DOUBLINGS 12U
/* A ping may overtake a packet that has already reached this host. */
#define OVERTAKING_TIME (500 * MILLISECOND)

/* The ping can be lost too. The pauses double, since the peer may only be busy. */
static void probe_for_loss(struct timer *timer)
{
    struct net *net = CONTAINER(timer, struct net, loss_probe);
    net->idle_probes = net->confirmed == net->confirmed_at_probe ? net->idle_probes + 1 : 0;
    net->confirmed_at_probe = net->confirmed;
    if (net->idle_probes)
        net_watch_silence(net);
    else if (!net->quiet_since) /* it may have been a new connection that answered */
        net_find_socket(net->links);
    if (net->confirmed == net->next_number) {
        net->idle_probes = 0;
        return;
    }
    if (net->idle_probes)
        net_signal(net->links, SIGNAL_PING);
    if (net->idle_probes > 1)
        net->transport.user->stalled(net->transport.owner);
    net_schedule_loss_probe(net);
}

/* If only the peer saw the reset, libfabric here refuses the peer's new connection until a send on the old
 * one has failed. */
void net_nudged(struct net *net)
{
    if (net->unwanted)
        net_nudged_for_late_link(net);
    else
        net_signal(net->links, SIGNAL_PING);
}

void net_schedule_loss_probe(struct net *net)
{
    timer_set(&net->hub->loop->timers, &net->loss_probe,
              clock_now() + (PROBE_TIME << MIN(net->idle_probes, PROBE_DOUBLINGS)), probe_for_loss);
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
