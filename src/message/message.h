/* Tagged messages: sending, matching, receiving, and handlers. */
#pragma once
#include "memory/region/buffers.h"
#include "message/compact.h"
#include "transfer/loan.h"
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
    uint64_t rendezvous, address; /* the id and the buffer of its send; 0 for an eager message */
    xfer_memory memory;
};

enum message_place { MESSAGE_LOOSE, MESSAGE_UNEXPECTED, MESSAGE_CLAIMED, MESSAGE_FOR_HANDLER };

/* A message that came before its receive. */
struct xfer_message {
    xfer_peer *peer;
    struct arrival arrival;
    enum message_place place;
    struct handle_slot *slot; /* while it is claimed */
    struct list node;         /* in the list of that place */
    struct map_node by_source, by_tag, by_channel, by_rendezvous;
    struct indexed *indexed;     /* its place in each mask_index */
    size_t cost;                 /* of credit */
    uint64_t orphaned;           /* its share of the agent's count */
    xfer_request *reading_ahead; /* the internal receive that reads its payload, as its peer closes */
    xfer_request *waiter;        /* a receive that matched it during that read */
    void *payload_read_ahead;
    int lost;               /* why the payload could not be read ahead */
    xfer_callback *handler; /* that it is on its way to */
    void *handler_context;
    void *placed; /* the buffer that the user's allocator gave for it */
    xfer_part parts[];
};

void messages_open(xfer_agent *agent);
void messages_close(xfer_agent *agent);
void messages_init_peer(xfer_peer *peer);
/* `credit` is the peer's XFER_UNEXPECTED. */
void messages_connect_peer(xfer_peer *peer, uint64_t credit);
void messages_free_peer(xfer_peer *peer);
bool messages_are_waiting(const xfer_peer *peer);
/* For xfer_peer_info.waiting. */
const char *messages_explain_waiting(const xfer_peer *peer);
/* For xfer_peer_close_after, whose arguments these are. */
int messages_set_close_count(xfer_peer *peer, uint64_t receives, bool from_start);
bool messages_reached_close_count(const xfer_peer *peer);

frame_handler on_message, on_any_message;
note_handler on_rendezvous_cancel, on_rendezvous_done, on_rendezvous_read, on_rendezvous_confirm, on_credit,
    on_closing;

/* Sending. */
extern const struct notice_sender notice_sender;
/* For a send whose pieces have their devices, in place of request_accept. It may reject the request. */
int gpu_send_accept(xfer_request *request, const xfer_options *options, xfer_request **handle);
void gpu_send_hold_notice(xfer_request *request);
/* Starts a send that either of those has held. */
void send_release(xfer_request *request);
/* For a send whose rendezvous is about to go out. */
void rendezvous_await_read(xfer_request *request);

/* What a send counts towards the limits on pending sends, in step with the memory that its receiver needs. */
static inline size_t rendezvous_weight(size_t parts)
{
    return 1 + parts / 8;
}

int sends_check_room(const xfer_peer *peer, uint32_t channel);
/* Counts a send that cannot leave at once, until send_finish. */
int count_pending_send(xfer_request *request);
void send_finish(xfer_request *request);

/* Matching. A receive has its envelope in `result`. */
static inline uint64_t match_key(const xfer_peer *source, uint32_t channel, uint64_t tag)
{
    return map_mix(tag, (uintptr_t)source + ((uint64_t)channel << 32));
}

void match_hash_receive(xfer_request *request);

/* A peer's messages mostly come in the order of their receives. So a receive from one peer goes on a plain
 * list, and is hashed only when a message passes it by. */
static inline void match_add_receive(xfer_request *request)
{
    xfer_peer *from = request->result.peer;
    request->receive.order = ++request->agent->messages.receives_posted;
    request->receive.hashed = false;
    if (usually(from))
        list_append(&from->messages.fresh_receives, &request->receive.node.same);
    else
        match_hash_receive(request);
}

static inline bool receive_accepts(const xfer_request *request, uint32_t channel, uint64_t tag)
{
    return request->result.channel == channel && !((request->result.tag ^ tag) & request->receive.mask);
}

/* The peer's oldest receive, if it accepts the message and no hashed receive could be older. Otherwise NULL.
 */
static inline xfer_request *match_obvious_receive(const xfer_peer *peer, uint32_t channel, uint64_t tag)
{
    const xfer_agent *agent = peer->agent;
    xfer_request *oldest = LIST_FIRST(&peer->messages.fresh_receives, xfer_request, receive.node.same);
    return usually(!list_empty(&peer->messages.fresh_receives) &&
                   !agent->messages.hashed_receives[channel % CHANNEL_GROUPS]) &&
                   usually(receive_accepts(oldest, channel, tag))
               ? oldest
               : NULL;
}

void match_remove_receive(xfer_request *request);
xfer_request *match_take_receive(xfer_peer *peer, uint32_t channel, uint64_t tag);
void match_add_message(xfer_message *message);
void match_remove_message(xfer_message *message);
xfer_message *match_find_message(xfer_agent *agent, const xfer_peer *from, uint32_t channel, uint64_t tag,
                                 uint64_t mask);

/* Messages that are held. */
void message_credit_due(xfer_peer *peer);

static inline void return_credit(xfer_peer *peer, size_t cost)
{
    peer->messages.credit_to_return += cost;
    if (!usually(peer->messages.credit_to_return < peer->agent->settings.unexpected_limit / 4))
        message_credit_due(peer);
}

/* A move to MESSAGE_UNEXPECTED may start to read the payload ahead, and free the message if that fails. */
void message_move(xfer_message *message, enum message_place place);
/* Gives it to a receive or the unexpected queue. */
void message_route(xfer_message *message);
void message_describe(const xfer_message *message, xfer_result *result);
/* A receive has taken over the reading of its payload. */
void message_forget_rendezvous(xfer_message *message);
void message_free(xfer_message *message);
/* Frees the peer's messages that can no longer be received, or with `all` every one that is unclaimed. */
void messages_drop(xfer_peer *peer, bool all);
/* Counts an ended peer's unexpected messages towards ORPHANED_LIMIT. Its credit no longer bounds them, since
 * the peer could connect again and again. */
void messages_orphan(xfer_peer *peer);

/* Receiving. */
extern const struct stage posted_stage;
void receive_count(xfer_peer *peer); /* for xfer_peer_close_after */
void receive_arrival(xfer_request *request, xfer_peer *peer, const struct arrival *arrival);
/* Frees the message, now or once its payload has been read ahead. */
void receive_message(xfer_request *request, xfer_message *message);
/* A receive of the library's own, into `buffer` or with NULL into allocated memory. It is not started.
 * With a buffer, this may drop the lock. */
xfer_request *receive_internally(xfer_agent *agent, void *buffer, uint64_t length, xfer_callback *ended,
                                 void *context);
void receives_cancel_unmatched(xfer_peer *peer);
/* Starts to read its payload, if that is within READ_AHEAD_LIMIT. May free the message. */
void read_ahead(xfer_message *message);
void read_ahead_await(xfer_request *request, xfer_message *message);

/* Handlers. */
bool handler_exists(const xfer_agent *agent, uint32_t channel);
void handlers_wake(xfer_peer *peer);
void handlers_free(xfer_agent *agent);
