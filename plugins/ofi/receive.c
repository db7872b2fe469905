/* The buffers that packets arrive in. With tcp and net, few are posted while packets flow, so that they stay
 * in the cache. */
#include "ofi.h"
#include <stdlib.h>
#include <sys/mman.h>

#define PACKETS_PER_PEER 4 /* in flight; under a rendezvous protocol each holds a receive */
#define STREAM_DEPTH 4
#define DEPTH 16
#define TCP_LIMIT 1024     /* they cost only the pages that are touched */
#define HARDWARE_LIMIT 512 /* they are pinned */

struct buffer {
    unsigned char data[PACKET_MAX]; /* first, to start on a page */
    struct post post;
    struct list all_node;
    struct provider_memory *memory;
    uint64_t number; /* in the order posted, which is the order matched */
    size_t length;
};

static struct buffer *take_buffer(struct provider_port *port)
{
    struct receiver *receiver = &port->receiver;
    if (!list_empty(&receiver->spare))
        return LIST_POP(&receiver->spare, struct buffer, post.node);
    if (receiver->buffers == receiver->limit)
        return NULL;

    struct buffer *buffer =
        mmap(NULL, sizeof *buffer, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED) {
        ofi_fail(-FI_ENOMEM, "get a receive buffer");
        return NULL;
    }
    if ((port->info->domain_attr->mr_mode & FI_MR_LOCAL) &&
        ofi_register(port, buffer->data, sizeof buffer->data, 0, XFER_MEMORY_HOST, &buffer->memory)) {
        munmap(buffer, sizeof *buffer);
        return NULL;
    }
    buffer->post.kind = POST_RECEIVE;
    list_append(&receiver->all, &buffer->all_node);
    receiver->buffers++;
    return buffer;
}

static int post_receives(struct provider_port *port, size_t wanted)
{
    struct receiver *receiver = &port->receiver;
    while (receiver->posted - receiver->taken < wanted) {
        struct buffer *buffer = take_buffer(port);
        if (!buffer)
            break;
        void *descriptor = buffer->memory ? buffer->memory->descriptor : NULL;
        if (fi_recv(port->lanes[LANE_MAIN].ep, buffer->data, sizeof buffer->data, descriptor, FI_ADDR_UNSPEC,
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
    size_t each = port->streams ? 1 : PACKETS_PER_PEER;
    return post_receives(port, port->receiver.depth + each * port->remote_count);
}

/* A packet that finds no receive waits for one, so a reply may go first. */
void ofi_replace_receives(struct provider_port *port)
{
    post_receives(port, port->receiver.depth);
}

int ofi_open_receiver(struct provider_port *port)
{
    struct receiver *receiver = &port->receiver;
    receiver->depth = port->streams ? STREAM_DEPTH : DEPTH;
    receiver->limit = port->kind == FABRIC_TCP ? TCP_LIMIT : HARDWARE_LIMIT;
    if (post_receives(port, receiver->depth))
        return ofi_services->fail(-ENOMEM,
                                  "libfabric cannot post a receive buffer: is locked memory limited?");
    return 0;
}

void ofi_close_receiver(struct provider_port *port)
{
    LIST_EACH (buffer, &port->receiver.all, struct buffer, all_node) {
        if (buffer->memory)
            ofi_deregister(port, buffer->memory);
        munmap(buffer, sizeof *buffer);
    }
}

void ofi_arrived(struct provider_port *port, struct post *post, size_t length)
{
    struct buffer *buffer = CONTAINER(post, struct buffer, post);
    buffer->length = length;
    if (buffer->number > port->receiver.taken)
        port->receiver.taken = buffer->number;
    list_append(&port->receiver.arrived, &post->node);
}

void ofi_deliver(struct provider_port *port)
{
    struct receiver *receiver = &port->receiver;
    while (!list_empty(&receiver->arrived)) {
        struct buffer *buffer = LIST_POP(&receiver->arrived, struct buffer, post.node);
        if (buffer->length) /* otherwise a probe, or a receive that failed */
            port->received(port->owner, buffer->data, buffer->length);
        list_prepend(&receiver->spare, &buffer->post.node);
    }
    /* RxM can crash when it matches a packet that had to wait for a receive, if the sender has gone since. */
    if (!port->streams)
        ofi_post_for_every_peer(port);
}
