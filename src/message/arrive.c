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
    const struct frame_rendezvous *rendezvous = frame->type == FRAME_RENDEZVOUS ? (const void *)frame : NULL;
    size_t head = rendezvous ? sizeof *rendezvous : sizeof *frame;
    size_t table = frame->parts == 1 ? 0 : frame->parts * sizeof(struct wire_number);
    if (frame->parts > XFER_MAX_PARTS || head + table > length)
        return false;
    *arrival = (struct arrival){.channel = frame->channel,
                                .part_count = frame->parts,
                                .tag = frame->tag,
                                .immediate = frame->immediate,
                                .length = length - head - table,
                                .payload = (const char *)frame + head + table};
    if (rendezvous) {
        if (arrival->length != rendezvous->grant_length || !rendezvous->id ||
            rendezvous->memory >= MEMORY_KINDS || rendezvous->length > INT64_MAX ||
            rendezvous->grant_length > (rendezvous->address ? LOAN_GRANT_MAX : 0))
            return false;
        arrival->sync = frame->flags & FLAG_SYNC;
        arrival->length = rendezvous->length;
        arrival->rendezvous = rendezvous->id;
        arrival->address = rendezvous->address;
        arrival->memory = (xfer_memory)rendezvous->memory;
    }
    if (frame->parts == 1)
        return true;
    arrival->part_lengths = (const void *)((const char *)frame + head);
    return parts_add_up(arrival);
}

/* This may run inside the post of a receive, after which the caller's first send must still leave at once. */
void message_credit_due(xfer_peer *peer)
{
    struct transport *transport = peer->transport;
    if (transport)
        transport->is_aside = true;
    peer_send_note(peer, (struct frame_head){.type = FRAME_CREDIT}, 0, peer->messages.credit_to_return);
    if (transport)
        transport->is_aside = false;
    peer->messages.credit_to_return = 0;
}

static uint64_t rendezvous_key(const xfer_peer *peer, uint64_t rendezvous)
{
    return map_mix((uintptr_t)peer, rendezvous);
}

static xfer_message *hold(xfer_peer *peer, const struct arrival *arrival, size_t cost)
{
    size_t count = arrival->part_count,
           table = arrival->part_lengths ? count * sizeof(struct wire_number) : 0;
    size_t payload = arrival->rendezvous ? 0 : arrival->length;
    xfer_message *message = malloc(sizeof *message + count * sizeof(xfer_part) + table + payload);
    if (!message)
        return NULL;
    message->peer = peer_get(peer);
    message->arrival = *arrival;
    message->place = MESSAGE_LOOSE;
    message->cost = cost;
    message->orphaned = 0;
    message->reading_ahead = message->waiter = NULL;
    message->payload_read_ahead = NULL;
    message->lost = 0;
    list_init(&message->node);
    for (size_t i = 0; i < count; i++)
        message->parts[i] = (xfer_part){NULL, table ? arrival->part_lengths[i].value : arrival->length};
    message->arrival.payload = memcpy(message->parts + count, arrival->payload, payload);
    if (table)
        message->arrival.part_lengths =
            memcpy((char *)(message->parts + count) + payload, arrival->part_lengths, table);
    peer->messages.credit_used += cost;
    if (arrival->rendezvous) {
        peer->messages.rendezvous_weight += rendezvous_weight(count);
        map_add(&peer->agent->messages.by_rendezvous, &message->by_rendezvous,
                rendezvous_key(peer, arrival->rendezvous));
    }
    return message;
}

void message_move(xfer_message *message, enum message_place place)
{
    xfer_peer *peer = message->peer;
    if (message->place == MESSAGE_UNEXPECTED)
        match_remove_message(message);
    else if (message->place == MESSAGE_CLAIMED)
        handle_close(message->slot);
    list_remove(&message->node);
    message->place = place;
    if (place == MESSAGE_UNEXPECTED) {
        list_append(&peer->messages.unexpected, &message->node);
        match_add_message(message);
        peer->agent->loop.changed = true;
        if (peer->messages.reading_ahead)
            read_ahead(message);
    } else if (place == MESSAGE_CLAIMED) {
        list_append(&peer->agent->messages.claimed, &message->node);
    } else if (place == MESSAGE_FOR_HANDLER) {
        list_append(&peer->messages.for_handlers, &message->node);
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
    size_t cost = arrival.rendezvous ? 0 : length + MESSAGE_OVERHEAD;
    bool handled = agent->messages.handlers.count && handler_exists(agent, arrival.channel);
    if (arrival.rendezvous) {
        size_t grant_length = ((const struct frame_rendezvous *)frame)->grant_length;
        if (grant_length && !loan_accept(peer, arrival.rendezvous, arrival.payload, grant_length)) {
            peer_break_protocol(peer, "the grant of a message is malformed");
            return;
        }
        peer->info.messages_received++;
        peer->info.bytes_received += arrival.length;
    } else {
        tally_add(&peer->counters.received_eagerly, arrival.length);
    }
    xfer_request *request = handled ? NULL : match_take_receive(peer, arrival.channel, arrival.tag);
    if (request) {
        receive_arrival(request, peer, &arrival);
        return_credit(peer, cost);
        return;
    }
    /* Notices are counted only once their transfer has ended, so they may exceed the sender's limit. */
    if (peer->messages.credit_used + cost > agent->settings.unexpected_limit ||
        peer->messages.rendezvous_weight > 4 * PENDING_SENDS_PER_PEER) {
        peer_break_protocol(peer, "it sent more than its credit allows");
        return;
    }
    xfer_message *message = hold(peer, &arrival, cost);
    if (message)
        message_move(message, handled ? MESSAGE_FOR_HANDLER : MESSAGE_UNEXPECTED);
    else
        peer_break(peer, -ENOMEM, "out of memory for its messages");
}

void message_forget_rendezvous(xfer_message *message)
{
    if (!message->arrival.rendezvous)
        return;
    map_remove(&message->peer->agent->messages.by_rendezvous, &message->by_rendezvous);
    message->peer->messages.rendezvous_weight -= rendezvous_weight(message->arrival.part_count);
    message->arrival.rendezvous = 0;
}

static void count_orphaned(xfer_message *message, uint64_t bytes)
{
    xfer_agent *agent = message->peer->agent;
    bool was_full = agent->messages.orphaned >= ORPHANED_LIMIT;
    agent->messages.orphaned += bytes - message->orphaned;
    message->orphaned = bytes;
    if (was_full != (agent->messages.orphaned >= ORPHANED_LIMIT))
        control_set_full(agent->control, !was_full);
}

void messages_orphan(xfer_peer *peer)
{
    size_t of_peer = sizeof *peer; /* which they keep alive */
    LIST_EACH (message, &peer->messages.unexpected, xfer_message, node) {
        count_orphaned(message, message->arrival.length + MESSAGE_OVERHEAD + of_peer);
        of_peer = 0;
    }
}

void message_free(xfer_message *message)
{
    xfer_peer *peer = message->peer;
    if (message->orphaned)
        count_orphaned(message, 0);
    message_move(message, MESSAGE_LOOSE);
    message_forget_rendezvous(message);
    peer->messages.credit_used -= message->cost;
    return_credit(peer, message->cost);
    free(message->payload_read_ahead);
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
                            .method = method_names[METHOD_EAGER]};
}

void on_rendezvous_cancel(xfer_peer *peer, const struct frame_note *note)
{
    transfers_read_revocation(peer, &note->head);
    loan_drop(peer, note->id);
    MAP_EACH (node, &peer->agent->messages.by_rendezvous, rendezvous_key(peer, note->id)) {
        xfer_message *message = CONTAINER(node, xfer_message, by_rendezvous);
        if (message->peer != peer || message->arrival.rendezvous != note->id)
            continue;
        /* A claimed message stays. Its receive fails when the sender refuses the read request. */
        if (message->place == MESSAGE_UNEXPECTED || message->place == MESSAGE_FOR_HANDLER)
            message_free(message);
        else
            message->arrival.address = 0;
        return;
    }
}

static void drop_from(struct list *list, bool all)
{
    LIST_EACH (message, list, xfer_message, node) {
        if (message->reading_ahead && all)
            message_move(message, MESSAGE_LOOSE); /* freed when that read ends */
        else if (all || message->arrival.rendezvous)
            message_free(message);
    }
}

void messages_drop(xfer_peer *peer, bool all)
{
    drop_from(&peer->messages.unexpected, all);
    drop_from(&peer->messages.for_handlers, all);
}
