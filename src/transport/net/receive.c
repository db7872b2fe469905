/* Putting packets in order, dropping repeats, and unpacking their frames. */
#include "transport/net/workers.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* An acknowledgement is due after ACK_WEIGHT bytes. A small packet counts as PACKET_WEIGHT, so that one is
 * sent before the sender has PACKET_SPAN packets outstanding. */
#define PACKET_WEIGHT (8 * KIB)
#define ACK_WEIGHT (128 * KIB)
#define ACK_DELAY (10 * MILLISECOND)

struct early_packet {
    size_t length;
    unsigned char frames[];
};

static void unpack(struct net *net, const unsigned char *frames, size_t left)
{
    const struct transport *transport = &net->transport;
    net->awaited++;
    net->held_mask >>= 1;
    while (left) {
        uint64_t length = UINT64_MAX;
        if (left >= sizeof length)
            memcpy(&length, frames, sizeof length);
        if (length > left || sizeof length + roundup(length, 8) > left) {
            transport->user->failed(transport->owner, "it sent a malformed packet");
            return;
        }
        transport->user->received(transport->owner, frames + sizeof length, length);
        frames += sizeof length + roundup(length, 8);
        left -= sizeof length + roundup(length, 8);
    }
}

static void hold(struct net *net, uint32_t number, const void *frames, size_t length)
{
    if (!net->held)
        net->held = calloc(PACKET_SPAN, sizeof(struct early_packet *));
    struct early_packet *early = net->held ? malloc(sizeof *early + length) : NULL;
    if (!early) {
        net->transport.user->failed(net->transport.owner, "out of memory for its packets");
        return;
    }
    early->length = length;
    memcpy(early->frames, frames, length);
    net->held[number % PACKET_SPAN] = early;
    net->held_mask |= (uint64_t)1 << (number - net->awaited);
}

static void unpack_held(struct net *net)
{
    while (net->held_mask & 1) {
        struct early_packet *early = net->held[net->awaited % PACKET_SPAN];
        net->held[net->awaited % PACKET_SPAN] = NULL;
        unpack(net, early->frames, early->length);
        free(early);
    }
}

void net_drop_held(struct net *net)
{
    for (size_t i = 0; net->held && i < PACKET_SPAN; i++)
        free(net->held[i]);
    free(net->held);
}

static void acknowledge_late(struct timer *timer)
{
    struct net *net = CONTAINER(timer, struct net, late_ack);
    if (net->unreported)
        net_signal(net->last_heard, SIGNAL_ACK);
}

static void plan_acknowledgement(struct net_link *link, size_t length)
{
    struct net *net = link->net;
    net->last_heard = link;
    net->unreported += MAX(length, PACKET_WEIGHT);
    if (net->unreported >= ACK_WEIGHT || length >= RATE_SAMPLE_MIN)
        net_signal(link, SIGNAL_ACK);
    else if (!timer_is_set(&net->late_ack))
        timer_set(&net->hub->loop->timers, &net->late_ack, clock_now() + ACK_DELAY, acknowledge_late);
}

ON_HOT_PATH void net_packet_received(void *hub, const void *data, size_t length)
{
    struct packet_header header;
    if (length < sizeof header)
        return;
    if (must_defer_callback()) {
        defer_packet(data, length);
        return;
    }
    memcpy(&header, data, sizeof header);
    /* An unknown token is from a peer that has ended, or is a ping that came before we opened the link. */
    struct map_node *node = map_first(&((struct net_hub *)hub)->links, header.token);
    if (!node)
        return;
    struct net_link *link = CONTAINER(node, struct net_link, token_node);
    struct net *net = link->net;
    if (link->dormant)
        return;
    if (length == sizeof header && header.number & SIGNAL_CROSS) {
        net_cross_heard(link, header.number);
        return;
    }
    tally_add(&link->counters.received, length);
    if (net_is_striped(net))
        net_acknowledged(net, &header);
    else
        net->confirmed = header.awaited;
    if (net_is_striped(net) || !link->usable)
        net_link_heard(link, length == sizeof header ? header.number : 0);
    if (length == sizeof header) {
        link->socket.heard_last |= header.number & SIGNAL_LAST;
        if (header.number & SIGNAL_PING)
            net_signal(link, SIGNAL_PONG);
        if (!net_is_striped(net))
            net_expect_packets(net, (uint32_t)header.sent);
        return;
    }

    const unsigned char *frames = (const unsigned char *)data + sizeof header;
    uint32_t ahead = header.number - net->awaited;
    net->packets_received++;
    if (!ahead) {
        unpack(net, frames, length - sizeof header);
        unpack_held(net);
    } else if (ahead < PACKET_SPAN && !(net->held_mask >> ahead & 1)) {
        hold(net, header.number, frames, length - sizeof header);
    } else if (ahead >= PACKET_SPAN && (int32_t)ahead > 0) {
        net->transport.user->failed(net->transport.owner, "a packet of its was lost");
    }
    if (net_is_striped(net))
        plan_acknowledgement(link, length);
}
