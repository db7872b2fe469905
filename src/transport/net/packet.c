/* The staging buffers that providers send from. A user's buffer is never lent to them beyond one call, since
 * they may finish late or never. */
#include "transport/net/workers.h"
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

static void destroy(struct packet *packet)
{
    list_remove(&packet->all_node);
    munmap(packet, sizeof *packet + packet->capacity);
}

static void deregister_from(struct packet *packet, struct port *port)
{
    if (!packet->memories[port->index])
        return;
    port_recall(port)->deregister_memory(port->handle, packet->memories[port->index]);
    packet->memories[port->index] = NULL;
    packet->hub->by_index[port->index].packet_bytes -= packet->capacity;
    packet->hub->packets_registered -= !--packet->registrations;
}

static void deregister(struct packet *packet)
{
    for (size_t i = 0; i < packet->hub->port_count; i++)
        deregister_from(packet, packet->hub->ports[i]);
}

/* Frees unused packets, or the agent would keep one for every peer that was ever busy. The last one stays, so
 * that an occasional message need not wait for new pages. So do the registered ones, which a budget bounds.
 */
static void review_spares(struct timer *timer)
{
    struct net_hub *hub = CONTAINER(timer, struct net_hub, spare_review);
    size_t all = 0;
    LIST_EACH (packet, &hub->spare_packets, struct packet, node) {
        if (packet->registrations || !packet->stale || hub->spare_packets.next == &packet->node) {
            packet->stale = true;
            continue;
        }
        list_remove(&packet->node);
        destroy(packet);
    }
    LIST_EACH (packet, &hub->all_packets, struct packet, all_node)
        all++;
    if (all > MAX(hub->packets_registered, 1))
        timer_set(&hub->loop->timers, timer, clock_now() + NET_SPARE_TIME, review_spares);
}

static void review_later(struct net_hub *hub)
{
    if (!timer_is_set(&hub->spare_review))
        timer_set(&hub->loop->timers, &hub->spare_review, clock_now() + NET_SPARE_TIME, review_spares);
}

static struct packet *create(struct net_hub *hub, size_t capacity, int node)
{
    /* Whole pages, so that their NUMA policy affects nothing else. */
    struct packet *packet =
        mmap(NULL, sizeof *packet + capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (packet == MAP_FAILED)
        return NULL;
    prefer_node(packet, sizeof *packet + capacity, node);
    packet->capacity = capacity;
    packet->hub = hub;
    packet->numa_node = node;
    list_init(&packet->node);
    list_init(&packet->receipts);
    list_append(&hub->all_packets, &packet->all_node);
    packet->op.data = packet->bytes;
    review_later(hub);
    return packet;
}

static struct packet *take_spare(struct net_hub *hub, size_t capacity, int node)
{
    LIST_EACH (packet, &hub->spare_packets, struct packet, node) {
        if (packet->capacity == capacity && (node < 0 || packet->numa_node == node)) {
            list_remove(&packet->node);
            return packet;
        }
    }
    return NULL;
}

struct packet *packet_get(struct net *net, int node)
{
    struct net_hub *hub = net->hub;
    struct packet *packet = take_spare(hub, net->packet_max, node);
    if (!packet && !(packet = create(hub, net->packet_max, node)))
        return NULL;
    packet->preferred = EVERY_LINK;
    hub->packets_used++;
    packet->op.length = sizeof(struct packet_header);
    packet->on_its_way = packet->transmitted = packet->acknowledged = packet->stale = false;
    return packet;
}

/* The one used last is the one most likely in the cache, but one that is registered saves a copy. */
static void make_spare(struct packet *packet)
{
    struct net_hub *hub = packet->hub;
    if (packet->registrations || !hub->packets_registered)
        list_prepend(&hub->spare_packets, &packet->node);
    else
        list_append(&hub->spare_packets, &packet->node);
}

void packet_put(struct packet *packet)
{
    list_remove(&packet->node);
    packet->net = NULL;
    packet->link = NULL;
    packet->hub->packets_used--;
    if (!packet->lent_to)
        make_spare(packet);
}

static void packet_ended(struct provider_op *op, int status)
{
    struct packet *packet = CONTAINER(op, struct packet, op);
    if (must_defer_callback()) {
        defer_end(op, status);
        return;
    }
    packet->lent_to = NULL;
    if (!packet->net) {
        make_spare(packet);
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
    const struct provider *provider = port_recall(link->port);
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

/* Beyond the budget, or when locked memory has run out, the provider copies the packet. */
NOT_INLINED static void try_to_register(struct packet *packet, struct port *port)
{
    struct hub_port *entry = &packet->hub->by_index[port->index];
    if (entry->packet_bytes + packet->capacity > port->traits.packet_budget ||
        coarse_now() < entry->register_at)
        return;
    if (port_recall(port)->register_memory(port->handle, packet->bytes, packet->capacity, 0, XFER_MEMORY_HOST,
                                           &packet->memories[port->index])) {
        entry->register_at = coarse_now() + REGISTRATION_PAUSE;
        return;
    }
    entry->packet_bytes += packet->capacity;
    packet->hub->packets_registered += !packet->registrations++;
}

ON_HOT_PATH int packet_send(struct packet *packet, struct net_link *link)
{
    struct port *port = link->port;
    struct net *net = link->net;
    if (port->traits.packet_budget && !packet->memories[port->index])
        try_to_register(packet, port);
    packet->op.memory = packet->memories[port->index];
    struct packet_header header = {link->remote_token, packet->number, net->awaited, {net->held_mask}};
    if (!net_is_striped(net))
        header.sent = (uint32_t)(net->next_number - net->sealed_count);
    memcpy(packet->bytes, &header, sizeof header);
    packet->op.ended = packet_ended;
    bool is_signal = packet->op.length == sizeof header;
    packet->op.previous_arrived =
        !net_is_striped(net) && !is_signal && !link->signalled && net->confirmed == packet->number;
    int status = give_to_provider(packet, link);
    if (status)
        net->hub->loop->stirred = true;
    if (status == -EINPROGRESS)
        packet->lent_to = &net->hub->by_index[link->port->index];
    if (!status || packet->lent_to) {
        net->unreported = 0;
        link->signalled = is_signal;
        tally_add(&link->counters.sent, packet->op.length);
    }
    return status;
}

void packets_close_port(struct net_hub *hub, struct hub_port *entry)
{
    LIST_EACH (packet, &hub->all_packets, struct packet, all_node)
        deregister_from(packet, entry->port);
    port_close(entry->port);
    review_later(hub);
    LIST_EACH (packet, &hub->all_packets, struct packet, all_node)
        if (packet->lent_to == entry)
            packet_ended(&packet->op, -ECANCELED);
}

void packets_count_registered(const struct net_hub *hub, struct registered *sum)
{
    for (size_t i = 0; i < hub->port_count; i++) {
        size_t bytes = hub->by_index[hub->ports[i]->index].packet_bytes;
        sum->bytes += bytes;
        sum->pinned += hub->ports[i]->traits.hardware_rma ? bytes : 0;
    }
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
