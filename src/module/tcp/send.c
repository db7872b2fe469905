/* Writes packets to an endpoint's socket, and queues those for which it has no room. */
#include "base/error.h"
#include "module/tcp/tcp.h"
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/socket.h>

/* More than the core has in flight, so that it seldom has to poll for room. */
#define UNSENT_MAX 16

static struct list *node_of(struct provider_op *op)
{
    return (struct list *)(void *)op->scratch;
}

static struct provider_op *first_of(struct list *ops)
{
    return CONTAINER(ops->next, struct provider_op, scratch);
}

/* Goes on from endpoint->sent. Returns 0 once the kernel has the whole packet, -EINPROGRESS, or an error. */
static int write_packet(struct provider_endpoint *endpoint, const struct provider_op *op, struct iovec tail)
{
    uint64_t prefix = op->length;
    struct iovec parts[] = {{&prefix, TCP_PREFIX}, {op->data, op->length - tail.iov_len}, tail};
    for (size_t i = 0, skip = endpoint->sent; skip && i < sizeof parts / sizeof *parts; i++) {
        size_t step = MIN(skip, parts[i].iov_len);
        parts[i] = (struct iovec){(char *)parts[i].iov_base + step, parts[i].iov_len - step};
        skip -= step;
    }
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = tail.iov_len ? 3 : 2};
    ssize_t count = sendmsg(endpoint->streams.out, &message, MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN)
        return fail_errno("cannot send");
    endpoint->sent += (size_t)MAX(count, 0);
    if (endpoint->sent < TCP_PREFIX + op->length)
        return -EINPROGRESS;
    endpoint->sent = 0;
    return 0;
}

static int enqueue(struct provider_endpoint *endpoint, struct provider_op *op)
{
    if (!endpoint->unsent_count && epoll_ctl(endpoint->port->epoll_fd, EPOLL_CTL_ADD, endpoint->streams.out,
                                             &(struct epoll_event){EPOLLOUT, {.ptr = endpoint}}) != 0)
        return fail_errno("cannot watch a socket");
    endpoint->unsent_count++;
    list_append(&endpoint->unsent, node_of(op));
    return -EINPROGRESS;
}

static struct provider_op *dequeue(struct provider_endpoint *endpoint)
{
    struct provider_op *op = first_of(&endpoint->unsent);
    list_remove(node_of(op));
    if (!--endpoint->unsent_count)
        epoll_ctl(endpoint->port->epoll_fd, EPOLL_CTL_DEL, endpoint->streams.out, NULL);
    return op;
}

int tcp_send_with_tail(struct provider_endpoint *endpoint, struct provider_op *op, struct iovec tail)
{
    if (endpoint->unsent_count == UNSENT_MAX)
        return -EAGAIN;
    bool first = !endpoint->unsent_count;
    int status = first ? write_packet(endpoint, op, tail) : -EINPROGRESS;
    if (status != -EINPROGRESS)
        return status;
    size_t kept = MIN(tail.iov_len, TCP_PREFIX + op->length - (first ? endpoint->sent : 0));
    if (kept)
        memcpy((char *)op->data + op->length - kept, (char *)tail.iov_base + tail.iov_len - kept, kept);
    return enqueue(endpoint, op);
}

int tcp_send(struct provider_endpoint *endpoint, struct provider_op *op)
{
    return tcp_send_with_tail(endpoint, op, (struct iovec){0});
}

void tcp_send_unsent(struct provider_endpoint *endpoint)
{
    while (endpoint->unsent_count) {
        int status = write_packet(endpoint, first_of(&endpoint->unsent), (struct iovec){0});
        if (status == -EINPROGRESS)
            return;
        endpoint->sent = 0;
        struct provider_op *op = dequeue(endpoint);
        op->ended(op, status);
    }
}

void tcp_cancel_unsent(struct provider_endpoint *endpoint)
{
    while (endpoint->unsent_count)
        list_append(&endpoint->port->cancelled, node_of(dequeue(endpoint)));
}

void tcp_end_cancelled(struct provider_port *port)
{
    while (!list_empty(&port->cancelled)) {
        struct provider_op *op = first_of(&port->cancelled);
        list_remove(node_of(op));
        op->ended(op, -ECANCELED);
    }
}
