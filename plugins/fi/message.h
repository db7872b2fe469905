/* Tagged and untagged messages. These are called inside the guard. Posting is inline, so that each variant of
 * fi_send and fi_recv is compiled for its own flags. */
#pragma once
#include "operation.h"

#define PEEKING_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

struct envelope {
    uint64_t kind; /* FI_TAGGED or FI_MSG */
    fi_addr_t address;
    uint64_t tag, ignore, data;
    void *context;
    /* Or an array of them. It is never followed, since MPI passes the one for the other. */
    const void *descriptor;
};

static inline unsigned memory_flags_of(const struct endpoint *endpoint, const struct envelope *envelope)
{
    return envelope->descriptor ? 0 : endpoint->flags_without_descriptor;
}

/* The caller sets the flags. */
static inline xfer_options *options_for(struct operation *operation, uint64_t kind, xfer_callback *on_end)
{
    xfer_options *options = &operation->domain->options;
    options->on_end = on_end;
    options->context = operation;
    options->channel = kind & FI_TAGGED ? CHANNEL_TAGGED : CHANNEL_UNTAGGED;
    return options;
}

void send_ended(void *operation, const xfer_result *result);
void receive_ended(void *operation, const xfer_result *result);
/* Fills in the completion. */
void receive_describe(struct operation *operation, const xfer_result *result);
/* If xfer refused or ended the receive only because `from` has closed, keeps it pending and returns true. */
RARE bool receive_outlives_peer(struct operation *operation, const xfer_peer *from, int status);
/* Handles a receive that has any of PEEKING_FLAGS. */
int receive_peek_or_claim(struct operation *operation, xfer_peer *from, uint64_t tag, uint64_t ignore,
                          struct iovec room, uint64_t flags);

/* Takes a multi-receive buffer, or an untagged receive that has to wait behind one. */
void multi_receive_add(struct operation *operation, xfer_peer *from, void *data, size_t length,
                       bool is_multi);
/* Cancels a receive that is not posted to xfer: one behind a multi-receive buffer, or for a closed peer. */
void multi_receive_cancel_waiting(struct operation *operation);

/* Posts the receive to xfer. */
static inline int receive_start(struct operation *operation, xfer_peer *from, uint64_t tag, uint64_t ignore,
                                struct iovec room, xfer_callback *on_end)
{
    xfer_options *options = options_for(operation, operation->entry.flags, on_end);
    /* A cancel must not lose a matched message. */
    options->flags = XFER_KEEP_MATCH | operation->memory_flags;
    int status = xfer_recv(operation->endpoint->agent->handle, from, tag, ~ignore, room.iov_base,
                           room.iov_len, options, &operation->request);
    return status && receive_outlives_peer(operation, from, status) ? 0 : status;
}

static inline int receive_check(const struct endpoint *endpoint, const struct envelope *envelope,
                                uint64_t flags)
{
    uint64_t foreign = envelope->kind == FI_TAGGED ? FI_MULTI_RECV : PEEKING_FLAGS;
    if (!endpoint->enabled || endpoint != endpoint->agent->receiver)
        return -FI_EOPBADSTATE;
    if (flags & (foreign | UNSUPPORTED_FLAGS) || (flags & PEEKING_FLAGS) == FI_DISCARD)
        return -FI_EBADFLAGS;
    return flags & FI_CLAIM && !envelope->context ? -FI_EINVAL : 0;
}

static inline int receive_post(struct endpoint *endpoint, void *data, size_t length,
                               const struct envelope *envelope, uint64_t flags)
{
    struct route *route = NULL;
    struct iovec room = {data, length};
    /* A claimed message is known by its context alone. */
    bool is_claimed = (flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM;
    int status = receive_check(endpoint, envelope, flags);
    if (!status && envelope->address != FI_ADDR_UNSPEC && endpoint->caps & FI_DIRECTED_RECV && !is_claimed)
        status = flags & FI_MULTI_RECV ? -FI_EOPNOTSUPP : route_find(endpoint, envelope->address, &route);
    if (status)
        return status;
    xfer_peer *from = route ? route->peer : NULL;
    struct operation *operation =
        operation_create(endpoint, RECEIVING, envelope->kind | FI_RECV, flags, envelope->context);
    if (!operation)
        return -FI_ENOMEM;
    operation->memory_flags = memory_flags_of(endpoint, envelope);
    if (flags & PEEKING_FLAGS)
        status = receive_peek_or_claim(operation, from, envelope->tag, envelope->ignore, room, flags);
    else if (envelope->kind == FI_MSG && (flags & FI_MULTI_RECV || endpoint->filling))
        multi_receive_add(operation, from, data, length, flags & FI_MULTI_RECV);
    else
        status = receive_start(operation, from, envelope->tag, envelope->ignore, room, receive_ended);
    if (status)
        return operation_reject(operation, status);
    progress_after_receive(endpoint, from, length);
    return 0;
}

static inline int send_post(struct endpoint *endpoint, void *data, size_t length,
                            const struct envelope *envelope, uint64_t flags)
{
    struct route *route;
    int status = flags & UNSUPPORTED_FLAGS ? -FI_EBADFLAGS : route_find(endpoint, envelope->address, &route);
    if (status)
        return status;
    /* Nobody waits for a send that has no completion, so it has to leave within this call. */
    bool unattended = !is_reported(&endpoint->transmit, flags);
    if (unattended && (status = route_check_connected(endpoint->domain, route)))
        return status;
    struct operation *operation =
        operation_create(endpoint, SENDING, envelope->kind | FI_SEND, flags, envelope->context);
    if (!operation)
        return -FI_ENOMEM;
    xfer_options *options = options_for(operation, envelope->kind, send_ended);
    options->flags = (flags & FI_MATCH_COMPLETE ? XFER_SYNC : 0) | (flags & FI_MORE ? XFER_MORE : 0) |
                     memory_flags_of(endpoint, envelope);
    options->immediate = flags & FI_REMOTE_CQ_DATA ? HAS_DATA | (uint32_t)envelope->data : 0;
    if (!(flags & FI_MATCH_COMPLETE) &&
        xfer_try_send(route->peer, envelope->tag, data, length, options) == 0) {
        route->is_local = true;
        operation_end(operation, SENDING);
        return 0;
    }
    if (flags & FI_INJECT && (status = operation_copy(operation, data, length)))
        return status;
    status = xfer_send(route->peer, envelope->tag, flags & FI_INJECT ? operation->copy : data, length,
                       options, &operation->request);
    if (status)
        return operation_reject(operation, status);
    if (unattended && !(flags & FI_MORE))
        progress_make(endpoint->domain);
    else
        progress_after_post(endpoint, route, length, flags);
    return 0;
}
