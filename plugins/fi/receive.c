/* Receiving, peeking and claiming. xfer does the matching. */
#include "message.h"

static void describe_message(struct fi_cq_tagged_entry *entry, const xfer_result *result)
{
    entry->flags |= result->immediate & HAS_DATA ? FI_REMOTE_CQ_DATA : 0;
    entry->len = result->length;
    entry->data = (uint32_t)result->immediate;
    entry->tag = result->tag;
}

void receive_describe(struct operation *operation, const xfer_result *result)
{
    describe_message(&operation->entry, result);
    if (result->status == -EMSGSIZE && operation->discards) {
        operation->entry.len = result->sent_length;
    } else if (result->status) {
        operation_fail(operation, result->status);
        operation->overflow = result->status == -EMSGSIZE ? result->sent_length - result->length : 0;
    }
}

/* It is no error to await a peer that has finished: the receive stays, outside xfer, until it is cancelled.
 */
static bool is_stranded(struct operation *operation, const xfer_peer *from, int status)
{
    if (!from || !contacts_has_left(operation->domain, from, status))
        return false;
    operation->receive.is_multi = false;
    if (operation->cancelled)
        operation_cancel(operation);
    return true;
}

void receive_ended(void *context, const xfer_result *result)
{
    struct operation *operation = context;
    struct domain *domain = operation_resume(operation);
    if (!result->status || result->sent_length || !is_stranded(operation, result->peer, result->status)) {
        receive_describe(operation, result);
        operation_end(operation);
    }
    callback_leave(domain);
}

int receive_start(struct operation *operation, xfer_peer *from, uint64_t tag, uint64_t ignore, void *data,
                  size_t length, xfer_message *claimed, xfer_callback *on_end)
{
    xfer_options options = blank_options;
    /* A cancel must not lose a message. So nothing interrupts the copy, and the sender may as well help. */
    options.flags = XFER_KEEP_MATCH | XFER_UNCANCELLABLE;
    options.on_end = on_end;
    options.context = operation;
    options.channel = channel_of(operation->entry.flags);
    options.message = claimed;
    int status =
        xfer_recv(operation->domain->agent, from, tag, ~ignore, data, length, &options, &operation->request);
    return status && is_stranded(operation, from, status) ? 0 : status;
}

/* A context that claims is a struct fi_context, which is the provider's to use. */
static xfer_message **claim_of(const struct operation *operation)
{
    return (xfer_message **)((struct fi_context *)operation->entry.op_context)->internal;
}

static int take_claimed(struct operation *operation, xfer_message *message, void *data, size_t length,
                        uint64_t flags)
{
    operation->discards = flags & FI_DISCARD;
    return receive_start(operation, NULL, 0, 0, data, operation->discards ? 0 : length, message,
                         receive_ended);
}

static int peek(struct operation *operation, xfer_peer *from, const struct envelope *envelope, uint64_t flags)
{
    xfer_result result = {.size = sizeof result};
    xfer_options options = blank_options;
    options.flags = flags & (FI_CLAIM | FI_DISCARD) ? XFER_CLAIM : 0;
    options.channel = CHANNEL_TAGGED;
    int status =
        xfer_probe(operation->domain->agent, from, envelope->tag, ~envelope->ignore, &options, 0, &result);
    if (!status && flags & FI_DISCARD)
        return take_claimed(operation, result.message, NULL, 0, flags);
    if (status)
        operation_fail(operation, contacts_has_left(operation->domain, from, status) ? -ENOMSG : status);
    else
        describe_message(&operation->entry, &result);
    if (!status && flags & FI_CLAIM)
        *claim_of(operation) = result.message;
    operation_end(operation);
    return 0;
}

static int check_receive(const struct endpoint *endpoint, const struct envelope *envelope, uint64_t flags)
{
    uint64_t foreign = envelope->kind == FI_TAGGED ? FI_MULTI_RECV : FI_PEEK | FI_CLAIM | FI_DISCARD;
    if (!endpoint->enabled || endpoint != endpoint->domain->receiver)
        return -FI_EOPBADSTATE;
    if (flags & (foreign | UNSUPPORTED_FLAGS) || (flags & (FI_PEEK | FI_CLAIM | FI_DISCARD)) == FI_DISCARD)
        return -FI_EBADFLAGS;
    return flags & FI_CLAIM && !envelope->context ? -FI_EINVAL : 0;
}

int receive_post(struct endpoint *endpoint, void *data, size_t length, const struct envelope *envelope,
                 uint64_t flags)
{
    struct route *route = NULL;
    /* A claimed message is known by its context alone. */
    bool is_claimed = (flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM;
    int status = check_receive(endpoint, envelope, flags);
    if (!status && envelope->address != FI_ADDR_UNSPEC && endpoint->caps & FI_DIRECTED_RECV && !is_claimed)
        status = flags & FI_MULTI_RECV ? -FI_EOPNOTSUPP : route_find(endpoint, envelope->address, &route);
    if (status)
        return status;
    xfer_peer *from = route ? route->peer : NULL;
    struct operation *operation =
        operation_create(endpoint, RECEIVING, envelope->kind | FI_RECV, flags, envelope->context);
    if (!operation)
        return -FI_ENOMEM;
    if (flags & FI_PEEK)
        status = peek(operation, from, envelope, flags);
    else if (is_claimed)
        status = take_claimed(operation, *claim_of(operation), data, length, flags);
    else if (envelope->kind == FI_MSG && (flags & FI_MULTI_RECV || endpoint->filling))
        multi_receive_add(operation, from, data, length, flags & FI_MULTI_RECV);
    else
        status = receive_start(operation, from, envelope->tag, envelope->ignore, data, length, NULL,
                               receive_ended);
    return status ? operation_reject(operation, status) : 0;
}
