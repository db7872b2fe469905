/* Posting receives, probing, and filling a receive from its message. */
#include "base/sized.h"
#include "message/message.h"
#include <stdlib.h>
#include <sys/param.h>

#define RECEIVE_FLAGS                                                                                        \
    (XFER_EXACT_LENGTH | XFER_ANY_LENGTH | XFER_UNCANCELLABLE | XFER_KEEP_MATCH | XFER_HOST_MEMORY)
/* For a shorter message, reading the clock twice would show in its latency. */
#define TIMED_FROM (64 * KIB)

void receive_count(xfer_peer *peer)
{
    if (++peer->messages.receives_ended == peer->messages.close_after)
        peer_schedule_review(peer);
}

/* The sender hears of a refusal to stage, since no receive could have taken that message. */
static void tell_sender(const xfer_request *request, enum frame_type type, uint64_t value)
{
    int refusal = request->result.status == -ENOTSUP ? -ENOTSUP : 0;
    peer_send_note(request->result.peer, (struct frame_head){.type = (uint8_t)type, .status = refusal},
                   request->transfer.rendezvous.id, value);
}

/* Whether a NIC or a GPU of ours may be reading the sender's buffer, so that its send must not end yet. */
static bool reads_by_device(const xfer_request *request)
{
    return receive_has_borrowed(request) || (request->flags & ON_GPU && !transfer_was_packed(request));
}

static void abandon_reading(xfer_request *request)
{
    if (request->result.status == -ENOTSUP && !request->internal)
        receive_count(request->result.peer);
    transfer_abandon(request);
    if (!reads_by_device(request))
        tell_sender(request, FRAME_RENDEZVOUS_DONE, 0);
    if (!request->ops_in_flight)
        request->result.length = 0;
}

static void discard_payload(xfer_request *request)
{
    request->result.length = 0;
    if (request->owns_data) {
        free(request->result.data);
        request->result.data = NULL;
        request->result.parts = NULL;
    }
}

/* Only a receive that has failed ends in this stage. */
static void finish_reading(xfer_request *request)
{
    bool borrowed = receive_has_borrowed(request);
    if (reads_by_device(request))
        tell_sender(request, FRAME_RENDEZVOUS_DONE, 0);
    loan_return(request);
    transfer_finish(request);
    if (borrowed || request->owns_data || request->flags & ON_GPU)
        discard_payload(request);
}

const struct stage posted_stage = {match_remove_receive, NULL};
static const struct stage matched = {NULL, NULL};
static const struct stage reading = {abandon_reading, finish_reading};
static const struct stage landing = {discard_payload, request_close_staging};
static const struct stage confirming = {discard_payload, NULL};

static void end_receive(xfer_request *request)
{
    const xfer_result *result = &request->result;
    uint64_t room = request->receive.room;
    if (!request->internal)
        receive_count(result->peer);
    if (result->sent_length > room || (request->flags & XFER_EXACT_LENGTH && result->sent_length != room))
        request_fail(request,
                     fail(-EMSGSIZE, "peer %s sent %llu bytes with tag %#llx, and the receive is for %s%llu",
                          result->peer->name, (unsigned long long)result->sent_length,
                          (unsigned long long)result->tag, result->sent_length > room ? "" : "exactly ",
                          (unsigned long long)room));
    else
        request_end(request);
}

static void end_rendezvous(xfer_request *request)
{
    struct peer_counters *counters = &request->result.peer->counters;
    count_moved(counters, COUNT_RECEIVE, request->result.method, request->result.length);
    if (request->receive.began)
        count_latency(counters, COUNT_RECEIVE, clock_now() - request->receive.began);
    request->stage = &matched;
    end_receive(request);
}

/* That a NIC could read the buffer does not show that its send was still pending: a region's key outlives a
 * cancelled send, and a NIC gives a dead key out again. Only the sender can tell. */
static void payload_read(xfer_request *request)
{
    bool packed = transfer_was_packed(request), in_doubt = !packed && receive_has_borrowed(request);
    if (in_doubt)
        tell_sender(request, FRAME_RENDEZVOUS_READ, request->id);
    else if (!packed || request->transfer.rendezvous.memory != XFER_MEMORY_HOST)
        tell_sender(request, FRAME_RENDEZVOUS_DONE, !packed && request->piece_count);
    loan_return(request);
    transfer_finish(request);
    if (in_doubt)
        request->stage = &confirming;
    else
        end_rendezvous(request);
}

void on_rendezvous_confirm(xfer_peer *peer, const struct frame_note *note)
{
    xfer_request *request = request_find_for(peer, note->id, &confirming);
    if (request && note->head.status)
        request_fail(request, fail(-ECANCELED, "peer %s cancelled the send of this message", peer->name));
    else if (request)
        end_rendezvous(request);
}

/* One block: the payload, and after it the parts. */
static bool allocate(xfer_request *request, const struct arrival *arrival)
{
    size_t table_at = roundup(arrival->length, sizeof(xfer_part));
    char *data = malloc(table_at + arrival->part_count * sizeof(xfer_part) + 1);
    if (!data)
        return false;
    xfer_part *parts = (void *)(data + table_at);
    for (size_t i = 0, at = 0; i < arrival->part_count; at += parts[i++].length)
        parts[i] =
            (xfer_part){data + at, arrival->part_lengths ? arrival->part_lengths[i].value : arrival->length};
    request->result.data = data;
    request->result.parts = parts;
    request->owns_data = true;
    request_drop_pieces(request);
    return !request_set_parts(request, &(xfer_part){data, arrival->length}, 1, &request->receive.room);
}

static void read_rendezvous(xfer_request *request, xfer_peer *peer, const struct arrival *arrival)
{
    size_t count = 0;
    for (; count < request->piece_count && request->pieces[count].remote < request->result.length; count++) {
        struct piece *piece = &request->pieces[count];
        piece->length = MIN(piece->length, request->result.length - piece->remote);
    }
    request->piece_count = count;
    request->receive.began = request->result.length >= TIMED_FROM ? clock_now() : 0;
    request->stage = &reading;
    request->flags |= AWAITS_PAYLOAD;
    transfer_init(request, false, payload_read);
    transfer_set_rendezvous(request, arrival->rendezvous, arrival->address, arrival->memory);
    if (peer->status) {
        request_fail(request, peer_refuse(peer));
        return;
    }
    if (arrival->address)
        loan_borrow(request);
    transfer_start(request);
}

/* However the receive ends from here on, its result says which message it used up. */
static inline void take_envelope(xfer_request *request, xfer_peer *peer, const struct arrival *arrival)
{
    xfer_result *result = &request->result;
    request->stage = &matched;
    if (!result->peer)
        request_set_peer(request, peer);
    result->channel = arrival->channel;
    result->tag = arrival->tag;
    result->immediate = arrival->immediate;
    result->sent_length = arrival->length;
    result->part_count = arrival->part_count;
}

static void end_once_landed(xfer_request *request)
{
    if (request->ops_in_flight)
        return;
    request_close_staging(request);
    request->stage = &matched;
    end_receive(request);
}

/* The message is used up, so a cancel could only lose it. */
static void land_on_gpu(xfer_request *request, const void *payload)
{
    int status = request_open_staging(request, NULL);
    request->stage = &landing;
    request->gpu.resume = end_once_landed;
    if (status ||
        (status = staging_scatter(request->gpu.staging, &request->cursor, payload, request->result.length))) {
        request_fail(request, status);
        return;
    }
    request->gpu.is_all_that_is_left = request->ops_in_flight;
    end_once_landed(request);
}

static void fill(xfer_request *request, xfer_peer *peer, const struct arrival *arrival, bool on_gpu)
{
    xfer_result *result = &request->result;
    result->length = MIN(arrival->length, request->receive.room);
    if (arrival->rendezvous) {
        read_rendezvous(request, peer, arrival);
        return;
    }
    result->method = method_names[METHOD_EAGER];
    if (!on_gpu) {
        cursor_scatter(&request->cursor, arrival->payload, result->length, false);
    } else if (result->length && forbids_staging(request->agent)) {
        result->length = 0;
        if (!request->internal)
            receive_count(peer);
        request_refuse_staging(request, "the message came eagerly, in host memory");
        return;
    } else {
        land_on_gpu(request, arrival->payload);
        return;
    }
    end_receive(request);
}

NOT_INLINED static void allocate_or_stage(xfer_request *request, xfer_peer *peer,
                                          const struct arrival *arrival)
{
    if (request->flags & XFER_ANY_LENGTH && !allocate(request, arrival)) {
        /* An internal receive has no user to report the lost message to, so the peer is ended instead. */
        if (request->internal) {
            peer_break(peer, -ENOMEM, "out of memory for its messages");
        } else if (arrival->rendezvous) {
            loan_drop(peer, arrival->rendezvous);
            peer_send_note(peer, (struct frame_head){.type = FRAME_RENDEZVOUS_DONE}, arrival->rendezvous, 0);
        }
        request_fail(request, fail(-ENOMEM, "out of memory for a message of %llu bytes",
                                   (unsigned long long)arrival->length));
        return;
    }
    fill(request, peer, arrival, request->flags & ON_GPU);
}

ON_HOT_PATH void receive_arrival(xfer_request *request, xfer_peer *peer, const struct arrival *arrival)
{
    take_envelope(request, peer, arrival);
    if (request->flags & (XFER_ANY_LENGTH | ON_GPU))
        allocate_or_stage(request, peer, arrival);
    else
        fill(request, peer, arrival, false);
}

static bool fill_compact(xfer_peer *peer, const struct frame_message *head, size_t payload)
{
    xfer_request *request = peer->messages.compact_receives;
    if (!usually(request))
        return false;
    struct compact *compact = &request->compact;
    if (!usually(compact->channel == head->channel && !((compact->tag ^ head->tag) & compact->mask)) ||
        !usually(payload <= compact->length))
        return false;
    copy_run(compact->data, head + 1, payload);
    compact->tag = head->tag;
    compact->immediate = head->immediate;
    compact->form = COMPACT_RECEIVED;
    compact->length = payload;
    peer->messages.compact_receives = request->next;
    peer->agent->loop.changed = true;
    return true;
}

static bool fill_obvious(xfer_peer *peer, const struct frame_message *head, size_t payload)
{
    xfer_request *request = match_obvious_receive(peer, head->channel, head->tag);
    if (!usually(request && request->piece_count == 1 && payload && payload <= request->receive.room) ||
        !usually(!(request->flags & (XFER_EXACT_LENGTH | XFER_ANY_LENGTH | ON_GPU))))
        return false;
    xfer_result *result = &request->result;
    copy_run(request->pieces->local, head + 1, payload);
    result->tag = head->tag;
    result->immediate = head->immediate;
    result->length = result->sent_length = payload;
    result->part_count = 1;
    result->method = method_names[METHOD_EAGER];
    list_pop(&peer->messages.fresh_receives);
    request_end(request);
    return true;
}

/* A short cut past on_any_message for the usual case: an eager message of one part, for the oldest receive,
 * whose one buffer is long enough. xfer-internals(7) says what it saves. */
ON_HOT_PATH void on_message(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_message *head = frame;
    size_t payload = length - sizeof *head;
    if (!usually(head->parts == 1 && !peer->agent->messages.handlers.count) ||
        !(list_empty(&peer->messages.fresh_receives) ? fill_compact(peer, head, payload)
                                                     : fill_obvious(peer, head, payload))) {
        on_any_message(peer, frame, length);
        return;
    }
    tally_add(&peer->counters.received_eagerly, payload);
    receive_count(peer);
    return_credit(peer, length + MESSAGE_OVERHEAD);
}

void receive_message(xfer_request *request, xfer_message *message)
{
    message_move(message, MESSAGE_LOOSE);
    if (message->reading_ahead) {
        take_envelope(request, message->peer, &message->arrival);
        read_ahead_await(request, message);
        return;
    }
    if (message->lost) {
        take_envelope(request, message->peer, &message->arrival);
        request_fail(request, fail(message->lost, "peer %s cancelled or closed before its message was read",
                                   message->peer->name));
    } else {
        receive_arrival(request, message->peer, &message->arrival);
    }
    message_free(message);
}

xfer_request *receive_internally(xfer_agent *agent, void *buffer, uint64_t length, xfer_callback *ended,
                                 void *context)
{
    const xfer_part part = {buffer, length};
    uint8_t devices[XFER_MAX_PARTS];
    xfer_request *request =
        parts_locate(agent, &part, 1, 0, devices) ? NULL : request_create(agent, NULL, &matched);
    if (!request)
        return NULL;
    request->internal = true;
    request_set_parts(request, &part, buffer != NULL, &request->receive.room);
    request_set_devices(request, devices);
    xfer_options options = {.flags = buffer ? 0 : XFER_ANY_LENGTH, .on_end = ended, .context = context};
    request_accept(request, &options, NULL);
    return request;
}

void receives_cancel_unmatched(xfer_peer *peer)
{
    receives_expand(peer);
    LIST_EACH (request, &peer->requests, xfer_request, node)
        if (request->stage == &posted_stage)
            request_cancel(request, -ECANCELED);
}

/* A message looks at no hashed receive before it fills a compact one, so none may be older. */
static bool may_be_compact(const xfer_peer *from, const xfer_part *parts, size_t count,
                           const xfer_options *options)
{
    return usually(!options->on_end && !options->deadline_ms && !(options->flags & ~XFER_HOST_MEMORY)) &&
           usually(count == 1 && parts && parts->data && parts->length <= COMPACT_LENGTH_MAX) &&
           usually(from) && (usually(from->agent->spare_requests) || requests_grow(from->agent)) &&
           usually(!from->agent->messages.hashed_receives[options->channel % CHANNEL_GROUPS]);
}

static xfer_request *post_compact(xfer_peer *from, uint64_t tag, uint64_t mask, const xfer_part *buffer,
                                  uint32_t channel)
{
    struct peer_messages *messages = &from->messages;
    xfer_request *request = request_take(from->agent);
    request->next = NULL;
    request->compact = (struct compact){
        peer_get(from), buffer->data,   tag,           {mask}, ++from->agent->messages.receives_posted,
        channel,        COMPACT_POSTED, buffer->length};
    *(messages->compact_receives ? &messages->last_compact_receive->next : &messages->compact_receives) =
        request;
    messages->last_compact_receive = request;
    return handle_of(request->slot);
}

/* `devices` has those of the parts, or is NULL if they are host memory. */
static int post(xfer_agent *agent, xfer_peer *from_handle, uint64_t tag, uint64_t mask,
                const xfer_part *parts, const uint8_t *devices, size_t count, const xfer_options *options,
                xfer_request **handle)
{
    xfer_message *message = NULL;
    xfer_peer *from = NULL;
    int status;
    if (!usually(!options->message)) {
        if (!(message = handle_object_of(agent, options->message)))
            return handle_refuse(agent, options->message, "options.message");
    } else if ((status = peer_or_any(agent, from_handle, &from))) {
        return status;
    } else if (agent->messages.by_channel.count) {
        message = match_find_message(agent, from, options->channel, tag, mask);
    }
    if (!message && from && from->refusal)
        return peer_refuse(from);
    if (!message && agent->closing)
        return fail(-ESHUTDOWN, "the agent is being closed");
    if (usually(!message && !devices && handle) && may_be_compact(from, parts, count, options)) {
        *handle = post_compact(from, tag, mask, parts, options->channel);
        return 0;
    }
    if (from && !message)
        receives_expand(from);
    xfer_request *request = request_create(agent, from, &posted_stage);
    if (!request)
        return -ENOMEM;
    status = request_set_parts(request, parts, count, &request->receive.room);
    if (!status && options->flags & XFER_ANY_LENGTH &&
        (request->receive.room || options->flags & XFER_EXACT_LENGTH))
        status = fail(-EINVAL, "a receive with XFER_ANY_LENGTH takes no buffer and no XFER_EXACT_LENGTH");
    if (status)
        return request_reject(request, status);
    if (devices)
        request_set_devices(request, devices);
    request->result.channel = options->channel;
    request->result.tag = tag;
    request->receive.mask = mask;
    request_accept(request, options, handle);
    if (message)
        receive_message(request, message);
    else
        match_add_receive(request);
    return 0;
}

NOT_INLINED static int locate_and_post(xfer_agent *agent, xfer_peer *from, uint64_t tag, uint64_t mask,
                                       const xfer_part *parts, size_t count, const xfer_options *options,
                                       xfer_request **handle)
{
    uint8_t devices[XFER_MAX_PARTS];
    int status = options->cuda_event
                     ? fail(-EINVAL, "a receive takes no cuda_event: post it once its buffer is free")
                     : parts_locate(agent, parts, count, options->flags, devices);
    return status ? status : post(agent, from, tag, mask, parts, devices, count, options, handle);
}

int xfer_recvv(xfer_agent *agent, xfer_peer *from, uint64_t tag, uint64_t mask, const xfer_part *parts,
               size_t count, const xfer_options *options, xfer_request **request)
{
    xfer_options copy;
    if (!agent)
        return fail(-EINVAL, "the agent of a receive is NULL");
    int status = options_read(&options, &copy, RECEIVE_FLAGS, "a receive");
    if (status || (status = agent_enter(agent)))
        return status;
    if (!usually(!options->cuda_event && are_known_host_memory(agent, parts, count, options->flags)))
        return agent_leave(agent, locate_and_post(agent, from, tag, mask, parts, count, options, request));
    return agent_leave(agent, post(agent, from, tag, mask, parts, NULL, count, options, request));
}

ON_HOT_PATH int xfer_recv(xfer_agent *agent, xfer_peer *from, uint64_t tag, uint64_t mask, void *data,
                          uint64_t length, const xfer_options *options, xfer_request **request)
{
    return xfer_recvv(agent, from, tag, mask, &(xfer_part){data, length}, 1, options, request);
}

struct probe {
    xfer_agent *agent;
    xfer_peer *from;
    uint32_t channel;
    uint64_t tag, mask;
    xfer_message *found;
};

static bool probe_is_answered(void *argument)
{
    struct probe *probe = argument;
    probe->found = match_find_message(probe->agent, probe->from, probe->channel, probe->tag, probe->mask);
    return probe->found || (probe->from && probe->from->status);
}

static int answer_probe(const struct probe *probe, bool claim, xfer_result *result)
{
    xfer_result ours;
    if (!probe->found && probe->from && probe->from->status)
        return peer_refuse(probe->from);
    if (!probe->found) {
        error_set_constant("no such message has arrived");
        return -ENOMSG;
    }
    if (!result)
        return 0;
    if (claim && !(probe->found->slot = handle_open(probe->agent, probe->found)))
        return -ENOMEM;
    message_describe(probe->found, &ours);
    ours.method = "";
    peer_hold(ours.peer);
    ours.peer = handle_of(ours.peer->slot);
    if (claim) {
        message_move(probe->found, MESSAGE_CLAIMED);
        ours.message = handle_of(probe->found->slot);
        ours.parts = probe->found->parts;
    }
    sized_write(result, &ours, sizeof ours);
    return 0;
}

int xfer_probe(xfer_agent *agent, xfer_peer *from, uint64_t tag, uint64_t mask, const xfer_options *options,
               int timeout_ms, xfer_result *result)
{
    xfer_options copy;
    if (!agent)
        return fail_null("the agent");
    int status = options_read(&options, &copy, XFER_CLAIM, "xfer_probe");
    if (!status && (result || options->flags & XFER_CLAIM))
        status = sized_check(result, "xfer_result");
    if (status || (status = agent_enter(agent)))
        return status;
    xfer_peer *peer;
    if ((status = peer_or_any(agent, from, &peer)))
        return agent_leave(agent, status);
    struct probe probe = {agent, peer ? peer_get(peer) : NULL, options->channel, tag, mask, NULL};
    loop_wait(&agent->loop, probe_is_answered, &probe, timeout_ms);
    status = answer_probe(&probe, options->flags & XFER_CLAIM, result);
    if (peer)
        peer_put(peer);
    return agent_leave(agent, status);
}
