/* Opens the listening sockets, and accepts connections on them. */
#include "control/handshake/listener.h"
#include "base/process.h"
#include <stdlib.h>

#define PAUSE (50 * MILLISECOND)

static void resume(struct timer *timer)
{
    struct listen_socket *socket = CONTAINER(timer, struct listen_socket, pause);
    watch_change(socket->pending->local->reactor, &socket->watch, EPOLLIN);
}

/* It accepts one connection at a time, so that a flood cannot starve the handshakes that are under way. */
static void accept_one(struct watch *watch)
{
    struct listen_socket *socket = CONTAINER(watch, struct listen_socket, watch);
    struct reactor *reactor = socket->pending->local->reactor;
    struct socket_address from;
    int fd = socket_accept(watch->fd, socket->pending->local->settings->peer_timeout_ms, &from);
    if (fd >= 0) {
        pending_add(socket->pending, &socket->service, fd, &from);
    } else if (fd != -EAGAIN && fd != -ECONNABORTED && !pending_evict_idle(socket->pending)) {
        /* Out of fds or memory. The socket stays readable, so watching it would spin. */
        log_line(reactor->log, XFER_LOG_WARN, "%s", xfer_error());
        watch_change(reactor, watch, 0);
        timer_set(&reactor->timers, &socket->pause, clock_now() + PAUSE, resume);
    }
}

int listeners_add(struct listeners *listeners, struct socket_address *address, struct service service,
                  struct listen_socket **added)
{
    struct local_agent *local = listeners->pending.local;
    int status = reactor_check_running(local->reactor);
    int fd = status ? status : socket_listen(address);
    if (fd < 0)
        return fd;
    struct listen_socket *socket = calloc(1, sizeof *socket);
    status = socket ? watch_start(local->reactor, &socket->watch, fd, accept_one) : fail_memory();
    if (status) {
        free(socket);
        process_close_fd(fd);
        return status;
    }
    socket->pending = &listeners->pending;
    socket->service = service;
    list_append(&listeners->sockets, &socket->node);
    *address = socket_own_address(fd);
    socket->ip = ip_of(&address->any);
    socket->port = socket->ip.length ? ntohs(address->v4.sin_port) : 0;
    if (added)
        *added = socket;
    return 0;
}

void listen_socket_close(struct listen_socket *socket)
{
    pending_drop_all(socket->pending, &socket->service);
    timer_clear(&socket->pending->local->reactor->timers, &socket->pause);
    watch_stop(socket->pending->local->reactor, &socket->watch);
    /* This frees the port even while a child that is between vfork and exec holds the socket. */
    shutdown(socket->watch.fd, SHUT_RDWR);
    process_close_fd(socket->watch.fd);
    list_remove(&socket->node);
    free(socket);
}

bool listener_covers(const struct ip *bound, const struct ip *ip)
{
    return ip_equal(bound, ip) ||
           (bound->length >= ip->length && ip_equal(bound, &(struct ip){.length = bound->length}));
}

int listeners_fail_range(const struct listeners *listeners)
{
    struct port_range ports = listeners->pending.local->settings->ports;
    return fail(-EADDRINUSE, "no port in XFER_PORTS (%u-%u) is free: %s", ports.low, ports.high,
                xfer_error());
}

/* Returns whether any of the agent's own sockets is within that address. Those then serve the listener. */
static bool share_own_port(struct listeners *listeners, const struct ip *ip, uint16_t port,
                           struct service service)
{
    bool shared = false;
    LIST_EACH (socket, &listeners->sockets, struct listen_socket, node) {
        if (socket->own && socket->service.purpose == PURPOSE_DIAL && socket->port == port &&
            listener_covers(ip, &socket->ip)) {
            socket->service = service;
            shared = true;
        }
    }
    return shared;
}

int listeners_listen(struct listeners *listeners, struct socket_address *address, uint64_t id)
{
    const struct local_agent *local = listeners->pending.local;
    const struct service service = {PURPOSE_RESOLVE, id};
    const struct ip ip = ip_of(&address->any);
    uint16_t given = ntohs(address->v4.sin_port), own = local->address.port;
    struct port_range ports = given ? (struct port_range){given, given} : local->settings->ports;
    int status = -EADDRINUSE;
    for (unsigned port = ports.low; port <= ports.high && status == -EADDRINUSE; port++) {
        address->v4.sin_port = htons((uint16_t)port);
        status = listeners_add(listeners, address, service, NULL);
    }
    if (status != -EADDRINUSE)
        return status;
    if (own && own >= ports.low && own <= ports.high && share_own_port(listeners, &ip, own, service)) {
        address->v4.sin_port = htons(own);
        return 0;
    }
    return given || !ports.low ? status : listeners_fail_range(listeners);
}

void listeners_remove(struct listeners *listeners, uint64_t id)
{
    LIST_EACH (socket, &listeners->sockets, struct listen_socket, node) {
        if (socket->service.purpose != PURPOSE_RESOLVE || socket->service.listener != id)
            continue;
        pending_drop_all(socket->pending, &socket->service);
        socket->service = (struct service){.purpose = PURPOSE_DIAL};
        if (!socket->own)
            listen_socket_close(socket);
    }
}

void listeners_close(struct listeners *listeners)
{
    LIST_EACH (socket, &listeners->sockets, struct listen_socket, node)
        listen_socket_close(socket);
}
