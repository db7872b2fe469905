/* Opens the listening sockets, and accepts connections on them. */
#include "control/handshake/listener.h"
#include "base/process.h"
#include <stdlib.h>

#define PAUSE (50 * MILLISECOND)
#define PORT_TRIES 16

struct listen_socket {
    struct list node;
    struct pending_set *pending;
    struct service service;
    struct watch watch;
    struct timer pause;
};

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

int listeners_add(struct listeners *listeners, struct socket_address *address, struct service service)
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
    return 0;
}

static void close_socket(struct listen_socket *socket)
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

void listeners_remove(struct listeners *listeners, uint64_t id)
{
    LIST_EACH (socket, &listeners->sockets, struct listen_socket, node)
        if (socket->service.purpose == PURPOSE_RESOLVE && socket->service.listener == id)
            close_socket(socket);
}

void listeners_close(struct listeners *listeners)
{
    LIST_EACH (socket, &listeners->sockets, struct listen_socket, node)
        close_socket(socket);
}

static bool is_exported(const struct local_agent *local, const struct ip *ip)
{
    for (size_t i = 0; i < local->exported.count; i++)
        if (ip_equal(&local->exported.at[i].ip, ip))
            return true;
    return false;
}

/* The kernel picks a port on the first interface. If that port is taken on another, all are closed again. */
static int listen_on_one_port(struct listeners *listeners)
{
    struct local_agent *local = listeners->pending.local;
    struct interfaces *exported = &local->exported;
    const struct interfaces *interfaces;
    uint16_t port = 0;
    int status = local_interfaces(local, &interfaces);
    if (status)
        return status;
    for (const struct interface *each = interfaces->at; each < interfaces->at + interfaces->count; each++) {
        if (is_exported(local, &each->ip))
            continue;
        struct socket_address address = ip_with_port(&each->ip, port);
        status = listeners_add(listeners, &address, (struct service){.purpose = PURPOSE_DIAL});
        /* An IPv6 address cannot be bound until duplicate address detection has finished. */
        if (status == -EADDRNOTAVAIL)
            continue;
        if (status) {
            for (; exported->count; exported->count--)
                close_socket(CONTAINER(listeners->sockets.prev, struct listen_socket, node));
            return status;
        }
        port = ntohs(address.v4.sin_port);
        exported->at[exported->count++] = *each;
    }
    local->address.port = port;
    return 0;
}

int listeners_export(struct listeners *listeners, const struct ip *first, void *bytes)
{
    const struct local_agent *local = listeners->pending.local;
    int status = local->exported.count ? 0 : -EADDRINUSE;
    for (int tries = 0; tries < PORT_TRIES && status == -EADDRINUSE; tries++)
        status = listen_on_one_port(listeners);
    if (status)
        return status;
    struct agent_address address = local->address;
    if (first && is_exported(local, first))
        address_add_ip(&address, first);
    for (size_t i = 0; i < local->exported.count; i++)
        address_add_ip(&address, &local->exported.at[i].ip);
    address_encode(&address, bytes);
    return 0;
}
