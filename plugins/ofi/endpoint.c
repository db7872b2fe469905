/* Endpoints, and the remote ports that they share. libfabric connects at the first post. */
#include "../common/guest.h"
#include "../common/locked.h"
#include "ofi.h"
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>

/* verbs takes a link-local address where its interface has no other. The scope in the peer's is the number
 * of an interface on the peer's host. */
const void *ofi_in_our_scope(const struct provider_port *port, const void *address, struct sockaddr_in6 *copy)
{
    const struct sockaddr_in6 *own = port->info->src_addr;
    if (port->info->addr_format != FI_SOCKADDR_IN6 || port->address_length != sizeof *copy || !own)
        return address;
    memcpy(copy, address, sizeof *copy);
    if (copy->sin6_scope_id && own->sin6_scope_id)
        copy->sin6_scope_id = own->sin6_scope_id;
    return copy;
}

struct remote *ofi_known_remote(struct provider_port *port, const void *address)
{
    LIST_EACH (known, &port->remotes, struct remote, node)
        if (memcmp(known->address, address, port->address_length) == 0)
            return known;
    return NULL;
}

static struct remote *find_remote(struct provider_port *port, const void *address)
{
    struct sockaddr_in6 copy;
    address = ofi_in_our_scope(port, address, &copy);
    struct remote *remote = ofi_known_remote(port, address);
    if (remote)
        return remote;

    remote = calloc(1, sizeof *remote + port->address_length);
    if (!remote)
        return NULL;
    remote->port = port;
    memcpy(remote->address, address, port->address_length);
    for (int kind = 0; kind < LANES; kind++)
        remote->addresses[kind] = FI_ADDR_NOTAVAIL;
    list_init(&remote->endpoints);
    list_append(&port->remotes, &remote->node);
    port->remote_count++;
    return remote;
}

void ofi_free_if_unused(struct remote *remote)
{
    struct provider_port *port = remote->port;
    /* efa keeps message numbers in the entry, and the peer would go on expecting the old ones. */
    if (!list_empty(&remote->endpoints) || remote->posts || port->kind == FABRIC_EFA)
        return;
    if (port->connected)
        ofi_abandon(remote);
    for (int kind = 0; kind < LANES; kind++)
        if (remote->addresses[kind] != FI_ADDR_NOTAVAIL)
            fi_av_remove(port->lanes[kind].av, &remote->addresses[kind], 1, 0);
    list_remove(&remote->node);
    port->remote_count--;
    ofi_free_remote(remote);
}

int ofi_connect(struct provider_port *port, const void *address, size_t length, void *owner,
                struct provider_endpoint **connected)
{
    if (length != port->address_length)
        return ofi_services->fail(
            -EINVAL,
            "the peer's libfabric address has %zu bytes and this port's has %zu: is one "
            "IPv4 and the other IPv6?",
            length, port->address_length);
    struct provider_endpoint *endpoint = malloc(sizeof *endpoint);
    struct remote *remote = endpoint ? find_remote(port, address) : NULL;
    if (!remote) {
        free(endpoint);
        return ofi_fail(-FI_ENOMEM, "connect");
    }
    *endpoint = (struct provider_endpoint){.remote = remote, .owner = owner};
    list_init(&endpoint->failed_node);
    if (list_empty(&remote->endpoints))
        for (int kind = 0; kind < LANES; kind++)
            port->lanes[kind].orphans -= remote->in_lane[kind];
    list_append(&remote->endpoints, &endpoint->node);

    int status = port->connected && locked_limit() != SIZE_MAX ? ofi_reserve_bounce(remote) : 0;
    if (!status || status == -EAGAIN)
        status = ofi_prepare_lane(remote, port->sender);
    if (status && status != -EAGAIN) {
        ofi_disconnect(endpoint);
        return status;
    }
    *connected = endpoint;
    return 0;
}

void ofi_disconnect(struct provider_endpoint *endpoint)
{
    struct remote *remote = endpoint->remote;
    list_remove(&endpoint->node);
    list_remove(&endpoint->failed_node);
    free(endpoint);
    if (list_empty(&remote->endpoints))
        for (int kind = 0; kind < LANES; kind++)
            remote->port->lanes[kind].orphans += remote->in_lane[kind];
    ofi_free_if_unused(remote);
}

void *ofi_native_handle(struct provider_endpoint *endpoint)
{
    const struct provider_port *port = endpoint->remote->port;
    return port->connected ? ofi_packet_ep(endpoint->remote) : port->lanes[LANE_MAIN].ep;
}

static bool send_nothing(void *connection)
{
    struct remote *remote = connection;
    enum lane_kind lane = remote->port->sender;
    remote->room.sent = room_sent_after(&remote->room, 0);
    return remote->eps[lane] &&
           fi_inject(remote->eps[lane], remote->address, 0, remote->addresses[lane]) == 0;
}

int ofi_socket(struct provider_endpoint *endpoint)
{
    const struct provider_port *port = endpoint->remote->port;
    int set = ofi_socket_set(port, port->sender);
    return set < 0 ? -1 : guest_find_socket(set, send_nothing, endpoint->remote);
}

void ofi_mark_failed(struct remote *remote, int status)
{
    LIST_EACH (endpoint, &remote->endpoints, struct provider_endpoint, node) {
        if (!endpoint->failure) {
            endpoint->failure = status;
            list_append(&remote->port->failed, &endpoint->failed_node);
        }
    }
}

void ofi_report_failed(struct provider_port *port)
{
    while (!list_empty(&port->failed)) {
        struct provider_endpoint *endpoint = LIST_POP(&port->failed, struct provider_endpoint, failed_node);
        bool locked_out = endpoint->failure == -ENOMEM && port->connected &&
                          locked_check(ofi_services, CONNECTION_BYTES, "a connection");
        port->endpoint_failed(endpoint->owner,
                              locked_out ? ofi_services->error() : fi_strerror(-endpoint->failure));
    }
}
