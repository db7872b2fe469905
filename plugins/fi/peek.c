/* Looking at a message before receiving it. */
#include "message.h"

/* With FI_CLAIM the context is a struct fi_context, in which the provider may keep the claimed message. */
static xfer_message **claim_of(const struct operation *operation)
{
    return (xfer_message **)((struct fi_context *)operation->entry.op_context)->internal;
}

static int take_claimed(struct operation *operation, xfer_message *message, struct iovec room, uint64_t flags)
{
    xfer_options *options = &operation->domain->options;
    operation->discards = flags & FI_DISCARD;
    options->message = message;
    int status =
        receive_start(operation, NULL, 0, 0, operation->discards ? (struct iovec){0} : room, receive_ended);
    options->message = NULL;
    return status;
}

int receive_peek_or_claim(struct operation *operation, xfer_peer *from, uint64_t tag, uint64_t ignore,
                          struct iovec room, uint64_t flags)
{
    if (!(flags & FI_PEEK))
        return take_claimed(operation, *claim_of(operation), room, flags);
    xfer_result result = {.size = sizeof result};
    xfer_options options = {.size = sizeof options,
                            .flags = flags & (FI_CLAIM | FI_DISCARD) ? XFER_CLAIM : 0,
                            .channel = CHANNEL_TAGGED};
    int status = xfer_probe(operation->endpoint->agent->handle, from, tag, ~ignore, &options, 0, &result);
    if (!status && flags & FI_DISCARD)
        return take_claimed(operation, result.message, room, flags);
    if (status)
        operation_fail(operation,
                       peer_has_closed(operation->endpoint->agent, from, status) ? -ENOMSG : status);
    else
        receive_describe(operation, &result);
    if (!status && flags & FI_CLAIM)
        *claim_of(operation) = result.message;
    operation_end(operation, RECEIVING);
    return 0;
}
