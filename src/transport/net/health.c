/* How fast each link drains, and which are suspended.
 *
 * Silence alone proves nothing, since the peer may be busy. A link is suspended only when it stays silent
 * while another one answers. */
#include "transport/net/workers.h"
#include <float.h>
#include <sys/param.h>

#define HEALTH_CHECK_TIME (50 * MILLISECOND)
#define STALL_TIME (250 * MILLISECOND)
#define ANSWER_TIME (250 * MILLISECOND)
#define RECONNECT_TIME SECOND
#define RECONNECT_DOUBLINGS 4U
/* For the last try at a link, which the peer may have to reconnect too. */
#define LAST_TRY_TIME (2 * RECONNECT_TIME)
/* The most that a packet should take on the slowest link, and the least on the fastest. */
#define PACKET_SECONDS_MAX 1e-3
#define PACKET_SECONDS_MIN 2e-4
#define TICKS_PER_REPORT 10
#define RATE_DECAY 0.95

double net_link_rate(const struct net_link *link)
{
    /* A link that has not been measured counts as fast, so that it gets work and is measured. */
    return (link->drained_bytes + RATE_SAMPLE_MIN) / (link->drained_seconds + 1e-6);
}

void net_link_age_rate(struct net_link *link)
{
    if (net_link_has_work(link))
        return;
    link->drained_bytes /= 2;
    link->drained_seconds /= 2;
}

bool net_link_is_stalled(const struct net_link *link, uint64_t now)
{
    return net_link_has_work(link) && now > link->moved_at + STALL_TIME;
}

void net_link_expect(struct net_link *link)
{
    if (net_link_has_work(link) || !net_is_striped(link->net))
        return;
    link->moved_at = clock_now();
    (net_link_is_cross(link) ? net_watch_crosses : net_schedule_health_check)(link->net);
}

/* A provider that is connecting over a dead link returns -EAGAIN for ever, so that counts as stalled work. */
void net_link_refused(struct net_link *link)
{
    net_link_expect(link);
    link->refusing = link->usable && net_is_striped(link->net);
}

/* Slow links get smaller packets. Otherwise a transfer would wait long for its last packet on one of them.
 * But PACKET_SPAN packets must still hold twice what the links carry in a round trip. */
static void choose_chunk(struct net *net)
{
    double slowest = DBL_MAX, fastest = 0, in_round_trip = 0;
    for (const struct net_link *link = net->links; link < net->links + net_main_links(net); link++) {
        if (link->usable) {
            slowest = MIN(slowest, net_link_rate(link));
            fastest = MAX(fastest, net_link_rate(link));
            if (link->unacknowledged.in_flight)
                in_round_trip += net_link_rate(link) * (double)link->unacknowledged.round_trip / SECOND;
        }
    }
    double bytes = MAX(slowest * PACKET_SECONDS_MAX, fastest * PACKET_SECONDS_MIN);
    bytes = MAX(bytes, 2 * in_round_trip / PACKET_SPAN);
    net->transport.chunk = bytes >= (double)(net_chunk_max(net) - RATE_SAMPLE_MIN)
                               ? net_chunk_max(net)
                               : roundup((size_t)bytes + 1, RATE_SAMPLE_MIN);
}

void net_link_measure(struct net_link *link, size_t bytes, uint64_t now)
{
    link->drained_bytes = link->drained_bytes * RATE_DECAY + (double)bytes;
    link->drained_seconds = link->drained_seconds * RATE_DECAY + (double)(now - link->moved_at) / SECOND;
}

void net_link_moved(struct net_link *link, size_t bytes)
{
    if (!net_is_striped(link->net))
        return;
    uint64_t now = clock_now();
    if (bytes >= RATE_SAMPLE_MIN) {
        net_link_measure(link, bytes, now);
        choose_chunk(link->net);
    }
    link->moved_at = now;
}

/* A ping or its answer can be lost with a connection, so it is repeated. On a dead link each ping keeps its
 * packet, so the pauses double for as long as nothing is heard. */
static void ping(struct net_link *link, uint64_t now)
{
    uint64_t unanswered = link->heard_at > link->repinged_at ? 0 : link->repinged_at - link->pinged_at;
    if (link->broken || link->dormant ||
        (link->pinged && now < link->repinged_at + MAX(unanswered, RECONNECT_TIME)))
        return;
    if (!link->pinged)
        link->pinged_at = now;
    link->pinged = true;
    link->repinged_at = now;
    net_signal(link, SIGNAL_PING);
}

void net_ping_links(struct net *net, uint64_t now)
{
    for (size_t i = 0; i < net->link_count; i++)
        ping(&net->links[i], now);
}

static void resume(struct net_link *link)
{
    struct net *net = link->net;
    link->usable = link->socket.sought = true;
    link->returned = link->reported_down;
    link->moved_at = link->heard_at;
    link->drained_bytes = link->drained_seconds = 0;
    task_queue(&net->hub->loop->flushes, &net->flush);
    if (!net->up) {
        net->up = true;
        link->port->proven = true;
        for (size_t i = 0; i < net->link_count; i++)
            if (net->links[i].port)
                net->hub->by_index[net->links[i].port->index].kept = true;
        timer_clear(&net->hub->loop->timers, &net->setup_watchdog);
        if (net_main_links(net) < net->link_count)
            net_schedule_pings(net);
        net->transport.user->up(net->transport.owner);
    }
    net_link_stop_awaiting(link);
}

/* The peer has suspended this link. Following it saves a second wait, and a ping shows if the link is back.
 */
static void suspend_as_told(struct net *net, size_t index, uint64_t now)
{
    if (index >= net->link_count || !net->links[index].usable)
        return;
    net->links[index].usable = false;
    ping(&net->links[index], now);
    net_schedule_health_check(net);
}

/* A link is usable only once it is known to work both ways. A ping shows only that the peer can reach us, and
 * a program that then stops calling us would leave the peer waiting. So a new link answers a ping with one of
 * its own, and a suspended link needs a pong. */
void net_link_heard(struct net_link *link, uint32_t signals)
{
    if (!link->heard_at && signals == SIGNAL_PING) {
        net_signal(link, SIGNAL_PING);
        return;
    }
    bool answers = signals & SIGNAL_PONG || !link->heard_at;
    link->heard_at = clock_now();
    link->refusing = false;
    link->failures = 0;
    if (answers) {
        link->pinged = false;
        link->answered_at = link->heard_at;
    }
    if (answers && !link->usable && !link->broken)
        resume(link);
    if (signals & SIGNAL_SILENT && link->usable && net_is_striped(link->net))
        suspend_as_told(link->net, signals >> SIGNAL_BITS, link->heard_at);
}

void net_endpoint_failed(void *owner, const char *reason)
{
    struct net_link *link = owner;
    struct net *net = link->net;
    bool recoverable = false;
    if (must_defer_callback()) {
        defer_failure(link, reason);
        return;
    }
    if (net_link_is_cross(link)) {
        net_cross_failed(link, reason);
        return;
    }
    if (link->broken)
        return;
    link->broken = true;
    link->usable = false;
    if (net->up && link->socket.heard_last) /* the peer has closed it, and the control socket will say why */
        return;
    link->failures++;
    link->counters.resets++;
    log_line(net->hub->log, XFER_LOG_INFO, "a link on %s failed: %s", link->port->device.name, reason);
    for (size_t i = 0; i < net_main_links(net); i++)
        recoverable |= net->up ? net_is_striped(net) : net->links[i].failures < FIRST_TRIES;
    if (!recoverable) {
        net->transport.user->failed(net->transport.owner, reason);
        return;
    }
    if (net_link_is_retried_at_once(link))
        net_schedule_pings(net);
    if (net_is_striped(net))
        net_schedule_health_check(net);
}

struct net_link *net_answered_instead_of(const struct net_link *link)
{
    struct net *net = link->net;
    for (struct net_link *other = net->links; other < net->links + net->link_count; other++)
        if (other != link && other->usable && other->answered_at > link->pinged_at + ANSWER_TIME)
            return other;
    return NULL;
}

static void examine_stalled(struct net_link *link, uint64_t now)
{
    struct net *net = link->net;
    /* If it answers pings and still nothing moves, the provider dropped packets as it reconnected. */
    if (link->answered_at > link->moved_at + STALL_TIME + ANSWER_TIME && net_recall(link))
        link->moved_at = now;
    net_ping_links(net, now);
    net_watch_silence(net);
    struct net_link *answering = link->pinged ? net_answered_instead_of(link) : NULL;
    if (answering) {
        link->usable = false;
        net_tell_silent(answering, link);
    } else if (net->unwanted && link->pinged) {
        net_nudge_for_late_link(link, now);
    }
}

void net_link_reconnect(struct net_link *link)
{
    net_link_disconnect(link);
    link->broken = false;
    if (net_link_connect(link))
        net_endpoint_failed(link, xfer_error());
    link->connected_at = clock_now();
}

static uint64_t last_try_at(const struct net *net)
{
    return net->all_failed_at ? net->all_failed_at + (uint64_t)net->hub->peer_timeout_ms * MILLISECOND
                              : NEVER;
}

/* The pause doubles, since libfabric 1.17 blocks for up to 2 s when it connects over a dead link. */
static uint64_t next_try_at(const struct net_link *link)
{
    uint64_t at =
        link->connected_at + (RECONNECT_TIME << MIN(MAX(link->failures, 1) - 1, RECONNECT_DOUBLINGS));
    uint64_t last = last_try_at(link->net);
    return link->connected_at < last ? MIN(at, last) : at;
}

static void check_link(struct net_link *link, uint64_t now)
{
    struct net *net = link->net;
    size_t index = (size_t)(link - net->links);
    if (link->socket.heard_last)
        return;
    if (link->usable && net_link_is_stalled(link, now))
        examine_stalled(link, now);
    if (!link->usable)
        ping(link, now);
    if (link->usable && !net->quiet_since) { /* libfabric replaces a connection without a word */
        link->socket.sought = true;
        task_queue(&net->hub->loop->flushes, &net->flush);
    }
    if (link->usable)
        net_link_age_rate(link);
    if (link->returned) {
        link->returned = link->reported_down = false;
        net->transport.user->link_changed(net->transport.owner, index, link->port->device.name, NULL);
    }
    if (link->heard_at && !link->usable && !link->reported_down) {
        link->reported_down = true;
        link->counters.outages++;
        net->transport.user->link_changed(net->transport.owner, index, link->port->device.name,
                                          link->broken ? "it failed" : "it is silent");
    }
    if (!link->usable && net_recall(link) && link->broken && now > next_try_at(link))
        net_link_reconnect(link);
}

static void check_for_total_failure(struct net *net, uint64_t now)
{
    bool all_failed = net->up;
    for (size_t i = 0; i < net->link_count; i++)
        all_failed &= net->links[i].failures > 0 || (net->links[i].dormant && !net->links[i].standby &&
                                                     !((net->unwanted | net->awaited_links) >> i & 1));
    if (!all_failed || !net->all_failed_at)
        net->all_failed_at = all_failed ? now : 0;
    else if (now > last_try_at(net) + LAST_TRY_TIME)
        net->transport.user->failed(net->transport.owner,
                                    "every link has failed, and none came back within XFER_PEER_TIMEOUT");
}

static void check_links(struct timer *timer)
{
    struct net *net = CONTAINER(timer, struct net, health_check);
    for (struct net_link *link = net->links; link < net->links + net->link_count; link++) {
        check_link(link, clock_now());
        if (net_link_has_work(link) || link->reported_down || (!link->usable && !link->dormant))
            net_schedule_health_check(net);
    }
    if (net->unwanted | net->awaited_links)
        net_review_late_links(net, clock_now());
    check_for_total_failure(net, clock_now());
}

/* This counts ticks and not time. Timers fire only while the agent makes progress, so a program that is busy
 * elsewhere does not report a stall. */
static void tick(struct timer *timer)
{
    struct net *net = CONTAINER(timer, struct net, setup_watchdog);
    if (++net->setup_ticks % TICKS_PER_REPORT == 0)
        net->transport.user->stalled(net->transport.owner);
    net_watch_setup(net);
}

void net_watch_setup(struct net *net)
{
    timer_set(&net->hub->loop->timers, &net->setup_watchdog,
              clock_now() + STALL_REPORT_MS * MILLISECOND / TICKS_PER_REPORT, tick);
}

void net_schedule_health_check(struct net *net)
{
    if (!timer_is_set(&net->health_check))
        timer_set(&net->hub->loop->timers, &net->health_check, clock_now() + HEALTH_CHECK_TIME, check_links);
}
