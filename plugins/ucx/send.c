/* Sending packets.
 *
 * A packet may end only when it needs no further call, but over TCP, UCX completes a send while it still
 * holds what the socket had no room for. A flush of the worker tells, for free, that it holds nothing at all.
 * When it does hold something, an empty message follows the packet: UCX takes that only once the packet is
 * out. */
#include "ucx.h"

static void advance(struct op_state *state, ucs_status_t status)
{
    if (!state->status)
        state->status = ucx_errno(status);
    if (--state->awaited)
        return;
    state->port->packets--;
    state->port->new_sockets |= state->first;
    list_append(&state->port->ended, &state->node);
}

static void sent(void *request, ucs_status_t status, void *op)
{
    ucp_request_free(request);
    advance(state_of(op), status);
}

static ucs_status_ptr_t send_message(struct remote *remote, struct provider_op *op, size_t length)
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
    return ucp_am_send_nbx(remote->ep, PACKET_AM_ID, NULL, 0, op->data, length, &param);
}

static void drained(void *request, ucs_status_t status, void *port)
{
    (void)status;
    ucp_request_free(request);
    ((struct provider_port *)port)->draining = false;
}

static bool holds_data(struct provider_port *port)
{
    if (port->draining)
        return true;
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = drained,
                                 .user_data = port};
    ucs_status_ptr_t request = ucp_worker_flush_nbx(port->worker, &param);
    port->draining = UCS_PTR_IS_PTR(request);
    return request != NULL;
}

int ucx_send(struct provider_endpoint *endpoint, struct provider_op *op)
{
    struct remote *remote = endpoint->remote;
    struct provider_port *port = remote->port;
    if (remote->failure != UCS_OK)
        return ucx_fail(remote->failure, "send");

    ucs_status_ptr_t request = send_message(remote, op, op->length);
    if (UCS_PTR_IS_ERR(request))
        return ucx_fail(UCS_PTR_STATUS(request), "send");
    bool needs_trailer = port->tcp && (request || holds_data(port));
    if (!request && !needs_trailer)
        return 0;

    struct op_state *state = state_of(op);
    *state = (struct op_state){.port = port,
                               .held = op->memory,
                               .first = !remote->has_waited,
                               .awaited = (request != NULL) + needs_trailer};
    remote->has_waited = true;
    if (needs_trailer) {
        ucs_status_ptr_t trailer = send_message(remote, op, 0);
        if (!request && !UCS_PTR_IS_PTR(trailer))
            return trailer ? ucx_fail(UCS_PTR_STATUS(trailer), "send") : 0;
        if (!UCS_PTR_IS_PTR(trailer))
            advance(state, UCS_PTR_STATUS(trailer));
    }
    if (op->memory)
        op->memory->users++;
    port->packets++;
    return -EINPROGRESS;
}
