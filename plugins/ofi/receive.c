/* The buffers that packets arrive in. With tcp and net, few are posted while packets flow, so that they stay
 * in the cache. */
#include "../common/locked.h"
#include "ofi.h"
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

#define PACKETS_PER_PEER 4 /* in flight; under a rendezvous protocol each holds a receive */
#define STREAM_DEPTH 4
#define DEPTH 16
#define TCP_LIMIT 1024     /* they cost only the pages that are touched */
#define HARDWARE_LIMIT 512 /* they are pinned */
/* On verbs a packet that finds no receive waits most of a millisecond, so more are posted there, as long as
 * they take no more than this share of `ulimit -l`. */
#define VERBS_DEPTH 128
#define LOCKED_SHARE 16
#define GROWTH_PAUSE SECOND /* after a buffer could not be had */

struct buffer {
    struct post post;
    struct list all_node;
    struct receiver *receiver;
    struct provider_memory *memory;
    uint64_t number; /* in the order posted, which is the order matched */
    size_t length;
    _Alignas(64) unsigned char data[];
};

static size_t buffer_size(const struct provider_port *port)
{
    return sizeof(struct buffer) + port->packet_max;
}

static int add_buffer(struct provider_port *port, struct receiver *receiver)
{
    struct buffer *buffer =
        mmap(NULL, buffer_size(port), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED)
        return ofi_fail(-FI_ENOMEM, "get a receive buffer");
    int status =
        port->info->domain_attr->mr_mode & FI_MR_LOCAL
            ? ofi_register(port, buffer->data, port->packet_max, 0, XFER_MEMORY_HOST, &buffer->memory)
            : 0;
    if (status) {
        munmap(buffer, buffer_size(port));
        return status;
    }
    buffer->post.kind = POST_RECEIVE;
    buffer->receiver = receiver;
    list_append(&receiver->all, &buffer->all_node);
    list_append(&receiver->spare, &buffer->post.node);
    receiver->buffers++;
    return 0;
}

static struct buffer *take_buffer(struct provider_port *port, struct receiver *receiver)
{
    if (list_empty(&receiver->spare) && receiver->buffers < receiver->limit &&
        coarse_now() >= receiver->grow_at && add_buffer(port, receiver))
        receiver->grow_at = coarse_now() + GROWTH_PAUSE;
    return list_empty(&receiver->spare) ? NULL : LIST_POP(&receiver->spare, struct buffer, post.node);
}

static int post_receives(struct provider_port *port, struct receiver *receiver, size_t wanted)
{
    if (!receiver->ep)
        return 0;
    while (receiver->posted - receiver->taken < wanted) {
        struct buffer *buffer = take_buffer(port, receiver);
        if (!buffer)
            break;
        void *descriptor = buffer->memory ? buffer->memory->descriptor : NULL;
        if (fi_recv(receiver->ep, buffer->data, port->packet_max, descriptor, FI_ADDR_UNSPEC,
                    &buffer->post)) {
            list_prepend(&receiver->spare, &buffer->post.node);
            break;
        }
        buffer->number = ++receiver->posted;
    }
    return receiver->posted == receiver->taken ? -EAGAIN : 0;
}

/* A peer that stops in the middle of a packet keeps the receive that it matched. If enough of them do,
 * nothing arrives at all, so this is called whenever the port falls silent. */
int ofi_post_for_every_peer(struct provider_port *port)
{
    size_t each = port->streams || port->connected ? 1 : PACKETS_PER_PEER;
    return post_receives(port, &port->receiver, port->receiver.depth + each * port->remote_count);
}

/* A packet that finds no receive waits for one, so a reply may go first. */
void ofi_replace_receives(struct provider_port *port)
{
    post_receives(port, &port->receiver, port->receiver.depth);
}

void ofi_init_receiver(struct receiver *receiver)
{
    list_init(&receiver->all);
    list_init(&receiver->spare);
}

/* Its first `depth` buffers are pinned here, so that it works whatever happens to locked memory later. */
static int fill(struct provider_port *port, struct receiver *receiver)
{
    int status = 0;
    if (port->kind != FABRIC_TCP)
        status = locked_check(ofi_services, receiver->depth * locked_span(NULL, buffer_size(port)),
                              "a receive queue");
    while (!status && receiver->buffers < receiver->depth)
        status = add_buffer(port, receiver);
    if (!status && post_receives(port, receiver, receiver->depth))
        status = ofi_services->fail(-EIO, "libfabric cannot post a receive buffer");
    return status;
}

int ofi_open_receiver(struct provider_port *port)
{
    struct receiver *receiver = &port->receiver;
    receiver->depth = port->streams ? STREAM_DEPTH : DEPTH;
    receiver->limit = port->kind == FABRIC_TCP ? TCP_LIMIT : HARDWARE_LIMIT;
    receiver->ep = port->lanes[LANE_MAIN].ep;
    if (!port->connected)
        return fill(port, receiver);

    receiver->depth = MAX(DEPTH, MIN(VERBS_DEPTH, locked_limit() / LOCKED_SHARE / buffer_size(port)));
    struct fi_rx_attr queue = {.size = receiver->limit, .iov_limit = 1};
    /* Some devices have no shared receive queue. There each connection gets buffers of its own. */
    return fi_srx_context(port->domain, &queue, &receiver->ep, NULL) ? 0 : fill(port, receiver);
}

int ofi_open_connection_receiver(struct provider_port *port, struct receiver *receiver, struct fid_ep *ep)
{
    receiver->depth = receiver->limit = CONNECTION_RECEIVES;
    receiver->ep = ep;
    return fill(port, receiver);
}

void ofi_close_receiver(struct provider_port *port, struct receiver *receiver)
{
    LIST_EACH (buffer, &receiver->all, struct buffer, all_node) {
        if (buffer->memory)
            ofi_deregister(port, buffer->memory);
        munmap(buffer, buffer_size(port));
    }
}

void ofi_arrived(struct provider_port *port, struct post *post, size_t length)
{
    struct buffer *buffer = CONTAINER(post, struct buffer, post);
    struct receiver *receiver = buffer->receiver;
    buffer->length = length;
    if (buffer->number > receiver->taken)
        receiver->taken = buffer->number;
    /* A connection's receive fails only with the connection, and another would fail at once. */
    if (!length && receiver != &port->receiver)
        receiver->ep = NULL;
    list_append(&port->arrived, &post->node);
}

void ofi_deliver(struct provider_port *port)
{
    while (!list_empty(&port->arrived)) {
        struct buffer *buffer = LIST_POP(&port->arrived, struct buffer, post.node);
        if (buffer->length) /* otherwise a probe, or a receive that failed */
            port->received(port->owner, buffer->data, buffer->length);
        list_prepend(&buffer->receiver->spare, &buffer->post.node);
        if (port->connected)
            post_receives(port, buffer->receiver, buffer->receiver->depth);
    }
    /* RxM can crash when it matches a packet that had to wait for a receive, if the sender has gone since. */
    if (!port->streams)
        ofi_post_for_every_peer(port);
}
