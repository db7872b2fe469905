/* Sending packets, as eager active messages. */
#include "ucx.h"

void ucx_advance_packet(struct op_state *state, int status)
{
    if (!state->status)
        state->status = status;
    if (--state->awaited)
        return;
    state->port->packets--;
    list_append(&state->port->ended, &state->node);
}

static void sent(void *request, ucs_status_t status, void *op)
{
    ucp_request_free(request);
    ucx_advance_packet(state_of(op), ucx_errno(status));
}

ucs_status_t ucx_post_packet(struct remote *remote, struct provider_op *op)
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

int ucx_send_with_tail(struct provider_endpoint *endpoint, struct provider_op *op, struct iovec tail)
{
    struct remote *remote = endpoint->remote;
    if (remote->failure != UCS_OK)
        return ucx_fail(remote->failure, "send");
    *state_of(op) = (struct op_state){.port = remote->port, .held = op->memory};
    return remote->port->network->send(endpoint, op, tail);
}

int ucx_send(struct provider_endpoint *endpoint, struct provider_op *op)
{
    return ucx_send_with_tail(endpoint, op, (struct iovec){NULL, 0});
}
