/* Sending. */
#include "message.h"

static void send_ended(void *context, const xfer_result *result)
{
    struct operation *operation = context;
    struct domain *domain = operation_resume(operation);
    if (result->status)
        operation_fail(operation, result->status);
    if (operation->copy)
        free(operation->copy);
    operation_end(operation);
    callback_leave(domain);
}

int send_post(struct endpoint *endpoint, void *data, size_t length, const struct envelope *envelope,
              uint64_t flags)
{
    struct route *route;
    int status = flags & UNSUPPORTED_FLAGS ? -FI_EBADFLAGS : route_find(endpoint, envelope->address, &route);
    if (status)
        return status;
    /* Nobody waits for such a send, so it has to leave within this call. */
    bool unattended = !is_reported(&endpoint->transmit, flags);
    if (unattended && (status = route_check_connected(endpoint->domain, route)))
        return status;
    struct operation *operation =
        operation_create(endpoint, SENDING, envelope->kind | FI_SEND, flags, envelope->context);
    if (!operation)
        return -FI_ENOMEM;
    if (flags & FI_INJECT && (status = operation_copy(operation, &data, length)))
        return status;
    xfer_options options = blank_options;
    options.flags = (flags & FI_MATCH_COMPLETE ? XFER_SYNC : 0) | (flags & FI_MORE ? XFER_MORE : 0);
    options.on_end = send_ended;
    options.context = operation;
    options.channel = channel_of(envelope->kind);
    options.immediate = flags & FI_REMOTE_CQ_DATA ? HAS_DATA | (uint32_t)envelope->data : 0;
    status = xfer_send(route->peer, envelope->tag, data, length, &options, &operation->request);
    if (status)
        return operation_reject(operation, status);
    if (unattended && !(flags & FI_MORE))
        xfer_progress(endpoint->domain->agent, 0);
    return 0;
}
