/* The built-in tcp provider. It carries packets on the sockets that the control side has connected, each
 * packet behind its 64-bit length. It has no native RMA. */
#pragma once
#include "base/list.h"
#include "module/provider.h"

#define TCP_PREFIX sizeof(uint64_t)

struct provider_port {
    const struct provider_config *config;
    int epoll_fd;
    struct list endpoints;
    struct list cancelled; /* the packets of closed endpoints, which the next progress ends */
    unsigned char *spare;  /* a receive buffer */
};

struct provider_endpoint {
    struct list node;
    struct provider_port *port;
    void *owner;
    struct provider_streams streams;
    bool reading; /* until the stream ends */

    /* Only while part of a packet has arrived, which keeps idle peers small. */
    unsigned char *buffer;
    size_t received;

    struct list unsent; /* packets that wait for room in the socket */
    size_t unsent_count;
    size_t sent; /* of the first of them, counting its prefix */
};

extern const struct provider tcp_provider;

int tcp_send(struct provider_endpoint *endpoint, struct provider_op *op);
int tcp_send_with_tail(struct provider_endpoint *endpoint, struct provider_op *op, struct iovec tail);
void tcp_send_unsent(struct provider_endpoint *endpoint);
/* Returns whether anything happened. */
bool tcp_receive(struct provider_endpoint *endpoint);
void tcp_cancel_unsent(struct provider_endpoint *endpoint);
void tcp_end_cancelled(struct provider_port *port);
void tcp_stop_reading(struct provider_endpoint *endpoint);
