/* Over TCP, UCX emulates RMA, and the target aborts its process if it fails to send a reply. A send fails
 * once a closed socket has been sent something, or was closed with something unread. So an operation fits one
 * segment and only one is in flight: its reply is then the first send after any close. */
#include "tcp.h"
#include <string.h>
#include <ucs/algorithm/crc.h>

#define PROBE_PAUSE (20 * MILLISECOND)
#define HANDSHAKE_PROBES 25

static int create_initiator(struct tcp_port *port)
{
    int status = ucx_create_initiator(&port->base);
    if (status)
        return status;
    port->initiators++;
    port->initiator_stale = false;
    memset(port->departed, 0, sizeof port->departed);
    tcp_close_listeners_on_exec();
    status = ucx_set_handler(&port->base, port->base.initiator, AM_PING, tcp_handshake_answered);
    if (status)
        ucx_destroy_initiator(&port->base);
    return status;
}

static size_t bit_of(const struct remote *remote)
{
    return ucs_crc32(0, remote->address, remote->address_length) %
           (8 * sizeof((struct tcp_port *)0)->departed);
}

/* If only its connection was reset, the same address comes back as a new remote. */
void tcp_note_departure(const struct tcp_remote *remote)
{
    struct tcp_port *port = tcp_port_of(remote->base.port);
    size_t bit = bit_of(&remote->base);
    port->departed[bit / 64] |= (uint64_t)(remote->initiator == port->initiators) << bit % 64;
}

int tcp_connect_rma(struct remote *base)
{
    struct tcp_port *port = tcp_port_of(base->port);
    struct tcp_remote *remote = tcp_remote_of(base);
    /* The target connects back once for each worker. It would pair a second ep from the same worker with one
     * that is not connected, which is what the handshake in ping.c must prevent. */
    size_t bit = bit_of(base);
    if (remote->initiator == port->initiators || port->departed[bit / 64] >> bit % 64 & 1)
        ucx_destroy_initiator(base->port);
    int status = port->base.initiator ? 0 : create_initiator(port);
    if (status || (status = ucx_create_rma_ep(base)))
        return status;
    port->new_sockets = true;
    remote->initiator = port->initiators;
    remote->handshake_ping = remote->handshake_probes = 0;
    remote->probe_at = clock_now() + PROBE_PAUSE;
    list_append(&port->handshaking, &remote->handshake_node);
    ucx_review_rma(base);
    return 0;
}

bool tcp_rma_must_wait(struct remote *base)
{
    return ucx_has_rma_in_flight(base) || list_linked(&tcp_remote_of(base)->handshake_node);
}

void tcp_rma_closed(struct remote *base, int status)
{
    list_remove(&tcp_remote_of(base)->handshake_node);
    tcp_port_of(base->port)->initiator_stale |= status == -ECANCELED;
}

/* The ping or its answer can be lost with a connection, and nothing tells us. A target that is only busy
 * answers no probes either, so the handshake fails once it has answered many. */
static void watch_handshake(struct tcp_remote *remote)
{
    uint64_t now = clock_now();
    if (remote->room.probing || now < remote->probe_at || remote->base.failure != UCS_OK ||
        tcp_must_read_first(remote))
        return;
    remote->probe_at = now + PROBE_PAUSE;
    if (remote->handshake_probes < HANDSHAKE_PROBES) {
        tcp_probe(remote);
        remote->handshake_probes += remote->room.probing;
    } else {
        remote->base.rma_broken = true;
        ucx_review_rma(&remote->base);
    }
}

bool tcp_awaits_probe_time(struct tcp_port *port)
{
    LIST_EACH (remote, &port->handshaking, struct tcp_remote, handshake_node)
        if (!remote->room.probing)
            return true;
    return false;
}

void tcp_progress_rma(struct provider_port *base)
{
    struct tcp_port *port = tcp_port_of(base);
    LIST_EACH (remote, &port->handshaking, struct tcp_remote, handshake_node) {
        if (!remote->handshake_ping)
            tcp_start_handshake(remote);
        watch_handshake(remote);
    }
    /* UCX keeps a closed ep's socket until the peer closes its own, which may be never. */
    if (port->initiator_stale && base->native_ops == 0)
        ucx_destroy_initiator(base);
}
