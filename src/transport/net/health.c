/* How fast each link drains, and which are suspended.
 *
 * Silence alone proves nothing, since the peer may be busy. A link is suspended only when it stays silent
 * while another one answers. */
#include "transport/net/net.h"
#include <float.h>
#include <sys/param.h>

#define CHECKUP_TIME (50 * MILLISECOND)
#define STALL_TIME (250 * MILLISECOND)
#define ANSWER_TIME (250 * MILLISECOND)
#define RECONNECT_TIME SECOND
/* A provider that fails this often in a row on every link is not waiting for a busy peer. */
#define FAILURES_MAX 5
/* The most that a packet should take on the slowest link, and the least on the fastest. */
#define PACKET_SECONDS_MAX 1e-3
#define PACKET_SECONDS_MIN 2e-4
#define VIGIL_TICKS 10
#define FADING 0.95

double net_link_rate(const struct net_link *link)
{
    /* A link with no record is taken to be fast, so that it gets one. */
    return (link->drained_bytes + TELLING_BYTES) / (link->drained_seconds + 1e-6);
}

static bool has_work(const struct net_link *link)
{
    return link->unacknowledged || link->native_ops || link->refusing;
}

void net_link_expect(struct net_link *link)
{
    if (has_work(link) || !net_is_striped(link->net))
        return;
    link->moved_at = clock_now();
    net_plan_checkup(link->net);
}

/* A provider that connects over a dead link says "later" for ever, which is a stall like any other. */
void net_link_refused(struct net_link *link)
{
    net_link_expect(link);
    link->refusing = link->usable && net_is_striped(link->net);
}

/* A transfer ends with its last packet, so on slow links only smaller ones can be shared out evenly. */
static void choose_chunk(struct net *net)
{
    double slowest = DBL_MAX, fastest = 0;
    for (const struct net_link *link = net->links; link < net->links + net_main_links(net); link++) {
        if (link->usable) {
            slowest = MIN(slowest, net_link_rate(link));
            fastest = MAX(fastest, net_link_rate(link));
        }
    }
    double bytes = MAX(slowest * PACKET_SECONDS_MAX, fastest * PACKET_SECONDS_MIN);
    net->transport.chunk =
        bytes >= NET_CHUNK - TELLING_BYTES ? NET_CHUNK : roundup((size_t)bytes + 1, TELLING_BYTES);
}

void net_link_moved(struct net_link *link, size_t bytes)
{
    if (!net_is_striped(link->net))
        return;
    uint64_t now = clock_now();
    if (bytes >= TELLING_BYTES) {
        link->drained_bytes = link->drained_bytes * FADING + (double)bytes;
        link->drained_seconds = link->drained_seconds * FADING + (double)(now - link->moved_at) / SECOND;
        choose_chunk(link->net);
    }
    link->moved_at = now;
}

/* A ping or its answer can vanish with a connection, so it is repeated. A dead link keeps every one, so the
 * pauses double for as long as nothing is heard. */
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

static void resume(struct net_link *link)
{
    struct net *net = link->net;
    link->usable = true;
    link->returned = link->reported_down;
    link->moved_at = link->heard_at;
    link->drained_bytes = link->drained_seconds = 0;
    task_queue(&net->hub->loop->flushes, &net->flush);
    if (!net->up) {
        net->up = true;
        timer_clear(&net->hub->loop->timers, &net->vigil);
        if (net_main_links(net) < net->link_count)
            net_plan_greeting(net);
        net->transport.user->up(net->transport.owner);
    }
}

/* Taking the peer's word saves finding it out again, with a second pause. If it is stale, a ping shows that.
 */
static void believe_silent(struct net *net, size_t index, uint64_t now)
{
    if (index >= net->link_count || !net->links[index].usable)
        return;
    net->links[index].usable = false;
    ping(&net->links[index], now);
    net_plan_checkup(net);
}

/* Each direction returns in its own time, so a suspended link has to answer, and not only be heard. */
void net_link_heard(struct net_link *link, uint32_t signals)
{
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
        believe_silent(link->net, signals >> SIGNAL_BITS, link->heard_at);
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
    link->failures++;
    log_line(net->hub->log, XFER_LOG_INFO, "a link on %s failed: %s", link->port->device.name, reason);
    for (size_t i = 0; i < (net->up ? net->link_count : net_main_links(net)); i++)
        hope |= net->links[i].failures < (net->up ? FAILURES_MAX : 1);
    if (!net_is_striped(net) || !hope)
        net->transport.user->failed(net->transport.owner, reason);
    else
        net_plan_checkup(net);
}

/* Another link that has answered well after this one was asked, or NULL. */
static struct net_link *witness_against(const struct net_link *link)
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
    /* It answers and still nothing moves: a provider may drop packets with a connection, and make a new one.
     */
    if (link->answered_at > link->moved_at + STALL_TIME + ANSWER_TIME && net_recall(link))
        link->moved_at = now;
    for (size_t i = 0; i < net->link_count; i++)
        ping(&net->links[i], now);
    struct net_link *witness = link->pinged ? witness_against(link) : NULL;
    if (witness) {
        link->usable = false;
        net_tell_silent(witness, link);
    }
}

static void reconnect(struct net_link *link)
{
    if (link->endpoint)
        link->port->provider->disconnect(link->endpoint);
    link->endpoint = NULL;
    link->broken = false;
    if (net_link_connect(link))
        net_endpoint_failed(link, xfer_error());
}

static void check_link(struct net_link *link, uint64_t now)
{
    struct net *net = link->net;
    size_t index = (size_t)(link - net->links);
    if (link->usable && has_work(link) && now - link->moved_at > STALL_TIME)
        examine_stalled(link, now);
    if (!link->usable)
        ping(link, now);
    if (link->usable && !has_work(link)) {
        /* Forget a bad record, or the link would never get the work to improve on it. */
        link->drained_bytes /= 2;
        link->drained_seconds /= 2;
    }
    if (link->returned) {
        link->returned = link->reported_down = false;
        net->transport.user->link_changed(net->transport.owner, index, link->port->device.name, NULL);
    }
    if (link->heard_at && !link->usable && !link->reported_down) {
        link->reported_down = true;
        net->transport.user->link_changed(net->transport.owner, index, link->port->device.name,
                                          link->broken ? "it failed" : "it is silent");
    }
    if (!link->usable && net_recall(link) && link->broken && now - link->connected_at > RECONNECT_TIME)
        reconnect(link);
}

static void check_links(struct timer *timer)
{
    struct net *net = CONTAINER(timer, struct net, checkup);
    for (struct net_link *link = net->links; link < net->links + net->link_count; link++) {
        check_link(link, clock_now());
        if (has_work(link) || link->broken || link->reported_down)
            net_plan_checkup(net);
    }
}

/* Timers fire only in a pass, so their count measures this side's progress, where the clock would not. */
static void tick(struct timer *timer)
{
    struct net *net = CONTAINER(timer, struct net, vigil);
    if (++net->vigil_ticks % VIGIL_TICKS == 0)
        net->transport.user->stalled(net->transport.owner);
    net_keep_vigil(net);
}

void net_keep_vigil(struct net *net)
{
    timer_set(&net->hub->loop->timers, &net->vigil, clock_now() + STALL_REPORT_MS * MILLISECOND / VIGIL_TICKS,
              tick);
}

void net_plan_checkup(struct net *net)
{
    if (!timer_is_set(&net->checkup))
        timer_set(&net->hub->loop->timers, &net->checkup, clock_now() + CHECKUP_TIME, check_links);
}
