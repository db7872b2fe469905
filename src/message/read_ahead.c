/* Reading ahead: when a peer closes, the payloads of its rendezvous are read before they have a receive, so
 * that they can still be received after it has gone. */
#include "message/message.h"

static void stop_waiting(xfer_request *request)
{
    request->receive.message->waiter = NULL;
}

static const struct stage waiting = {stop_waiting, NULL};

void read_ahead_await(xfer_request *request, xfer_message *message)
{
    /* It leaves the peer's requests, since it ends with the read and not with the peer. */
    list_remove(&request->node);
    request->stage = &waiting;
    request->flags |= AWAITS_PAYLOAD;
    request->receive.message = message;
    message->waiter = request;
}

static void payload_arrived(void *context, const xfer_result *result)
{
    xfer_message *message = context;
    message->reading_ahead->owns_data = false;
    message->reading_ahead = NULL;
    message->arrival.payload = message->payload_read_ahead = result->data;
    message->lost = result->status;
    if (message->waiter)
        receive_message(message->waiter, message);
    else if (message->place == MESSAGE_FOR_HANDLER)
        handlers_wake(message->peer);
    else if (message->place == MESSAGE_LOOSE || (message->lost && message->place != MESSAGE_CLAIMED))
        message_free(message);
}

void read_ahead(xfer_message *message)
{
    xfer_peer *peer = message->peer;
    struct arrival arrival = message->arrival;
    bool would_stage = arrival.memory != XFER_MEMORY_HOST && forbids_staging(peer->agent);
    if (!arrival.rendezvous || arrival.sync || would_stage ||
        arrival.length > READ_AHEAD_LIMIT - peer->messages.read_ahead_bytes)
        return;
    message->reading_ahead = receive_internally(peer->agent, NULL, 0, payload_arrived, message);
    if (!message->reading_ahead)
        return;
    message->reading_ahead->flags |= CALLS_BACK_AT_ONCE;
    peer->messages.read_ahead_bytes += arrival.length;
    message_forget_rendezvous(message);
    receive_arrival(message->reading_ahead, peer, &arrival);
}

static void read_ahead_in(struct list *messages, const xfer_peer *peer)
{
    LIST_EACH (message, messages, xfer_message, node)
        if (message->peer == peer)
            read_ahead(message);
}

void on_closing(xfer_peer *peer, const struct frame_note *note)
{
    (void)note;
    if (peer->messages.reading_ahead)
        return;
    peer->messages.reading_ahead = true;
    read_ahead_in(&peer->agent->messages.claimed, peer);
    read_ahead_in(&peer->messages.unexpected, peer);
}
