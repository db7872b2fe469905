/* Cross links: from the port of one of a peer's links to the remote port of another, for native RMA only.
 *
 * One is connected when it is first wanted, and is usable once a ping has crossed it both ways. On a fabric
 * of separate rails none ever answers, and on RoCE each try then blocks until ARP gives up. So a peer's are
 * tried one at a time until one has answered, and until the agent has heard of any, one failure pauses all.
 */
#include "transport/net/workers.h"
#include <stdlib.h>
#include <sys/param.h>

#define AWAITED_TIME (500 * MILLISECOND)
#define GIVE_UP_TIME (5 * SECOND)
/* Before the next try at one that has worked, and at one that never has. Each failure doubles them. */
#define RECONNECT_PAUSE SECOND
#define UNREACHED_PAUSE (60 * SECOND)
#define PAUSE_DOUBLINGS 8U
#define REVIEW_TIME (50 * MILLISECOND)
#define RESEND_TIME (200 * MICROSECOND)

enum cross_state {
    CROSS_CLOSED,
    CROSS_WANTED, /* a provider's callback may have asked for it, so the review connects it */
    CROSS_PINGED,
    CROSS_UP,
    CROSS_FAILED, /* likewise, the review closes it */
};

struct cross {
    struct net_link link;
    struct list node;
    enum cross_state state;
    bool awaited;
    uint64_t retry_at;
};

struct crosses {
    struct net *net;
    struct list all;
    struct task review;
    struct timer timer;
    bool any_answered;
    struct cross *first; /* the only one that may be tried until then, or NULL */
    struct cross *at[];  /* by `from` and `to` */
};

static struct cross *cross_of(const struct net_link *link)
{
    return CONTAINER(link, struct cross, link);
}

static void queue_review(struct crosses *crosses)
{
    task_queue(&crosses->net->hub->loop->flushes, &crosses->review);
}

static void tell_user(struct cross *cross)
{
    const struct net *net = cross->link.net;
    cross->awaited = false;
    if (net->on_route_changed)
        net->on_route_changed(net->transport.owner, &cross->link);
}

static void set_state(struct cross *cross, enum cross_state state)
{
    cross->state = state;
    cross->link.usable = state == CROSS_UP;
    queue_review(cross->link.net->crosses);
}

static void log_cross(const struct net_link *link, const char *what, const char *reason)
{
    log_line(link->net->hub->log, XFER_LOG_INFO,
             "the cross link from %s to the far end of the link on %s %s%s", link->port->device.name,
             link->net->links[link->to].port->device.name, what, reason);
}

void net_cross_failed(struct net_link *link, const char *reason)
{
    struct cross *cross = cross_of(link);
    if (cross->state == CROSS_FAILED)
        return;
    log_cross(link, "failed: ", reason);
    set_state(cross, CROSS_FAILED);
}

static void connect_cross(struct cross *cross, uint64_t now)
{
    struct net_link *link = &cross->link;
    const struct net_link *far = &link->net->links[link->to];
    if (now < link->net->hub->crosses_paused_until) { /* since it was wanted */
        set_state(cross, CROSS_CLOSED);
        tell_user(cross);
        return;
    }
    link->connected_at = now;
    link->owed |= SIGNAL_PING;
    set_state(cross, CROSS_PINGED);
    if (port_recall(link->port)
            ->connect(link->port->handle, far->address, far->address_length, link, &link->endpoint)) {
        link->endpoint = NULL;
        net_cross_failed(link, xfer_error());
    }
}

static void close_cross(struct cross *cross, uint64_t now)
{
    struct net_link *link = &cross->link;
    tell_user(cross);
    net_link_disconnect(link);
    link->owed = 0;
    link->pinged = link->refusing = false;
    struct net_hub *hub = link->net->hub;
    unsigned doublings = hub->has_crossed ? link->failures : hub->cross_failures++;
    cross->retry_at =
        now + ((link->answered_at ? RECONNECT_PAUSE : UNREACHED_PAUSE) << MIN(doublings, PAUSE_DOUBLINGS));
    if (!hub->has_crossed)
        hub->crosses_paused_until = cross->retry_at;
    link->failures++;
    set_state(cross, CROSS_CLOSED);
}

/* It has the token of the link at whose port it arrives, and names the link whose port it left. */
static void send_signals(struct net_link *link)
{
    struct net *net = link->net;
    struct packet *packet = net->quiet_since ? NULL : packet_get(net, -1);
    if (!packet)
        return;
    size_t unreported = net->unreported; /* it does not count as an acknowledgement */
    packet->number = link->owed | SIGNAL_CROSS | (unsigned)link->from << SIGNAL_BITS;
    int status = packet_send(packet, link);
    net->unreported = unreported;
    packet_put(packet);
    if (!status || status == -EINPROGRESS)
        link->owed = 0;
    else if (status != -EAGAIN)
        net_cross_failed(link, xfer_error());
}

/* As for any link, silence counts only if another answers meanwhile. */
static void examine_stalled(struct net_link *link, uint64_t now)
{
    if (!link->pinged) {
        link->pinged = true;
        link->pinged_at = now;
        link->owed |= SIGNAL_PING;
    }
    net_ping_links(link->net, now);
    if (net_answered_instead_of(link))
        net_cross_failed(link, "it is silent");
}

/* Returns how soon it needs another look. */
static uint64_t review_cross(struct cross *cross, uint64_t now)
{
    struct net_link *link = &cross->link;
    if (cross->state == CROSS_WANTED)
        connect_cross(cross, now);
    if (cross->state == CROSS_PINGED && now - link->connected_at > GIVE_UP_TIME)
        net_cross_failed(link, "it does not answer");
    if (cross->awaited && now - link->connected_at > AWAITED_TIME)
        tell_user(cross);
    if (cross->state == CROSS_UP && net_link_is_stalled(link, now))
        examine_stalled(link, now);
    if (cross->state == CROSS_UP)
        net_link_age_rate(link);
    if (link->owed && (cross->state == CROSS_PINGED || cross->state == CROSS_UP))
        send_signals(link);
    if (cross->state == CROSS_FAILED)
        close_cross(cross, now);
    if (link->owed)
        return cross->awaited ? RESEND_TIME : REVIEW_TIME / 10;
    return cross->state == CROSS_PINGED || net_link_has_work(link) ? REVIEW_TIME : NEVER;
}

static void review_later(struct timer *timer)
{
    queue_review(CONTAINER(timer, struct crosses, timer));
}

static void review(struct task *task)
{
    struct crosses *crosses = CONTAINER(task, struct crosses, review);
    uint64_t now = clock_now(), soonest = NEVER;
    LIST_EACH (cross, &crosses->all, struct cross, node) {
        uint64_t pause = review_cross(cross, now);
        soonest = MIN(soonest, pause);
    }
    if (soonest != NEVER)
        timer_set(&crosses->net->hub->loop->timers, &crosses->timer, now + soonest, review_later);
}

void net_watch_crosses(struct net *net)
{
    if (!timer_is_set(&net->crosses->timer))
        timer_set(&net->hub->loop->timers, &net->crosses->timer, clock_now() + REVIEW_TIME, review_later);
}

/* NULL if memory has run out. */
static struct cross *find_or_add(struct net *net, size_t from, size_t to)
{
    struct crosses *crosses = net->crosses;
    if (!crosses) {
        crosses = calloc(1, sizeof *crosses + net->link_count * net->link_count * sizeof(struct cross *));
        if (!(net->crosses = crosses))
            return NULL;
        crosses->net = net;
        list_init(&crosses->all);
        task_init(&crosses->review, review);
    }
    struct cross **place = &crosses->at[from * net->link_count + to];
    if (!*place && (*place = calloc(1, sizeof **place))) {
        (*place)->link = (struct net_link){.net = net,
                                           .port = net->links[from].port,
                                           .remote_token = net->links[to].remote_token,
                                           .from = (uint8_t)from,
                                           .to = (uint8_t)to};
        list_append(&crosses->all, &(*place)->node);
    }
    return *place;
}

static bool is_due(const struct cross *cross)
{
    return cross->state == CROSS_CLOSED &&
           coarse_now() >= MAX(cross->retry_at, cross->link.net->hub->crosses_paused_until);
}

struct net_link *net_cross(struct net *net, size_t from, size_t to, bool *awaited)
{
    struct cross *cross = find_or_add(net, from, to);
    if (!cross)
        return NULL;
    if (usually(cross->state == CROSS_UP))
        return &cross->link;
    struct crosses *crosses = net->crosses;
    struct cross *first = crosses->any_answered ? NULL : crosses->first;
    if (first && !is_due(first)) {
        *awaited |= first->awaited;
        return NULL;
    }
    if (first && first != cross) /* the pauses go on growing */
        cross->link.failures = first->link.failures;
    if (first ? cross->state == CROSS_CLOSED : is_due(cross)) {
        crosses->first = cross;
        cross->awaited = !cross->link.failures && (net->hub->has_crossed || !net->hub->cross_failures);
        set_state(cross, CROSS_WANTED);
    }
    *awaited |= cross->awaited;
    return NULL;
}

void net_cross_heard(struct net_link *arrived_on, uint32_t signals)
{
    struct net *net = arrived_on->net;
    size_t to = signals >> SIGNAL_BITS;
    bool is_valid = to < net->link_count && net->links[to].port && to != arrived_on->from &&
                    arrived_on->port->traits.hardware_rma;
    struct cross *cross = is_valid ? find_or_add(net, arrived_on->from, to) : NULL;
    if (!cross || cross->state == CROSS_FAILED)
        return;
    struct net_link *link = &cross->link;
    net->hub->has_crossed = true;
    net->hub->crosses_paused_until = 0;
    if (cross->state == CROSS_CLOSED) /* the peer wants it, or its answer is late */
        set_state(cross, CROSS_WANTED);
    if (signals & SIGNAL_PING)
        link->owed |= SIGNAL_PONG;
    queue_review(net->crosses);
    if (!(signals & SIGNAL_PONG) || cross->state == CROSS_WANTED)
        return;
    link->answered_at = clock_now();
    link->pinged = link->refusing = false;
    if (cross->state == CROSS_UP)
        return;
    link->failures = 0;
    net->crosses->any_answered = true;
    log_cross(link, "is up", "");
    set_state(cross, CROSS_UP);
    tell_user(cross);
}

void net_close_crosses(struct net *net)
{
    struct crosses *crosses = net->crosses;
    if (!crosses)
        return;
    LIST_EACH (cross, &crosses->all, struct cross, node) {
        net_link_disconnect(&cross->link);
        free(cross);
    }
    list_remove(&crosses->review.node);
    timer_clear(&net->hub->loop->timers, &crosses->timer);
    free(crosses);
}
