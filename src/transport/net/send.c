/* Packing frames into packets, and giving each packet to a link. */
#include "transport/net/net.h"
#include <string.h>
#include <sys/param.h>

/* On one link: enough to fill one while another is on the wire, and few enough to stay in the cache. */
#define PACKETS_IN_FLIGHT 4
/* No event says that the kernel has transmitted a packet. Every pass looks for this long, then a timer. */
#define TRANSMISSION_POLL_TIME (2 * MILLISECOND)
#define TRANSMISSION_PAUSE_MAX (50 * MILLISECOND)
/* An idle connection transmits this much at once, so there is no need to ask. */
#define ONE_SEGMENT KIB

static void retry_later(struct net *net)
{
    net->hub->loop->stirred = true;
    if (!list_linked(&net->retry_node))
        list_append(&net->hub->retrying, &net->retry_node);
}

/* Returns whether the provider took the packet. The kernel of a peer that has exited would answer a packet by
 * discarding what it has yet to retransmit. */
static bool try_send(struct packet *packet, struct net_link *link)
{
    if (link->net->quiet_since)
        return false;
    int status = packet_send(packet, link);
    if (status == -EAGAIN) {
        net_link_refused(link);
        retry_later(link->net);
    } else if (status && status != -EINPROGRESS) {
        net_endpoint_failed(link, xfer_error());
    }
    return !status || status == -EINPROGRESS;
}

static void send_signals(struct net_link *link)
{
    struct packet *packet = packet_get(link->net, -1);
    if (!packet) {
        retry_later(link->net);
        return;
    }
    packet->number = link->owed;
    if (try_send(packet, link))
        link->owed = 0;
    packet_put(packet);
}

void net_signal(struct net_link *link, unsigned signals)
{
    link->owed |= signals;
    task_queue(&link->net->hub->loop->flushes, &link->net->flush);
}

void net_tell_silent(struct net_link *through, const struct net_link *silent)
{
    through->owed |= SIGNAL_SILENT | (unsigned)(silent - silent->net->links) << SIGNAL_BITS;
    send_signals(through);
    through->owed &= SIGNAL_SILENT - 1;
}

void net_tell_last(struct net_link *link)
{
    link->owed = SIGNAL_LAST;
    if (link->usable && !link->socket.heard_last && net_link_is_established(link))
        send_signals(link);
}

static double seconds_to_deliver(const struct net_link *link, size_t length)
{
    return (double)(link->unacknowledged.in_flight + link->native_bytes + length) / net_link_rate(link);
}

struct net_link *net_sooner_link(struct net_link *first, struct net_link *second, size_t length)
{
    if (!first || !second)
        return first ? first : second;
    return seconds_to_deliver(second, length) < seconds_to_deliver(first, length) ? second : first;
}

static struct net_link *soonest_of(struct net *net, uint32_t links, size_t length)
{
    struct net_link *best = NULL;
    for (links &= EVERY_LINK >> (LINKS_MAX - net_main_links(net)); links; links &= links - 1) {
        struct net_link *link = &net->links[__builtin_ctz(links)];
        if (link->usable)
            best = net_sooner_link(best, link, length);
    }
    return best;
}

struct net_link *net_choose_link(struct net *net, uint32_t near, size_t length)
{
    if (!net_is_striped(net))
        return net->links[0].usable ? &net->links[0] : NULL;
    struct net_link *link = soonest_of(net, near, length);
    if (!link)
        link = soonest_of(net, EVERY_LINK, length);
    struct net_link *last = &net->links[net->link_count - 1];
    return !link && last->usable ? last : link;
}

static void send_sealed(struct net *net)
{
    LIST_EACH (packet, &net->sealed, struct packet, node) {
        if (packet->link || packet->acknowledged)
            continue;
        struct net_link *link = net_choose_link(net, packet->preferred, packet->op.length);
        if (link && window_is_full(&link->unacknowledged)) {
            net_want_links(net, packet->preferred);
            return;
        }
        if (!link || !try_send(packet, link))
            return;
        packet->link = link;
        packet->on_its_way = !packet->lent_to;
        packet->transmitted = packet->op.previous_arrived && packet->op.length <= ONE_SEGMENT;
        if (net_is_striped(net)) {
            net_link_expect(link);
            window_add(&link->unacknowledged, packet->op.length);
        }
    }
}

static bool is_confirmed(const struct net *net, const struct packet *packet)
{
    return net_is_striped(net) ? packet->acknowledged : (int32_t)(packet->number - net->confirmed) < 0;
}

/* What is only in a socket is not safe. If this process exits, its kernel discards the unsent part as soon as
 * the peer sends anything, or at once if something is unread. */
static bool is_transmitted(const struct net *net, struct packet *packet)
{
    size_t behind = 0;
    if (packet->transmitted || is_confirmed(net, packet))
        return true;
    for (const struct list *node = packet->node.next; node != &net->sealed; node = node->next) {
        const struct packet *later = CONTAINER(node, struct packet, node);
        behind += later->link == packet->link && later->on_its_way ? later->op.length : 0;
    }
    return packet->transmitted = net_has_transmitted(packet->link, behind);
}

static bool are_transmitted_up_to(const struct net *net, const struct packet *last)
{
    for (struct list *node = net->sealed.next; node != last->node.next; node = node->next)
        if (!is_transmitted(net, CONTAINER(node, struct packet, node)))
            return false;
    return true;
}

static void flush_again(struct timer *timer)
{
    net_flush(CONTAINER(timer, struct net, transmission_check));
}

static void await_transmission(struct net *net)
{
    uint64_t now = clock_now();
    if (!net->untransmitted_since)
        net->untransmitted_since = now;
    uint64_t waited = now - net->untransmitted_since;
    if (waited < TRANSMISSION_POLL_TIME)
        retry_later(net);
    else if (!timer_is_set(&net->transmission_check))
        timer_set(&net->hub->loop->timers, &net->transmission_check,
                  now + MIN(waited / 4, TRANSMISSION_PAUSE_MAX), flush_again);
}

/* A frame is on its way only once all before it are. */
static void retire(struct net *net, struct list *receipts)
{
    bool oldest = true;
    LIST_EACH (packet, &net->sealed, struct packet, node) {
        if (!packet->on_its_way && !packet->acknowledged)
            return;
        if (!list_empty(&packet->receipts)) {
            if (!are_transmitted_up_to(net, packet)) {
                await_transmission(net);
                return;
            }
            net->untransmitted_since = 0;
            list_splice(receipts, &packet->receipts);
        }
        oldest &= packet->acknowledged || !net_is_striped(net);
        if (oldest) {
            packet_put(packet);
            net->sealed_count--;
        }
    }
}

static bool can_seal(const struct net *net)
{
    if (!net_is_striped(net))
        return net->sealed_count < PACKETS_IN_FLIGHT;
    bool all_sent = !net->sealed_count || CONTAINER(net->sealed.prev, struct packet, node)->link;
    return net->sealed_count < PACKET_SPAN && all_sent;
}

static void seal(struct net *net)
{
    net->open->number = net->next_number++;
    list_append(&net->sealed, &net->open->node);
    net->sealed_count++;
    net->open = NULL;
    send_sealed(net);
    if (!net_is_striped(net))
        net_watch_for_loss(net);
}

void net_flush(struct net *net)
{
    struct list receipts;
    list_init(&receipts);
    list_remove(&net->retry_node);
    for (struct net_link *link = net->links; link < net->links + net->link_count; link++) {
        /* A new socket says nothing of the packets that went to the old one. */
        if (link->socket.sought && (!link->socket.cookie || !link->unacknowledged.in_flight))
            net_find_socket(link);
        if (link->owed && !link->broken)
            send_signals(link);
    }
    send_sealed(net);
    retire(net, &receipts);
    if (net->open && net->open->op.length > sizeof(struct packet_header) && can_seal(net)) {
        seal(net);
        retire(net, &receipts);
    }
    if (!list_empty(&receipts))
        net->transport.user->delivered(net->transport.owner, &receipts);
    if (net->blocked && !net->open && (!net->sealed_count || net->hub->packets_used < NET_PACKETS_SHARED)) {
        net->blocked = false;
        net->transport.user->writable(net->transport.owner);
    }
}

static size_t room_in(const struct packet *packet)
{
    if (packet->op.length >= packet->net->transport.chunk)
        return 0;
    size_t left = packet->capacity - packet->op.length;
    return left > sizeof(uint64_t) ? left - sizeof(uint64_t) : 0;
}

/* Sends the open packet now. Its receipts wait for the flush, so that no request ends inside a post. */
static void seal_early(struct net *net, bool gets_receipt)
{
    struct packet *packet = net->open;
    seal(net);
    if (net->sealed_count == 1 && packet->on_its_way && list_empty(&packet->receipts) &&
        !net_is_striped(net) &&
        (!gets_receipt || packet->transmitted || net_has_transmitted(packet->link, 0))) {
        packet_put(packet);
        net->sealed_count--;
    } else {
        task_queue(&net->hub->loop->flushes, &net->flush);
    }
}

ON_HOT_PATH void *net_reserve(struct transport *transport, size_t least, size_t *length)
{
    struct net *net = net_of(transport);
    /* A sliver of bulk data is not worth its header. */
    size_t worthwhile = MAX(least, MIN(*length, 4 * KIB));
    if (net->open && room_in(net->open) < worthwhile && can_seal(net))
        seal_early(net, false);
    if (!net->open && (!net->sealed_count || net->hub->packets_used < NET_PACKETS_SHARED)) {
        net->open = packet_get(net, net->node);
        if (net->open)
            net->open->net = net;
        else
            retry_later(net);
    }
    if (!net->open || room_in(net->open) < worthwhile) {
        net->blocked = true;
        return NULL;
    }
    *length = MIN(*length, room_in(net->open));
    return net->open->bytes + net->open->op.length + sizeof(uint64_t);
}

/* The frame must end on a multiple of 8, since no padding can follow a tail. */
bool net_takes_tail(const struct net *net, const void *to, size_t length)
{
    return length >= NET_TAIL_MIN && length <= net_tail_max(net) && ((uintptr_t)to + length) % 8 == 0;
}

void net_end_frame_with(struct net *net, struct iovec tail)
{
    net->open->tail = tail;
}

void net_cork(struct net *net)
{
    net->corked_at = net->hub->loop->passes;
}

/* The first frame after a pass goes at once. Those behind it wait for the next pass, and share a packet. */
ON_HOT_PATH bool net_commit(struct transport *transport, size_t length, struct list *receipt)
{
    struct net *net = net_of(transport);
    struct loop *loop = net->hub->loop;
    struct packet *packet = net->open;
    uint64_t prefix = length;
    unsigned char *at = packet->bytes + packet->op.length;
    memcpy(at, &prefix, sizeof prefix);
    if (length % 8)
        memset(at + sizeof prefix + length, 0, -length % 8);
    packet->op.length += sizeof prefix + roundup(length, 8);
    if (net->preferred != EVERY_LINK) {
        packet->preferred = net->preferred;
        net->preferred = EVERY_LINK;
    }

    bool first = !loop->in_pass && net->corked_at != loop->passes;
    if ((first || packet->op.length >= transport->chunk) && can_seal(net)) {
        if (!transport->is_aside)
            net->corked_at = loop->passes;
        seal_early(net, receipt);
        if (!net->sealed_count)
            return true;
    } else {
        task_queue(&loop->flushes, &net->flush);
    }
    if (packet->tail.iov_len)
        packet_copy_tail(packet);
    if (receipt)
        list_append(&packet->receipts, receipt);
    return false;
}

void net_acknowledged(struct net *net, const struct packet_header *header)
{
    LIST_EACH (packet, &net->sealed, struct packet, node) {
        uint32_t ahead = packet->number - header->awaited;
        bool arrived = (int32_t)ahead < 0 || (ahead < PACKET_SPAN && header->held >> ahead & 1);
        if (!arrived || packet->acknowledged)
            continue;
        packet->acknowledged = true;
        if (packet->link) {
            window_remove(&packet->link->unacknowledged, packet->op.length);
            net_link_moved(packet->link, packet->op.length);
        }
        task_queue(&net->hub->loop->flushes, &net->flush);
    }
}

bool net_recall(struct net_link *link)
{
    struct net *net = link->net;
    task_queue(&net->hub->loop->flushes, &net->flush);
    LIST_EACH (packet, &net->sealed, struct packet, node) {
        if (packet->link != link || packet->acknowledged)
            continue;
        /* A copy, since the provider may never end the send of the original. */
        struct packet *copy = packet_get(net, packet->numa_node);
        if (!copy)
            return false;
        memcpy(copy->bytes, packet->bytes, packet->op.length);
        copy->op.length = packet->op.length;
        copy->number = packet->number;
        copy->preferred = packet->preferred;
        copy->net = net;
        list_splice(&copy->receipts, &packet->receipts);
        list_prepend(&packet->node, &copy->node);
        window_withdraw(&link->unacknowledged, packet->op.length);
        packet_put(packet);
    }
    return true;
}
