#include "control/listen.h"
#include "base/process.h"
#include "control/host_port.h"
#include "control/stranger.h"
#include <stdlib.h>

#define PAUSE (50 * MILLISECOND)
#define PORT_TRIES 16

_Static_assert(LISTENER_ADDRESS_MAX == SOCKET_TEXT_MAX, "a listener's address is a socket's text");

static void resume(struct timer *timer)
{
    struct listening *listening = CONTAINER(timer, struct listening, pause);
    watch_change(&listening->control->reactor, &listening->watch, EPOLLIN);
}

/* One a turn, so that a flood takes turns with the handshakes that are under way. */
static void accept_one(struct watch *watch)
{
    struct listening *listening = CONTAINER(watch, struct listening, watch);
    struct control *control = listening->control;
    struct socket_address from;
    int fd = socket_accept(watch->fd, control->settings->peer_timeout_ms, &from);
    if (fd >= 0) {
        stranger_admit(listening, fd, &from);
    } else if (fd != -EAGAIN && fd != -ECONNABORTED && !stranger_evict_idle(control)) {
        /* Out of fds or memory. The socket stays readable, so watching it would spin. */
        log_line(control->log, XFER_LOG_WARN, "%s", xfer_error());
        watch_change(&control->reactor, watch, 0);
        timer_set(&control->reactor.timers, &listening->pause, clock_now() + PAUSE, resume);
    }
}

/* Gives `address` the port that was bound. */
static int open_listening(struct control *control, struct socket_address *address, enum purpose purpose,
                          uint64_t id)
{
    int status = control_check_running(control);
    int fd = status ? status : socket_listen(address);
    if (fd < 0)
        return fd;
    struct listening *listening = calloc(1, sizeof *listening);
    status = listening ? watch_start(&control->reactor, &listening->watch, fd, accept_one) : fail_memory();
    if (status) {
        free(listening);
        process_close_fd(fd);
        return status;
    }
    listening->control = control;
    listening->purpose = purpose;
    listening->id = id;
    list_append(&control->listeners, &listening->node);
    *address = socket_own_address(fd);
    return 0;
}

static void close_listening(struct listening *listening)
{
    struct reactor *reactor = &listening->control->reactor;
    stranger_drop_all(listening);
    timer_clear(&reactor->timers, &listening->pause);
    watch_stop(reactor, &listening->watch);
    /* This frees the port even while a child that is between vfork and exec holds the socket. */
    shutdown(listening->watch.fd, SHUT_RDWR);
    process_close_fd(listening->watch.fd);
    list_remove(&listening->node);
    free(listening);
}

int listening_open_local(struct control *control)
{
    struct socket_address address = socket_address_of_agent(control->address.incarnation);
    return open_listening(control, &address, PURPOSE_DIAL, 0);
}

void listening_close_all(struct control *control)
{
    LIST_EACH (listening, &control->listeners, struct listening, node)
        close_listening(listening);
}

static bool is_exported(const struct control *control, const struct ip *ip)
{
    for (size_t i = 0; i < control->exported.count; i++)
        if (ip_equal(&control->exported.at[i].ip, ip))
            return true;
    return false;
}

/* The first address picks a port, which may turn out to be taken on another. */
static int listen_on_one_port(struct control *control, const struct interfaces *interfaces)
{
    struct interfaces *exported = &control->exported;
    uint16_t port = 0;
    for (const struct interface *each = interfaces->at; each < interfaces->at + interfaces->count; each++) {
        if (is_exported(control, &each->ip))
            continue;
        struct socket_address address = ip_with_port(&each->ip, port);
        int status = open_listening(control, &address, PURPOSE_DIAL, 0);
        /* An IPv6 address cannot be bound until it has been found unique. */
        if (status == -EADDRNOTAVAIL)
            continue;
        if (status) {
            for (; exported->count; exported->count--)
                close_listening(CONTAINER(control->listeners.prev, struct listening, node));
            return status;
        }
        port = ntohs(address.v4.sin_port);
        exported->at[exported->count++] = *each;
    }
    control->address.port = port;
    return 0;
}

static int listen_on_devices(struct control *control)
{
    const struct interfaces *interfaces;
    int status = control_interfaces(control, &interfaces);
    if (status)
        return status;
    status = -EADDRINUSE;
    for (int tries = 0; tries < PORT_TRIES && status == -EADDRINUSE; tries++)
        status = listen_on_one_port(control, interfaces);
    return status;
}

int listening_export(struct control *control, const struct ip *first, void *bytes)
{
    int status = control->exported.count ? 0 : listen_on_devices(control);
    if (status)
        return status;
    struct agent_address address = control->address;
    if (first && is_exported(control, first))
        address_add_ip(&address, first);
    for (size_t i = 0; i < control->exported.count; i++)
        address_add_ip(&address, &control->exported.at[i].ip);
    address_encode(&address, bytes);
    return 0;
}

int control_export(struct control *control, void *address)
{
    reactor_lock(&control->reactor);
    int status = listening_export(control, NULL, address);
    reactor_unlock(&control->reactor);
    return status;
}

static int listen_at(struct control *control, struct socket_address *address, uint64_t id, char *bound)
{
    struct ip ip = ip_of(&address->any);
    if (!ip_is_loopback(&ip) && control->settings->key_mode == KEY_UNSET)
        return fail(
            -EACCES,
            "listening on %s, beyond loopback, needs a shared key: set XFER_KEY on both sides, or set it "
            "to none to let anyone in",
            socket_text(address, bound));
    reactor_lock(&control->reactor);
    int status = open_listening(control, address, PURPOSE_INTRODUCE, id);
    reactor_unlock(&control->reactor);
    socket_text(address, bound);
    return status;
}

int control_listen(struct control *control, const char *where, uint64_t id, char bound[LISTENER_ADDRESS_MAX])
{
    struct host_port parsed;
    struct targets targets;
    int status = host_port_parse(where, &parsed);
    if (!status)
        status = host_port_look_up(&parsed, false, &targets);
    if (status)
        return status;
    status = -EADDRNOTAVAIL;
    for (size_t i = 0; i < targets.count && status == -EADDRNOTAVAIL; i++)
        status = listen_at(control, &targets.at[i], id, bound);
    return status;
}

void control_unlisten(struct control *control, uint64_t id)
{
    reactor_lock(&control->reactor);
    LIST_EACH (listening, &control->listeners, struct listening, node)
        if (listening->purpose == PURPOSE_INTRODUCE && listening->id == id)
            close_listening(listening);
    reactor_unlock(&control->reactor);
}
