/* Sending packets, as eager active messages. */
#include "ucx.h"
#include <string.h>
#include <sys/param.h>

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

static void *start_copy(void *context, const void *op, size_t count)
{
    (void)context, (void)count;
    return (void *)op;
}

static size_t length_of(void *op)
{
    return ((const struct provider_op *)op)->length;
}

static size_t copy_part(void *state, size_t offset, void *to, size_t room)
{
    const struct provider_op *op = state;
    size_t length = MIN(room, op->length - offset);
    memcpy(to, (const char *)op->data + offset, length);
    return length;
}

static void end_copy(void *op)
{
    (void)op;
}

/* UCX would try to register a long packet by itself. Given this datatype, it copies the packet in parts. */
static ucp_datatype_t copied;

int ucx_create_copied_datatype(void)
{
    static const ucp_generic_dt_ops_t calls = {
        .start_pack = start_copy, .packed_size = length_of, .pack = copy_part, .finish = end_copy};
    ucs_status_t status = ucp_dt_create_generic(&calls, NULL, &copied);
    return status == UCS_OK ? 0 : ucx_fail(status, "create a datatype");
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
    const void *data = op->data;
    size_t count = op->length;
    if (op->memory) {
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        param.memh = op->memory->handle;
    } else if (remote->port->network->pins_memory) {
        param.op_attr_mask |= UCP_OP_ATTR_FIELD_DATATYPE;
        param.datatype = copied;
        data = op;
        count = 1;
    }
    ucs_status_ptr_t request = ucp_am_send_nbx(remote->ep, AM_PACKET, NULL, 0, data, count, &param);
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
