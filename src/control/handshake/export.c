/* Picks the agent's own port by XFER_PORTS and XFER_ADVERTISE, and fills in its address. */
#include "control/handshake/export.h"
#include "control/handshake/container.h"
#include "control/handshake/knock.h"
#include "control/io/targets.h"
#include <string.h>

#define PORT_TRIES 16

int export_prepare(struct local_agent *local)
{
    struct targets targets = {0};
    int status = *local->settings->advertise.host
                     ? host_port_look_up(&local->settings->advertise, false, &targets)
                     : 0;
    if (status)
        return fail(status, "cannot use XFER_ADVERTISE: %s", xfer_error());
    for (size_t i = 0; i < targets.count; i++)
        local->advertised.at[local->advertised.count++].ip = ip_of(&targets.at[i].any);
    return 0;
}

static size_t find_ip(const struct interfaces *interfaces, const struct ip *ip)
{
    size_t index = 0;
    while (index < interfaces->count && !ip_equal(&interfaces->at[index].ip, ip))
        index++;
    return index;
}

static struct listen_socket *find_listener(struct listeners *listeners, const struct ip *ip, uint16_t port)
{
    LIST_EACH (socket, &listeners->sockets, struct listen_socket, node)
        if (socket->port == port && listener_covers(&socket->ip, ip))
            return socket;
    return NULL;
}

static void close_own_port(struct listeners *listeners)
{
    listeners->pending.local->exported.count = 0;
    LIST_EACH (socket, &listeners->sockets, struct listen_socket, node) {
        if (socket->own && socket->service.purpose == PURPOSE_DIAL)
            listen_socket_close(socket);
        else
            socket->own = false;
    }
}

/* For port 0 the kernel picks one on the first interface. If the port is taken on any, all are closed again.
 * With `sharing`, a socket from xfer_listen that has the port serves in place of a new one. */
static int listen_everywhere(struct listeners *listeners, uint16_t port, bool sharing)
{
    struct local_agent *local = listeners->pending.local;
    struct interfaces *exported = &local->exported;
    const struct interfaces *interfaces;
    int status = local_interfaces(local, &interfaces);
    if (status)
        return status;
    for (const struct interface *each = interfaces->at; each < interfaces->at + interfaces->count; each++) {
        if (find_ip(exported, &each->ip) < exported->count)
            continue;
        struct socket_address address = ip_with_port(&each->ip, port);
        struct listen_socket *socket = sharing ? find_listener(listeners, &each->ip, port) : NULL;
        status = socket
                     ? 0
                     : listeners_add(listeners, &address, (struct service){.purpose = PURPOSE_DIAL}, &socket);
        /* An IPv6 address cannot be bound until duplicate address detection has finished. */
        if (status == -EADDRNOTAVAIL)
            continue;
        if (status) {
            close_own_port(listeners);
            return status;
        }
        socket->own = true;
        port = socket->port;
        exported->at[exported->count++] = *each;
    }
    local->address.port = port;
    return 0;
}

/* It starts at the top, and leaves the bottom for xfer_listen. */
static int listen_in_range(struct listeners *listeners, struct port_range ports)
{
    int status = -EADDRINUSE;
    for (int sharing = 0; sharing < 2; sharing++)
        for (unsigned port = ports.high; port >= ports.low && status == -EADDRINUSE; port--)
            status = listen_everywhere(listeners, (uint16_t)port, sharing);
    return status == -EADDRINUSE ? listeners_fail_range(listeners) : status;
}

/* An advertised port outside XFER_PORTS is one that is forwarded to the first port of the range. */
uint16_t export_fixed_port(const struct settings *settings)
{
    uint16_t port = settings->advertise.port;
    struct port_range ports = settings->ports;
    return port && ports.low && (port < ports.low || port > ports.high) ? ports.low : port;
}

static int listen_as_advertised(struct listeners *listeners, uint16_t port)
{
    int status = listen_everywhere(listeners, port, true);
    return status ? fail(status, "cannot serve the port in XFER_ADVERTISE: %s", xfer_error()) : 0;
}

int export_open_port(struct listeners *listeners)
{
    const struct local_agent *local = listeners->pending.local;
    const struct settings *settings = local->settings;
    if (local->exported.count)
        return 0;
    if (settings->advertise.port)
        return listen_as_advertised(listeners, export_fixed_port(settings));
    if (settings->ports.low)
        return listen_in_range(listeners, settings->ports);
    int status = -EADDRINUSE;
    for (int tries = 0; tries < PORT_TRIES && status == -EADDRINUSE; tries++)
        status = listen_everywhere(listeners, 0, false);
    return status;
}

static void move_to_front(struct interfaces *interfaces, const struct ip *ip)
{
    size_t index = find_ip(interfaces, ip);
    if (index == interfaces->count)
        return;
    struct interface moved = interfaces->at[index];
    memmove(interfaces->at + 1, interfaces->at, index * sizeof moved);
    interfaces->at[0] = moved;
}

int export_address(struct listeners *listeners, const struct ip *first, void *bytes)
{
    const struct local_agent *local = listeners->pending.local;
    int status = export_open_port(listeners);
    if (status)
        return status;
    container_listen(listeners);
    knocks_await(listeners);
    struct agent_address address = local->address;
    struct interfaces named = local->advertised.count ? local->advertised : local->exported;
    char omitted[ERROR_MAX];
    if (first)
        move_to_front(&named, first);
    if (local->settings->advertise.port)
        address.port = local->settings->advertise.port;
    ip_list_choose(&named, &address.ips, omitted);
    if (*omitted && !first)
        log_line(local->reactor->log, XFER_LOG_WARN,
                 "the agent's address has no room for %s: if peers need one of these, set XFER_ADVERTISE",
                 omitted);
    address_encode(&address, bytes);
    return 0;
}
