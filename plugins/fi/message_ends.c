/* The callbacks that turn xfer's results into completions of sends and receives. */
#include "message.h"

void send_ended(void *context, const xfer_result *result)
{
    struct operation *operation = context;
    operation_resume(operation);
    if (result->status)
        operation_fail(operation, result->status);
    if (operation->copy)
        free(operation->copy);
    operation_end(operation, SENDING);
}

void receive_describe(struct operation *operation, const xfer_result *result)
{
    operation->entry.flags |= result->immediate & HAS_DATA ? FI_REMOTE_CQ_DATA : 0;
    operation->entry.len = result->length;
    operation->entry.data = (uint32_t)result->immediate;
    operation->entry.tag = result->tag;
    if (result->status == -EMSGSIZE && operation->discards) {
        operation->entry.len = result->sent_length;
    } else if (result->status) {
        operation_fail(operation, result->status);
        operation->overflow = result->status == -EMSGSIZE ? result->sent_length - result->length : 0;
    }
}

/* In libfabric, a receive from a peer that has closed is no error. It stays pending until it is cancelled. */
bool receive_outlives_peer(struct operation *operation, const xfer_peer *from, int status)
{
    if (!from || !peer_has_closed(operation->endpoint->agent, from, status))
        return false;
    operation->receive.is_multi = false;
    if (operation->cancelled)
        operation_cancel(operation);
    return true;
}

ON_HOT_PATH void receive_ended(void *context, const xfer_result *result)
{
    struct operation *operation = context;
    operation_resume(operation);
    if (!result->status || result->sent_length ||
        !receive_outlives_peer(operation, result->peer, result->status)) {
        receive_describe(operation, result);
        operation_end(operation, RECEIVING);
    }
}
