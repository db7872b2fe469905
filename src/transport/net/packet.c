/* The staging buffers that providers send from. A user's buffer is never lent to them beyond one call, since
 * they may finish late or never. */
#include "transport/net/net.h"
#include <string.h>
#include <sys/mman.h>

static void destroy(struct packet *packet)
{
    list_remove(&packet->all_node);
    munmap(packet, sizeof *packet);
}

static void deregister(struct packet *packet)
{
    for (size_t i = 0; i < packet->hub->port_count; i++) {
        struct port *port = packet->hub->ports[i];
        if (packet->memories[port->index])
            port->provider->deregister_memory(port->handle, packet->memories[port->index]);
    }
}

/* Or the agent would keep a packet for every peer that was busy at one time. The last one stays, so that an
 * occasional message need not wait for new pages. */
static void review_spares(struct timer *timer)
{
    struct net_hub *hub = CONTAINER(timer, struct net_hub, spare_review);
    LIST_EACH (packet, &hub->spare_packets, struct packet, node) {
        if (!packet->stale || hub->spare_packets.next == &packet->node) {
            packet->stale = true;
            continue;
        }
        list_remove(&packet->node);
        deregister(packet);
        destroy(packet);
    }
    if (hub->all_packets.next->next != &hub->all_packets)
        timer_set(&hub->loop->timers, timer, clock_now() + NET_SPARE_TIME, review_spares);
}

static struct packet *create(struct net_hub *hub, int node)
{
    /* Whole pages, so that their policy is nobody else's. */
    struct packet *packet =
        mmap(NULL, sizeof *packet, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (packet == MAP_FAILED)
        return NULL;
    prefer_node(packet, sizeof *packet, node);
    packet->hub = hub;
    packet->numa_node = node;
    list_init(&packet->node);
    list_init(&packet->receipts);
    list_append(&hub->all_packets, &packet->all_node);
    if (!timer_is_set(&hub->spare_review))
        timer_set(&hub->loop->timers, &hub->spare_review, clock_now() + NET_SPARE_TIME, review_spares);
    return packet;
}

static struct packet *take_spare(struct net_hub *hub, int node)
{
    LIST_EACH (packet, &hub->spare_packets, struct packet, node) {
        if (node < 0 || packet->numa_node == node) {
            list_remove(&packet->node);
            return packet;
        }
    }
    return NULL;
}

struct packet *packet_get(struct net_hub *hub, int node)
{
    struct packet *packet = take_spare(hub, node);
    if (!packet && !(packet = create(hub, node)))
        return NULL;
    packet->near = EVERY_LINK;
    hub->packets_used++;
    packet->op.data = packet->bytes;
    packet->op.length = sizeof(struct packet_header);
    packet->on_its_way = packet->acknowledged = packet->stale = false;
    return packet;
}

void packet_put(struct packet *packet)
{
    list_remove(&packet->node);
    packet->net = NULL;
    packet->link = NULL;
    packet->hub->packets_used--;
    /* The one used last is the one most likely in the cache. */
    if (!packet->busy)
        list_prepend(&packet->hub->spare_packets, &packet->node);
}

static void packet_ended(struct provider_op *op, int status)
{
    struct packet *packet = CONTAINER(op, struct packet, op);
    packet->busy = false;
    if (!packet->net) {
        list_prepend(&packet->hub->spare_packets, &packet->node);
    } else if (status) {
        net_endpoint_failed(packet->link, strerror(-status));
    } else {
        packet->on_its_way = true;
        task_queue(&packet->hub->loop->flushes, &packet->net->flush);
    }
}

void packet_copy_tail(struct packet *packet)
{
    memcpy(packet->bytes + packet->op.length - packet->tail.iov_len, packet->tail.iov_base,
           packet->tail.iov_len);
    packet->tail.iov_len = 0;
}

static int give_to_provider(struct packet *packet, const struct net_link *link)
{
    const struct provider *provider = link->port->provider;
    if (packet->tail.iov_len) {
        int status = provider->send_with_tail(link->endpoint, &packet->op, packet->tail);
        if (!status || status == -EINPROGRESS)
            packet->tail.iov_len = 0;
        if (status != -EAGAIN)
            return status;
        packet_copy_tail(packet);
    }
    return provider->send(link->endpoint, &packet->op);
}

ON_HOT_PATH int packet_send(struct packet *packet, struct net_link *link)
{
    struct port *port = link->port;
    struct provider_memory **memory = &packet->memories[port->index];
    struct net *net = link->net;
    if (port->traits.registers_packets && !*memory) {
        int status = port->provider->register_memory(port->handle, packet->bytes, sizeof packet->bytes, 0,
                                                     XFER_MEMORY_HOST, memory);
        if (status)
            return status;
    }
    struct packet_header header = {link->remote_token, packet->number, net->awaited, {net->held_mask}};
    if (!net_is_striped(net))
        header.sent = (uint32_t)(net->next_number - net->sealed_count);
    memcpy(packet->bytes, &header, sizeof header);
    packet->op.memory = *memory;
    packet->op.ended = packet_ended;
    bool is_signal = packet->op.length == sizeof header;
    packet->op.previous_arrived =
        !net_is_striped(net) && !is_signal && !link->signalled && net->confirmed == packet->number;
    int status = give_to_provider(packet, link);
    packet->busy = status == -EINPROGRESS;
    if (status)
        net->hub->loop->stirred = true;
    if (!status || packet->busy) {
        net->unreported = 0;
        link->signalled = is_signal;
    }
    return status;
}

void packets_deregister(struct net_hub *hub)
{
    LIST_EACH (packet, &hub->all_packets, struct packet, all_node)
        deregister(packet);
}

void packets_free(struct net_hub *hub)
{
    if (timer_is_set(&hub->spare_review))
        timer_clear(&hub->loop->timers, &hub->spare_review);
    LIST_EACH (packet, &hub->all_packets, struct packet, all_node)
        destroy(packet);
}
