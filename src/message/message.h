/* Tagged messages: sending, matching, receiving, and handlers. */
#pragma once
#include "transfer/transfer.h"

/* What holding an eager message costs beyond its frame. */
#define MESSAGE_OVERHEAD 320

/* A message as its frame describes it. */
struct arrival {
    uint32_t channel;
    uint16_t part_count;
    bool sync;
    uint64_t tag, immediate, length;
    const struct wire_number *part_lengths; /* NULL if there is one part */
    const void *payload;
    uint64_t offer, address; /* 0 for an eager message */
    xfer_memory memory;
};

enum message_place { MESSAGE_LOOSE, MESSAGE_UNEXPECTED, MESSAGE_CLAIMED, MESSAGE_ACTIVE };

/* A message that came before its receive. */
struct xfer_message {
    xfer_peer *peer;
    struct arrival arrival;
    enum message_place place;
    struct list node; /* in the list of that place */
    struct map_node by_source, by_tag, by_channel, by_offer;
    size_t cost;            /* of credit */
    uint64_t left_behind;   /* its share of the agent's */
    xfer_request *absorber; /* fetches the payload of a peer that is closing */
    xfer_request *waiter;   /* matched it meanwhile */
    void *absorbed;
    int lost;               /* why it could not be absorbed */
    xfer_callback *handler; /* that it is on its way to */
    void *handler_context, *placed;
    xfer_part parts[];
};

/* Sending. The request has its pieces, its envelope in `result`, and `send` filled in. */
void send_start(xfer_request *request);
extern const struct stage sending;
void on_credit(xfer_peer *peer, const void *frame, size_t length);

/* Matching. A receive has its envelope in `result`. */
void match_hash_receive(xfer_request *request);

/* A peer's messages mostly come in the order of their receives, so these are hashed only when one does not.
 */
static inline void match_add_receive(xfer_request *request)
{
    xfer_peer *from = request->result.peer;
    request->receive.order = ++request->agent->posts;
    request->receive.hashed = false;
    if (usually(from))
        list_append(&from->fresh_receives, &request->receive.node.same);
    else
        match_hash_receive(request);
}

static inline bool receive_accepts(const xfer_request *request, uint32_t channel, uint64_t tag)
{
    return request->result.channel == channel && !((request->result.tag ^ tag) & request->receive.mask);
}

/* The receive that match_take_receive would give, if that is plain to see. Otherwise NULL. */
static inline xfer_request *match_obvious_receive(const xfer_peer *peer, uint32_t channel, uint64_t tag)
{
    const xfer_agent *agent = peer->agent;
    xfer_request *oldest = LIST_FIRST(&peer->fresh_receives, xfer_request, receive.node.same);
    return usually(!list_empty(&peer->fresh_receives) && !agent->hashed_receives[channel % CHANNEL_GROUPS]) &&
                   usually(receive_accepts(oldest, channel, tag))
               ? oldest
               : NULL;
}

void match_remove_receive(xfer_request *request);
xfer_request *match_take_receive(xfer_peer *peer, uint32_t channel, uint64_t tag);
void match_add_message(xfer_message *message);
void match_remove_message(xfer_message *message);
xfer_message *match_find_message(const xfer_agent *agent, const xfer_peer *from, uint32_t channel,
                                 uint64_t tag, uint64_t mask);

/* Messages that are held. */
void on_any_message(xfer_peer *peer, const void *frame, size_t length);
void message_credit_due(xfer_peer *peer);

static inline void return_credit(xfer_peer *peer, size_t cost)
{
    peer->credit_to_return += cost;
    if (!usually(peer->credit_to_return < peer->agent->settings.unexpected_limit / 4))
        message_credit_due(peer);
}

void on_withdraw(xfer_peer *peer, const void *frame, size_t length);
/* To MESSAGE_UNEXPECTED it may absorb the message, and so free it. */
void message_move(xfer_message *message, enum message_place place);
/* Gives it to a receive or the unexpected queue. */
void message_route(xfer_message *message);
void message_describe(const xfer_message *message, xfer_result *result);
/* The offer is no longer the message's to read. */
void message_forget_offer(xfer_message *message);
void message_free(xfer_message *message);
/* Those that can no longer be received, or with `all` every one that is unclaimed. */
void messages_drop(xfer_peer *peer, bool all);
/* The peer has ended, so its own limit no longer bounds what it can make us hold. */
void messages_leave_behind(xfer_peer *peer);

/* Receiving. */
void on_message(xfer_peer *peer, const void *frame, size_t length);
void receive_arrival(xfer_request *request, xfer_peer *peer, const struct arrival *arrival);
/* Frees the message, now or when it has been absorbed. */
void receive_message(xfer_request *request, xfer_message *message);
/* A receive of the library's own, into `buffer` or with NULL into allocated memory. It is not started. */
xfer_request *receive_internally(xfer_agent *agent, void *buffer, uint64_t length, xfer_callback *ended,
                                 void *context);
void receives_cancel_unmatched(xfer_peer *peer);
void on_closing(xfer_peer *peer, const void *frame, size_t length);
/* Starts to fetch its payload, if it is within the limit. May free the message. */
void absorb(xfer_message *message);
void absorb_wait(xfer_request *request, xfer_message *message);

/* Handlers. */
bool handler_exists(const xfer_agent *agent, uint32_t channel);
void handlers_wake(xfer_peer *peer);
void handlers_free(xfer_agent *agent);
