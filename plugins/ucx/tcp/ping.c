/* Pings between workers. A ping has a number and its sender's address. The target connects back to that
 * address, and answers with the number.
 *
 * One goes before native RMA, which needs UCX's own handshake. A target that has no connection yet queues its
 * part of that, and UCX 1.13 aborts the process if the initiator dies meanwhile. A target that is connected
 * already sends it at once. Another kind, the probe, confirms the packets before it.
 *
 * A ping does not say which peer it is from. So without the memory to answer one, every connection fails, or
 * that peer would wait for ever. */
#include "tcp.h"
#include <stdlib.h>
#include <string.h>

struct ping {
    uint64_t number;
    unsigned char address[PROVIDER_ADDRESS_MAX];
};

struct heard {
    struct list node;
    size_t address_length;
    struct ping ping;
};

/* The answer goes to `worker`. Sets *number only if the ping has left. */
static int ping_from(struct tcp_port *port, ucp_worker_h worker, ucp_ep_h ep, uint64_t *number)
{
    struct ping ping = {.number = ++port->pings};
    size_t length;
    int status = ucx_get_address(worker, ping.address, &length);
    if (!status && tcp_send_now(ep, AM_PING, &ping, sizeof ping.number + length) == UCS_OK)
        *number = ping.number;
    return status;
}

void tcp_start_handshake(struct tcp_remote *remote)
{
    struct tcp_port *port = tcp_port_of(remote->base.port);
    port->new_sockets = true;
    if (ping_from(port, port->base.initiator, remote->base.rma_ep, &remote->handshake_ping)) {
        remote->base.rma_broken = true;
        ucx_review_rma(&remote->base);
    }
}

/* A flush would confirm packets too, but UCX 1.13 aborts the process if a send fails while a flush's
 * acknowledgement is unread. */
void tcp_probe(struct tcp_remote *remote)
{
    struct provider_port *port = remote->base.port;
    remote->probe = 0;
    remote->probed = remote->room.sent;
    ping_from(tcp_port_of(port), port->worker, remote->base.ep, &remote->probe);
    remote->room.probing = remote->probe != 0;
}

static void probe_answered(struct provider_port *port, const void *pong)
{
    LIST_EACH (each, &port->remotes, struct remote, node) {
        struct tcp_remote *remote = tcp_remote_of(each);
        if (remote->room.probing && memcmp(&remote->probe, pong, sizeof remote->probe) == 0) {
            room_confirm(&remote->room, remote->probed);
            remote->room.probing = false;
            return;
        }
    }
}

/* It cannot connect back from here: that would take over the socket that UCX is still reading. */
ucs_status_t tcp_ping_or_pong_arrived(void *argument, const void *header, size_t header_length, void *data,
                                      size_t length, const ucp_am_recv_param_t *about)
{
    (void)header, (void)header_length;
    struct provider_port *port = argument;
    if (length < sizeof(uint64_t) || length > sizeof(struct ping) ||
        (about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV) || port->closing)
        return UCS_OK;
    if (length == sizeof(uint64_t)) {
        probe_answered(port, data);
        return UCS_OK;
    }
    struct heard *heard = calloc(1, sizeof *heard);
    if (heard) {
        heard->address_length = length - sizeof(uint64_t);
        memcpy(&heard->ping, data, length);
        list_append(&tcp_port_of(port)->pings_heard, &heard->node);
    } else {
        ucx_fail_all(port, UCS_ERR_NO_MEMORY);
    }
    return UCS_OK;
}

void tcp_connect_back(struct tcp_port *port)
{
    LIST_EACH (heard, &port->pings_heard, struct heard, node) {
        struct remote *remote = NULL;
        if (ucx_find_remote(&port->base, heard->ping.address, heard->address_length, &remote) == -ENOMEM)
            ucx_fail_all(&port->base, UCS_ERR_NO_MEMORY);
        if (remote) {
            tcp_remote_of(remote)->pong_owed = heard->ping.number;
            tcp_want_to_send(tcp_remote_of(remote));
        }
        free(heard);
    }
    list_init(&port->pings_heard);
}

bool tcp_send_pong(struct tcp_remote *remote)
{
    if (remote->pong_owed &&
        tcp_send_now(remote->base.ep, AM_PING, &remote->pong_owed, sizeof remote->pong_owed) == UCS_OK) {
        remote->pong_owed = 0;
        tcp_port_of(remote->base.port)->new_sockets |= !remote->room.sent;
    }
    return !remote->pong_owed;
}

ucs_status_t tcp_handshake_answered(void *argument, const void *header, size_t header_length, void *data,
                                    size_t length, const ucp_am_recv_param_t *about)
{
    (void)header, (void)header_length;
    struct tcp_port *port = tcp_port_of(argument);
    uint64_t number;
    if (length != sizeof number || (about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV))
        return UCS_OK;
    memcpy(&number, data, sizeof number);
    LIST_EACH (remote, &port->handshaking, struct tcp_remote, handshake_node) {
        if (remote->handshake_ping == number) {
            list_remove(&remote->handshake_node);
            ucx_review_rma(&remote->base);
        }
    }
    return UCS_OK;
}
