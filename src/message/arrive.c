/* Messages as they arrive, and holding those that have no receive yet. */
#include "message/message.h"
#include <stdlib.h>
#include <string.h>

static bool parts_add_up(const struct arrival *arrival)
{
    uint64_t left = arrival->length;
    for (size_t i = 0; i < arrival->part_count; i++) {
        if (arrival->part_lengths[i].value > left)
            return false;
        left -= arrival->part_lengths[i].value;
    }
    return !left;
}

static bool parse(const struct frame_message *frame, size_t length, struct arrival *arrival)
{
    const struct frame_rendezvous *offer = frame->type == FRAME_RENDEZVOUS ? (const void *)frame : NULL;
    size_t head = offer ? sizeof *offer : sizeof *frame;
    size_t table = frame->parts == 1 ? 0 : frame->parts * sizeof(struct wire_number);
    if (frame->parts > XFER_MAX_PARTS || head + table > length)
        return false;
    *arrival = (struct arrival){.channel = frame->channel,
                                .part_count = frame->parts,
                                .tag = frame->tag,
                                .immediate = frame->immediate,
                                .length = length - head - table,
                                .payload = (const char *)frame + head + table};
    if (offer) {
        if (arrival->length || !offer->id || offer->memory >= MEMORY_KINDS || offer->length > INT64_MAX)
            return false;
        arrival->sync = frame->flags & FLAG_SYNC;
        arrival->length = offer->length;
        arrival->offer = offer->id;
        arrival->address = offer->address;
        arrival->memory = (xfer_memory)offer->memory;
    }
    if (frame->parts == 1)
        return true;
    arrival->part_lengths = (const void *)((const char *)frame + head);
    return parts_add_up(arrival);
}

void message_credit_due(xfer_peer *peer)
{
    outbox_note(peer, (struct frame_head){.type = FRAME_CREDIT}, 0, peer->credit_to_return);
    peer->credit_to_return = 0;
}

static uint64_t offer_key(const xfer_peer *peer, uint64_t offer)
{
    return map_mix((uintptr_t)peer, offer);
}

static xfer_message *hold(xfer_peer *peer, const struct arrival *arrival, size_t cost)
{
    size_t count = arrival->part_count,
           table = arrival->part_lengths ? count * sizeof(struct wire_number) : 0;
    size_t payload = arrival->offer ? 0 : arrival->length;
    xfer_message *message = malloc(sizeof *message + count * sizeof(xfer_part) + table + payload);
    if (!message)
        return NULL;
    message->peer = peer_get(peer);
    message->arrival = *arrival;
    message->place = MESSAGE_LOOSE;
    message->cost = cost;
    message->left_behind = 0;
    message->absorber = message->waiter = NULL;
    message->absorbed = NULL;
    message->lost = 0;
    list_init(&message->node);
    for (size_t i = 0; i < count; i++)
        message->parts[i] = (xfer_part){NULL, table ? arrival->part_lengths[i].value : arrival->length};
    message->arrival.payload = memcpy(message->parts + count, arrival->payload, payload);
    if (table)
        message->arrival.part_lengths =
            memcpy((char *)(message->parts + count) + payload, arrival->part_lengths, table);
    peer->credit_used += cost;
    if (arrival->offer) {
        peer->offer_weight += offer_weight(count);
        map_add(&peer->agent->offers, &message->by_offer, offer_key(peer, arrival->offer));
    }
    return message;
}

void message_move(xfer_message *message, enum message_place place)
{
    xfer_peer *peer = message->peer;
    if (message->place == MESSAGE_UNEXPECTED)
        match_remove_message(message);
    list_remove(&message->node);
    message->place = place;
    if (place == MESSAGE_UNEXPECTED) {
        list_append(&peer->messages, &message->node);
        match_add_message(message);
        peer->agent->loop.changed = true;
        if (peer->absorbing)
            absorb(message);
    } else if (place == MESSAGE_CLAIMED) {
        list_append(&peer->agent->claimed, &message->node);
    } else if (place == MESSAGE_ACTIVE) {
        list_append(&peer->active, &message->node);
        handlers_wake(peer);
    }
}

void message_route(xfer_message *message)
{
    xfer_request *request = match_take_receive(message->peer, message->arrival.channel, message->arrival.tag);
    if (request)
        receive_message(request, message);
    else
        message_move(message, MESSAGE_UNEXPECTED);
}

ON_HOT_PATH void on_any_message(xfer_peer *peer, const void *frame, size_t length)
{
    xfer_agent *agent = peer->agent;
    struct arrival arrival;
    if (!parse(frame, length, &arrival)) {
        peer_break_protocol(peer, "a message is malformed");
        return;
    }
    size_t cost = arrival.offer ? 0 : length + MESSAGE_OVERHEAD;
    bool handled = agent->handlers.count && handler_exists(agent, arrival.channel);
    peer->info.messages_received++;
    peer->info.bytes_received += arrival.length;
    xfer_request *request = handled ? NULL : match_take_receive(peer, arrival.channel, arrival.tag);
    if (request) {
        receive_arrival(request, peer, &arrival);
        return_credit(peer, cost);
        return;
    }
    /* Notices are counted only once their transfer has ended, so they may exceed the sender's limit. */
    if (peer->credit_used + cost > agent->settings.unexpected_limit ||
        peer->offer_weight > 4 * PENDING_SENDS_PER_PEER) {
        peer_break_protocol(peer, "it sent more than its credit allows");
        return;
    }
    xfer_message *message = hold(peer, &arrival, cost);
    if (message)
        message_move(message, handled ? MESSAGE_ACTIVE : MESSAGE_UNEXPECTED);
    else
        peer_break(peer, -ENOMEM, "out of memory for its messages");
}

void message_forget_offer(xfer_message *message)
{
    if (!message->arrival.offer)
        return;
    map_remove(&message->peer->agent->offers, &message->by_offer);
    message->peer->offer_weight -= offer_weight(message->arrival.part_count);
    message->arrival.offer = 0;
}

static void count_left_behind(xfer_message *message, uint64_t bytes)
{
    xfer_agent *agent = message->peer->agent;
    bool was_full = agent->left_behind >= LEFT_BEHIND_LIMIT;
    agent->left_behind += bytes - message->left_behind;
    message->left_behind = bytes;
    if (was_full != (agent->left_behind >= LEFT_BEHIND_LIMIT))
        control_set_full(agent->control, !was_full);
}

void messages_leave_behind(xfer_peer *peer)
{
    size_t of_peer = sizeof *peer; /* which they keep alive */
    LIST_EACH (message, &peer->messages, xfer_message, node) {
        count_left_behind(message, message->arrival.length + MESSAGE_OVERHEAD + of_peer);
        of_peer = 0;
    }
}

void message_free(xfer_message *message)
{
    xfer_peer *peer = message->peer;
    if (message->left_behind)
        count_left_behind(message, 0);
    message_move(message, MESSAGE_LOOSE);
    message_forget_offer(message);
    peer->credit_used -= message->cost;
    return_credit(peer, message->cost);
    free(message->absorbed);
    free(message);
    peer_put(peer);
}

void message_describe(const xfer_message *message, xfer_result *result)
{
    const struct arrival *arrival = &message->arrival;
    *result = (xfer_result){.size = sizeof *result,
                            .channel = arrival->channel,
                            .peer = message->peer,
                            .tag = arrival->tag,
                            .immediate = arrival->immediate,
                            .length = arrival->length,
                            .sent_length = arrival->length,
                            .part_count = arrival->part_count,
                            .method = "eager"};
}

void on_withdraw(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_note *note = frame;
    (void)length;
    if (peer->shm && note->head.flags & FLAG_REVOKES)
        peer->shm->transport.revocations_read++;
    MAP_EACH (node, &peer->agent->offers, offer_key(peer, note->id)) {
        xfer_message *message = CONTAINER(node, xfer_message, by_offer);
        if (message->peer != peer || message->arrival.offer != note->id)
            continue;
        /* One that someone has taken up learns of it when its payload is asked for. */
        if (message->place == MESSAGE_UNEXPECTED || message->place == MESSAGE_ACTIVE)
            message_free(message);
        else
            message->arrival.address = 0;
        return;
    }
}

static void drop_from(struct list *list, bool all)
{
    LIST_EACH (message, list, xfer_message, node) {
        if (message->absorber && all)
            message_move(message, MESSAGE_LOOSE); /* its absorber frees it */
        else if (all || message->arrival.offer)
            message_free(message);
    }
}

void messages_drop(xfer_peer *peer, bool all)
{
    drop_from(&peer->messages, all);
    drop_from(&peer->active, all);
}
