/* Sending packets.
 *
 * Over TCP, packets wait here and not in UCX, which would start a handshake for them. UCX 1.13 aborts the
 * process if the peer dies in the middle of that. UCX takes a message only once the one before it is wholly
 * in the socket, so the next packet, or else an empty message, is the proof that socket_room.h asks for. */
#include "ucx.h"

#define NO_TAIL ((struct iovec){NULL, 0})

static void advance(struct op_state *state, int status)
{
    if (!state->status)
        state->status = status;
    if (--state->awaited)
        return;
    state->port->packets--;
    list_append(&state->port->ended, &state->node);
}

static void advance_all(struct list *packets, int status)
{
    while (!list_empty(packets))
        advance(LIST_POP(packets, struct op_state, node), status);
}

static void sent(void *request, ucs_status_t status, void *op)
{
    ucp_request_free(request);
    advance(state_of(op), ucx_errno(status));
}

/* Lets UCX choose the protocol, and queue the packet if it must. Counts the request in `awaited`. */
static ucs_status_t hand_over(struct remote *remote, struct provider_op *op)
{
    ucp_request_param_t param = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FIELD_FLAGS |
                        UCP_OP_ATTR_FIELD_MEMORY_TYPE,
        .flags = UCP_AM_SEND_FLAG_EAGER,
        .cb.send = sent,
        .user_data = op,
        .memory_type = UCS_MEMORY_TYPE_HOST,
    };
    if (op->memory) {
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        param.memh = op->memory->handle;
    }
    ucs_status_ptr_t request = ucp_am_send_nbx(remote->ep, AM_PACKET, NULL, 0, op->data, op->length, &param);
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);
    state_of(op)->awaited++;
    return UCS_OK;
}

/* The tail goes as the message's header, which is the only other buffer that a short message can have. */
static ucs_status_t send_short(ucp_ep_h ep, unsigned id, const void *data, size_t length, struct iovec tail)
{
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL};
    ucs_status_ptr_t result = ucp_am_send_nbx(ep, id, tail.iov_base, tail.iov_len, data, length, &param);
    return UCS_PTR_STATUS(result);
}

ucs_status_t ucx_send_now(ucp_ep_h ep, unsigned id, const void *data, size_t length)
{
    return send_short(ep, id, data, length, NO_TAIL);
}

static ucs_status_t send_proof(struct remote *remote)
{
    ucs_status_t status = ucx_send_now(remote->ep, AM_PACKET, NULL, 0);
    if (status == UCS_OK) {
        remote->room.sent = room_sent_after(&remote->room, 0);
        advance_all(&remote->unproven, 0);
    }
    return status;
}

/* Returns UCS_OK if the packet is in the socket, and UCS_INPROGRESS if that is yet to be proved. */
static ucs_status_t stream(struct remote *remote, struct provider_op *op, struct iovec tail)
{
    bool fits = room_fits(&remote->room, op->length);
    ucs_status_t status = send_short(remote->ep, AM_PACKET, op->data, op->length - tail.iov_len, tail);
    if (status == UCS_OK) {
        advance_all(&remote->unproven, 0);
    } else if (status == UCS_ERR_NO_RESOURCE && !tail.iov_len && (status = send_proof(remote)) == UCS_OK) {
        /* There was room, so the user's settings make this packet too long to go at once. */
        status = hand_over(remote, op);
        fits = false;
    }
    if (status != UCS_OK)
        return status;

    remote->port->new_sockets |= remote->room.sent == 0;
    remote->room.sent = room_sent_after(&remote->room, op->length);
    if (room_wants_probe(&remote->room, op->length))
        ucx_probe(remote);
    return fits ? UCS_OK : UCS_INPROGRESS;
}

void ucx_want_to_send(struct remote *remote)
{
    if (!list_linked(&remote->sending_node))
        list_append(&remote->port->sending, &remote->sending_node);
    remote->port->sends_due = true;
}

int ucx_send_with_tail(struct provider_endpoint *endpoint, struct provider_op *op, struct iovec tail)
{
    struct remote *remote = endpoint->remote;
    struct provider_port *port = remote->port;
    if (remote->failure != UCS_OK)
        return ucx_fail(remote->failure, "send");

    struct op_state *state = state_of(op);
    *state = (struct op_state){.port = port, .held = op->memory};
    if (op->previous_arrived)
        room_confirm(&remote->room, endpoint->mark);
    /* UCX 1.13 aborts if a send finds a socket dead while what was read from it is still being handled. */
    bool must_wait = port->receiving || !list_empty(&remote->waiting);
    ucs_status_t status = !port->tcp  ? hand_over(remote, op)
                          : must_wait ? UCS_ERR_NO_RESOURCE
                                      : stream(remote, op, tail);
    if (status == UCS_ERR_NO_RESOURCE && tail.iov_len)
        return -EAGAIN;
    bool kept = port->tcp && (status == UCS_INPROGRESS || status == UCS_ERR_NO_RESOURCE);
    if (!kept && status != UCS_OK)
        return ucx_fail(status, "send");

    endpoint->mark = remote->room.sent;
    if (kept) {
        list_append(status == UCS_INPROGRESS ? &remote->unproven : &remote->waiting, &state->node);
        state->awaited++;
        ucx_want_to_send(remote);
    } else if (!state->awaited) {
        return 0;
    }
    if (op->memory)
        op->memory->users++;
    port->packets++;
    return -EINPROGRESS;
}

int ucx_send(struct provider_endpoint *endpoint, struct provider_op *op)
{
    return ucx_send_with_tail(endpoint, op, NO_TAIL);
}

/* Returns true once nothing is left. Until then, an event of the socket says when to try again. */
static bool send_waiting(struct remote *remote)
{
    if (!ucx_answer_greeting(remote))
        return false;
    while (!list_empty(&remote->waiting)) {
        struct op_state *state = LIST_FIRST(&remote->waiting, struct op_state, node);
        ucs_status_t status = stream(remote, CONTAINER(state, struct provider_op, scratch), NO_TAIL);
        if (status == UCS_ERR_NO_RESOURCE)
            return false;
        list_remove(&state->node);
        if (status == UCS_INPROGRESS)
            list_append(&remote->unproven, &state->node);
        else
            advance(state, ucx_errno(status));
    }
    return list_empty(&remote->unproven) || send_proof(remote) == UCS_OK;
}

void ucx_progress_sends(struct provider_port *port)
{
    port->sends_due = false;
    LIST_EACH (remote, &port->sending, struct remote, sending_node)
        if (remote->failure == UCS_OK && send_waiting(remote))
            list_remove(&remote->sending_node);
}

void ucx_fail_packets(struct remote *remote)
{
    advance_all(&remote->unproven, -ECONNRESET);
    advance_all(&remote->waiting, -ECONNRESET);
    list_remove(&remote->sending_node);
}
