/* The tcp provider's ports and endpoints, and its progress. */
#include "base/error.h"
#include "module/tcp/tcp.h"
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#define EVENTS_MAX 32

static int list_devices(struct provider_device *devices, size_t room)
{
    struct if_nameindex *interfaces = if_nameindex();
    if (!interfaces)
        return fail_errno("cannot list the network interfaces");
    size_t count = 0;
    for (; count < room && interfaces[count].if_name; count++) {
        devices[count].fabric = FABRIC_TCP;
        snprintf(devices[count].name, sizeof devices[count].name, "%s", interfaces[count].if_name);
    }
    if_freenameindex(interfaces);
    return (int)count;
}

static int open_port(const struct provider_config *config, struct provider_traits *traits,
                     struct provider_port **opened)
{
    struct provider_port *port = calloc(1, sizeof *port);
    if (!port)
        return fail_memory();
    port->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (port->epoll_fd < 0) {
        int status = fail_errno("cannot make an epoll set");
        free(port);
        return status;
    }
    port->config = config;
    list_init(&port->endpoints);
    list_init(&port->cancelled);
    *traits = (struct provider_traits){
        .version = "1", .fd = port->epoll_fd, .packet_max = LARGE_PACKET, .tail_max = LARGE_CHUNK};
    *opened = port;
    return 0;
}

static void close_port(struct provider_port *port)
{
    close(port->epoll_fd);
    free(port->spare);
    free(port);
}

static bool serve_ready(struct provider_port *port)
{
    struct epoll_event events[EVENTS_MAX];
    int count = epoll_wait(port->epoll_fd, events, EVENTS_MAX, 0);
    for (int i = 0; i < count; i++) {
        if (events[i].events & ~EPOLLIN)
            tcp_send_unsent(events[i].data.ptr);
        if (events[i].events & ~EPOLLOUT)
            tcp_receive(events[i].data.ptr);
    }
    return count > 0;
}

static bool progress(struct provider_port *port)
{
    if (!list_empty(&port->cancelled))
        tcp_end_cancelled(port);
    if (list_empty(&port->endpoints))
        return false;
    struct provider_endpoint *first = LIST_FIRST(&port->endpoints, struct provider_endpoint, node);
    /* Reading a lone socket saves the system call that would ask whether it is readable. */
    bool alone = port->endpoints.prev == &first->node && !first->unsent_count;
    return alone ? tcp_receive(first) : serve_ready(port);
}

static int arm(struct provider_port *port)
{
    return list_empty(&port->cancelled) ? 0 : -EAGAIN;
}

static int connect_endpoint(struct provider_port *port, const void *address, size_t length, void *owner,
                            struct provider_endpoint **connected)
{
    if (length != sizeof(struct provider_streams))
        return fail(-EINVAL, "the tcp provider was given no sockets");
    struct provider_endpoint *endpoint = calloc(1, sizeof *endpoint);
    if (!endpoint)
        return fail_memory();
    memcpy(&endpoint->streams, address, length);
    if (epoll_ctl(port->epoll_fd, EPOLL_CTL_ADD, endpoint->streams.in,
                  &(struct epoll_event){EPOLLIN, {.ptr = endpoint}}) != 0) {
        int status = fail_errno("cannot watch a socket");
        free(endpoint);
        return status;
    }
    endpoint->port = port;
    endpoint->owner = owner;
    endpoint->reading = true;
    list_init(&endpoint->unsent);
    list_append(&port->endpoints, &endpoint->node);
    *connected = endpoint;
    return 0;
}

/* The sockets stay open, since they are the control side's. */
static void disconnect(struct provider_endpoint *endpoint)
{
    tcp_stop_reading(endpoint);
    tcp_cancel_unsent(endpoint);
    list_remove(&endpoint->node);
    free(endpoint);
}

static void *native_handle(struct provider_endpoint *endpoint)
{
    (void)endpoint;
    return NULL;
}

/* An agent's link to itself is no TCP connection. */
static int output_socket(struct provider_endpoint *endpoint)
{
    int family = AF_UNIX;
    getsockopt(endpoint->streams.out, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family});
    return family == AF_UNIX ? -1 : endpoint->streams.out;
}

static int input_socket(struct provider_endpoint *endpoint)
{
    return endpoint->streams.in;
}

const struct provider tcp_provider = {.module = {.abi = MODULE_ABI, .name = "tcp"},
                                      .devices = list_devices,
                                      .open = open_port,
                                      .close = close_port,
                                      .progress = progress,
                                      .arm = arm,
                                      .connect = connect_endpoint,
                                      .disconnect = disconnect,
                                      .native_handle = native_handle,
                                      .socket = output_socket,
                                      .input_socket = input_socket,
                                      .send = tcp_send,
                                      .send_with_tail = tcp_send_with_tail};
