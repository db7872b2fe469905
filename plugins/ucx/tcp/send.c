/* Sending packets over TCP.
 *
 * Packets wait here and not in UCX, which would start a handshake for them. UCX 1.13 aborts the process if
 * the peer dies in the middle of that.
 *
 * A packet may end only once it is wholly in the socket (see socket_room.h). UCX takes a message only once
 * the one before it is there, so the next packet, or else an empty message, confirms it. */
#include "../../common/guest.h"
#include "tcp.h"
#include <poll.h>

#define NO_TAIL ((struct iovec){NULL, 0})
/* Less than a process takes to send something and exit. */
#define EXIT_TIME (50 * MICROSECOND)

static void advance_all(struct list *packets, int status)
{
    while (!list_empty(packets))
        ucx_advance_packet(LIST_POP(packets, struct op_state, node), status);
}

/* The tail goes as the message's header, which is the only other buffer that a short message can have. */
static ucs_status_t send_short(ucp_ep_h ep, unsigned id, const void *data, size_t length, struct iovec tail)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    ucs_status_ptr_t result = ucp_am_send_nbx(ep, id, tail.iov_base, tail.iov_len, data, length, &param);
    return UCS_PTR_STATUS(result);
}

ucs_status_t tcp_send_now(ucp_ep_h ep, unsigned id, const void *data, size_t length)
{
    return send_short(ep, id, data, length, NO_TAIL);
}

static ucs_status_t confirm_packets(struct tcp_remote *remote)
{
    ucs_status_t status = tcp_send_now(remote->base.ep, AM_PACKET, NULL, 0);
    if (status == UCS_OK) {
        remote->room.sent = room_sent_after(&remote->room, 0);
        advance_all(&remote->unconfirmed, 0);
    }
    return status;
}

static bool send_nothing(void *remote)
{
    return confirm_packets(remote) == UCS_OK;
}

int tcp_socket(struct remote *base)
{
    struct tcp_remote *remote = tcp_remote_of(base);
    if (remote->socket < 0)
        remote->socket = guest_find_socket(base->port->epoll_fd, send_nothing, remote);
    return remote->socket;
}

/* When a write fails, UCX closes the socket and discards what it has not read from it. So once the peer has
 * closed its end, nothing is written. UCX then reads to the end, and fails the remote. */
bool tcp_must_read_first(const struct tcp_remote *remote)
{
    return clock_now() - tcp_port_of(remote->base.port)->idle_at > EXIT_TIME &&
           poll(&(struct pollfd){remote->socket, POLLRDHUP, 0}, 1, 0) > 0;
}

/* Returns UCS_OK if the packet is in the socket, and UCS_INPROGRESS if that has yet to be confirmed. */
static ucs_status_t stream(struct tcp_remote *remote, struct provider_op *op, struct iovec tail)
{
    bool fits = room_fits(&remote->room, op->length);
    ucs_status_t status = send_short(remote->base.ep, AM_PACKET, op->data, op->length - tail.iov_len, tail);
    if (status == UCS_OK) {
        advance_all(&remote->unconfirmed, 0);
    } else if (status == UCS_ERR_NO_RESOURCE && !tail.iov_len &&
               (status = confirm_packets(remote)) == UCS_OK) {
        /* The socket had room, so the user's settings make this packet too long for a short message. */
        status = ucx_post_packet(&remote->base, op);
        fits = false;
    }
    if (status != UCS_OK)
        return status;

    tcp_port_of(remote->base.port)->new_sockets |= remote->room.sent == 0;
    remote->room.sent = room_sent_after(&remote->room, op->length);
    if (room_wants_probe(&remote->room, op->length))
        tcp_probe(remote);
    return fits ? UCS_OK : UCS_INPROGRESS;
}

void tcp_want_to_send(struct tcp_remote *remote)
{
    struct tcp_port *port = tcp_port_of(remote->base.port);
    if (!list_linked(&remote->sending_node))
        list_append(&port->sending, &remote->sending_node);
    port->sends_due = true;
}

int tcp_send(struct provider_endpoint *endpoint, struct provider_op *op, struct iovec tail)
{
    struct tcp_remote *remote = tcp_remote_of(endpoint->remote);
    struct op_state *state = state_of(op);
    if (op->previous_arrived)
        room_confirm(&remote->room, endpoint->mark);
    /* UCX 1.13 aborts if a send finds a socket dead while what was read from it is still being handled. */
    bool must_wait =
        tcp_port_of(state->port)->receiving || !list_empty(&remote->waiting) || tcp_must_read_first(remote);
    ucs_status_t status = must_wait ? UCS_ERR_NO_RESOURCE : stream(remote, op, tail);
    if (status == UCS_ERR_NO_RESOURCE && tail.iov_len)
        return -EAGAIN;
    bool kept = status == UCS_INPROGRESS || status == UCS_ERR_NO_RESOURCE;
    if (!kept && status != UCS_OK)
        return ucx_fail(status, "send");

    endpoint->mark = remote->room.sent;
    if (kept) {
        list_append(status == UCS_INPROGRESS ? &remote->unconfirmed : &remote->waiting, &state->node);
        state->awaited++;
        tcp_want_to_send(remote);
    }
    return ucx_packet_accepted(op);
}

/* Returns true once nothing is left. Until then, an event of the socket says when to try again. */
static bool send_waiting(struct tcp_remote *remote)
{
    if (tcp_must_read_first(remote) || !tcp_send_pong(remote))
        return false;
    while (!list_empty(&remote->waiting)) {
        struct op_state *state = LIST_FIRST(&remote->waiting, struct op_state, node);
        ucs_status_t status = stream(remote, CONTAINER(state, struct provider_op, scratch), NO_TAIL);
        if (status == UCS_ERR_NO_RESOURCE)
            return false;
        list_remove(&state->node);
        if (status == UCS_INPROGRESS)
            list_append(&remote->unconfirmed, &state->node);
        else
            ucx_advance_packet(state, ucx_errno(status));
    }
    return list_empty(&remote->unconfirmed) || confirm_packets(remote) == UCS_OK;
}

void tcp_progress_sends(struct tcp_port *port)
{
    port->sends_due = false;
    LIST_EACH (remote, &port->sending, struct tcp_remote, sending_node)
        if (remote->base.failure == UCS_OK && send_waiting(remote))
            list_remove(&remote->sending_node);
}

void tcp_fail_packets(struct remote *failed)
{
    struct tcp_remote *remote = tcp_remote_of(failed);
    advance_all(&remote->unconfirmed, -ECONNRESET);
    advance_all(&remote->waiting, -ECONNRESET);
    list_remove(&remote->sending_node);
}
