/* FI_MULTI_RECV: buffers that take many untagged messages. Where the next message goes depends on the length
 * of the last, so only one receive is posted at a time, and xfer holds the messages that come meanwhile. */
#include "message.h"
#include <sys/param.h>

#define MESSAGE_ALIGNMENT 8

static void piece_ended(void *context, const xfer_result *result);

static bool start(struct operation *operation)
{
    int status = receive_start(operation, operation->receive.from, 0, 0,
                               (struct iovec){operation->entry.buf, operation->receive.room},
                               operation->receive.is_multi ? piece_ended : receive_ended);
    if (status) {
        operation->entry.flags |= operation->receive.is_multi ? FI_MULTI_RECV : 0;
        operation_fail(operation, status);
        operation_end(operation, RECEIVING);
    }
    return !status;
}

static void start_waiting(struct endpoint *endpoint)
{
    while (!endpoint->filling && endpoint->waiting.first) {
        struct operation *operation = list_pop(&endpoint->waiting);
        if (start(operation) && operation->receive.is_multi)
            endpoint->filling = operation;
    }
}

/* Returns an operation for the rest of the buffer, or NULL if the buffer is to be released. */
static struct operation *split_off_rest(const struct operation *piece)
{
    struct endpoint *endpoint = piece->endpoint;
    size_t used = MIN(roundup(piece->entry.len, MESSAGE_ALIGNMENT), piece->receive.room);
    size_t left = piece->receive.room - used;
    if (piece->error || !left || left < endpoint->min_multi_receive || piece->cancelled)
        return NULL;
    struct operation *rest = operation_create(endpoint, RECEIVING, FI_MSG | FI_RECV,
                                              piece->reported ? FI_COMPLETION : 0, piece->entry.op_context);
    if (rest) {
        rest->entry.buf = (char *)piece->entry.buf + used;
        rest->memory_flags = piece->memory_flags;
        rest->receive = piece->receive;
        rest->receive.room = left;
    }
    return rest;
}

static void piece_ended(void *context, const xfer_result *result)
{
    struct operation *piece = context;
    operation_resume(piece);
    struct endpoint *endpoint = piece->endpoint;
    receive_describe(piece, result);
    struct operation *rest = split_off_rest(piece);
    if (!rest) {
        piece->entry.flags |= FI_MULTI_RECV;
        piece->reported = true;
    }
    operation_end(piece, RECEIVING);
    endpoint->filling = rest && start(rest) ? rest : NULL;
    start_waiting(endpoint);
}

void multi_receive_add(struct operation *operation, xfer_peer *from, void *data, size_t length, bool is_multi)
{
    operation->entry.buf = data;
    operation->receive.from = from;
    operation->receive.room = length;
    operation->receive.is_multi = is_multi;
    list_append(&operation->endpoint->waiting, operation);
    start_waiting(operation->endpoint);
}

void multi_receive_cancel_waiting(struct operation *operation)
{
    struct operation_list *waiting = &operation->endpoint->waiting, others = {NULL, NULL};
    while (waiting->first) {
        struct operation *one = list_pop(waiting);
        if (one != operation)
            list_append(&others, one);
    }
    *waiting = others;
    operation->entry.flags |= operation->receive.is_multi ? FI_MULTI_RECV : 0;
    operation_fail(operation, -ECANCELED);
    operation_end(operation, RECEIVING);
}
