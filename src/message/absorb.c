/* Fetching the payloads that a closing peer still offers, so that they can be received after it has gone. */
#include "message/message.h"

static void stop_waiting(xfer_request *request)
{
    request->receive.message->waiter = NULL;
}

static const struct stage waiting = {stop_waiting, NULL};

void absorb_wait(xfer_request *request, xfer_message *message)
{
    /* It ends with the absorber, which may outlive the peer. */
    list_remove(&request->node);
    request->stage = &waiting;
    request->flags |= AWAITS_PAYLOAD;
    request->receive.message = message;
    message->waiter = request;
}

static void absorbed(void *context, const xfer_result *result)
{
    xfer_message *message = context;
    message->absorber->owns_data = false;
    message->absorber = NULL;
    message->arrival.payload = message->absorbed = result->data;
    message->lost = result->status;
    if (message->waiter)
        receive_message(message->waiter, message);
    else if (message->place == MESSAGE_ACTIVE)
        handlers_wake(message->peer);
    else if (message->place == MESSAGE_LOOSE || (message->lost && message->place != MESSAGE_CLAIMED))
        message_free(message);
}

void absorb(xfer_message *message)
{
    xfer_peer *peer = message->peer;
    struct arrival arrival = message->arrival;
    if (!arrival.offer || arrival.sync || arrival.length > ABSORB_LIMIT - peer->absorbed)
        return;
    message->absorber = receive_internally(peer->agent, NULL, 0, absorbed, message);
    if (!message->absorber)
        return;
    message->absorber->flags |= CALLS_BACK_AT_ONCE;
    peer->absorbed += arrival.length;
    message_forget_offer(message);
    receive_arrival(message->absorber, peer, &arrival);
}

static void absorb_from(struct list *messages, const xfer_peer *peer)
{
    LIST_EACH (message, messages, xfer_message, node)
        if (message->peer == peer)
            absorb(message);
}

void on_closing(xfer_peer *peer, const void *frame, size_t length)
{
    (void)frame;
    (void)length;
    if (peer->absorbing)
        return;
    peer->absorbing = true;
    absorb_from(&peer->agent->claimed, peer);
    absorb_from(&peer->messages, peer);
}
