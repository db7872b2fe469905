/* Sending a message: eagerly if it is short and we have the credit for it, and otherwise as a rendezvous. */
#include "message/message.h"

#define PLAIN_SEND_FLAGS (XFER_MORE | XFER_UNCANCELLABLE | XFER_HOST_MEMORY)

static const struct stage sending = {NULL, send_finish};

static size_t table_length(const xfer_request *request)
{
    return request->piece_count == 1 ? 0 : request->piece_count * sizeof(struct wire_number);
}

static void write_envelope(const xfer_request *request, struct frame_message *frame, enum frame_type type,
                           struct wire_number *table)
{
    const xfer_result *result = &request->result;
    *frame = (struct frame_message){(uint8_t)type,
                                    request->flags & XFER_SYNC ? FLAG_SYNC : 0,
                                    (uint16_t)request->piece_count,
                                    result->channel,
                                    result->tag,
                                    result->immediate};
    for (size_t i = 0; i < table_length(request) / sizeof *table; i++)
        table[i].value = request->pieces[i].length;
}

static void count_sent(xfer_peer *peer, uint64_t length)
{
    tally_add(&peer->counters.sent_eagerly, length);
}

static bool fits_eagerly(const xfer_peer *peer, uint64_t length, size_t table)
{
    return usually(length < peer->messages.eager_below && length + table <= peer->transport->eager_max &&
                   sizeof(struct frame_message) + length + table + MESSAGE_OVERHEAD <= peer->messages.credit);
}

static bool goes_eagerly(const xfer_peer *peer, const xfer_request *request)
{
    return fits_eagerly(peer, request->send.length, table_length(request)) && !(request->flags & XFER_SYNC) &&
           (!(request->flags & ON_GPU) || request->gpu.staging);
}

static enum step send_eagerly(xfer_peer *peer, xfer_request *request, bool on_gpu)
{
    size_t table = table_length(request),
           length = sizeof(struct frame_message) + table + request->send.length;
    struct frame_message *frame = peer_reserve(peer, length, &length);
    if (!frame)
        return STEP_NO_ROOM;
    write_envelope(request, frame, FRAME_MESSAGE, (void *)(frame + 1));
    char *payload = (char *)(frame + 1) + table;
    if (on_gpu)
        staging_gather(request->gpu.staging, &request->cursor, payload, request->send.length);
    else
        cursor_gather(&request->cursor, payload, request->send.length,
                      peer_streams(peer, request->send.length));
    bool delivered = peer_commit(peer, length, &request->outgoing.node);
    peer->messages.credit -= length + MESSAGE_OVERHEAD;
    count_sent(peer, request->send.length);
    request->in_transport = true;
    if (!request->send.notice)
        request->result.method = method_names[METHOD_EAGER];
    if (delivered)
        request_end(request);
    return STEP_DONE;
}

NOT_INLINED static enum step send_rendezvous(xfer_peer *peer, xfer_request *request)
{
    request->send.exposing_method = transfer_exposing_method(request);
    bool offers = send_is_lent(request) && peer->messages.pending_send_weight <= LOANS_AHEAD;
    size_t length = sizeof(struct frame_rendezvous) + table_length(request);
    size_t room = length + (offers ? LOAN_GRANT_MAX : 0);
    struct frame_rendezvous *frame = peer_reserve(peer, room, &room);
    if (!frame)
        return STEP_NO_ROOM;
    request_close_staging(request);
    rendezvous_await_read(request);
    *frame = (struct frame_rendezvous){
        .id = request->id,
        .length = request->send.length,
        .address = request->send.exposing_method ? (uintptr_t)request->pieces->local : 0,
        .memory = request_memory(request),
        .grant_length = offers ? (uint32_t)loan_offer(request, frame + 1, LOAN_GRANT_MAX) : 0};
    write_envelope(request, &frame->message, FRAME_RENDEZVOUS, (void *)(frame + 1));
    peer_commit(peer, length + frame->grant_length, NULL);
    peer->info.messages_sent++;
    peer->info.bytes_sent += request->send.length;
    return STEP_DONE;
}

static enum step step(xfer_peer *peer, struct outgoing *outgoing)
{
    xfer_request *request = request_of(outgoing);
    if (goes_eagerly(peer, request) && send_eagerly(peer, request, request->flags & ON_GPU) == STEP_DONE)
        return STEP_DONE;
    /* A transport that finds no room may lower eager_max, and the message is then a rendezvous. */
    return goes_eagerly(peer, request) ? STEP_NO_ROOM : send_rendezvous(peer, request);
}

static void queue_send(xfer_request *request)
{
    int status = request->send.counted ? 0 : count_pending_send(request);
    if (status) {
        request_fail(request, status);
        return;
    }
    request->outgoing.step = step;
    outbox_add(request->result.peer, QUEUE_ORDERED, &request->outgoing, true);
}

static void send_start(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    if (!outbox_is_clear(peer, QUEUE_ORDERED) || !goes_eagerly(peer, request) ||
        send_eagerly(peer, request, false) != STEP_DONE)
        queue_send(request);
}

void send_release(xfer_request *request)
{
    request->stage = &sending;
    queue_send(request);
}

static void send_notice(xfer_request *request, xfer_part notice)
{
    request->stage = &sending;
    request->flags &= ~ON_GPU;
    memset(&request->send, 0, sizeof request->send);
    request->send.notice = notice.data;
    request_set_parts(request, &notice, 1, &request->send.length);
    if (list_empty(&request->result.peer->messages.held_sends))
        send_start(request);
    else
        gpu_send_hold_notice(request);
}

const struct notice_sender notice_sender = {sends_check_room, send_notice};

void on_credit(xfer_peer *peer, const struct frame_note *note)
{
    peer->messages.credit += note->value;
}

static void cork(const xfer_peer *peer)
{
    if (peer->transport && peer->transport->kind->cork)
        peer->transport->kind->cork(peer->transport);
}

static void describe(xfer_request *request, uint64_t tag, uint64_t length, const xfer_options *options)
{
    xfer_result *result = &request->result;
    result->channel = options->channel;
    result->tag = tag;
    result->immediate = options->immediate;
    result->length = result->sent_length = length;
}

static bool may_wait_for_gpu(const xfer_peer *peer, const xfer_options *options)
{
    return !usually(!options->cuda_event && list_empty(&peer->messages.held_sends));
}

/* `devices` has those of the parts, or is NULL if the send has nothing to do with a GPU. */
static int post(xfer_peer *peer, uint64_t tag, const xfer_part *parts, const uint8_t *devices, size_t count,
                const xfer_options *options, xfer_request **handle)
{
    if (peer->refusal)
        return peer_refuse(peer);
    int status = peer->messages.pending_send_weight >= PENDING_SENDS_PER_CHANNEL
                     ? sends_check_room(peer, options->channel)
                     : 0;
    if (status)
        return status;
    xfer_request *request = request_create(peer->agent, peer, &sending);
    if (!request)
        return -ENOMEM;
    request->send.counted = NULL;
    request->send.notice = NULL;
    status = request_set_parts(request, parts, count, &request->send.length);
    if (status)
        return request_reject(request, status);
    describe(request, tag, request->send.length, options);
    if (options->flags & XFER_MORE)
        cork(peer);
    if (devices) {
        request_set_devices(request, devices);
        if (request->flags & ON_GPU || may_wait_for_gpu(peer, options))
            return gpu_send_accept(request, options, handle);
    }
    request_accept(request, options, handle);
    send_start(request);
    return 0;
}

NOT_INLINED static int locate_and_post(xfer_agent *agent, xfer_peer *to, uint64_t tag, const xfer_part *parts,
                                       size_t count, const xfer_options *options, xfer_request **handle)
{
    uint8_t devices[XFER_MAX_PARTS];
    xfer_peer *peer;
    int status = parts_locate(agent, parts, count, options->flags, devices);
    if (status || (status = peer_or_any(agent, to, &peer)))
        return status;
    return post(peer, tag, parts, devices, count, options, handle);
}

NOT_INLINED int xfer_sendv(xfer_peer *to, uint64_t tag, const xfer_part *parts, size_t count,
                           const xfer_options *options, xfer_request **request)
{
    xfer_options copy;
    xfer_peer *peer;
    int status = options_read(&options, &copy, XFER_SYNC | PLAIN_SEND_FLAGS, "a send");
    if (status || (status = peer_enter(to, &peer)))
        return status;
    xfer_agent *agent = peer->agent;
    if (may_wait_for_gpu(peer, options) || !are_known_host_memory(agent, parts, count, options->flags))
        return agent_leave(agent, locate_and_post(agent, to, tag, parts, count, options, request));
    return agent_leave(agent, post(peer, tag, parts, NULL, count, options, request));
}

static bool may_go_at_once(const xfer_peer *peer, const void *data, uint64_t length,
                           const xfer_options *options)
{
    return usually(outbox_is_clear(peer, QUEUE_ORDERED) && !peer->refusal) &&
           usually(peer->messages.pending_send_weight < PENDING_SENDS_PER_CHANNEL) &&
           fits_eagerly(peer, length, 0) && usually(!peer_streams(peer, length)) &&
           !may_wait_for_gpu(peer, options) &&
           is_known_host_memory(peer->agent, data, length, options->flags);
}

/* Returns the length of the frame, which is still to be committed, or 0 if there is no room for it. */
static size_t write_short(xfer_peer *peer, uint64_t tag, const void *data, uint64_t length,
                          const xfer_options *options)
{
    size_t size = sizeof(struct frame_message) + length, room = size;
    struct frame_message *frame = peer_reserve(peer, size, &room);
    if (!frame)
        return 0;
    *frame = (struct frame_message){FRAME_MESSAGE, 0, 1, options->channel, tag, options->immediate};
    copy_run(frame + 1, data, length);
    peer->messages.credit -= size + MESSAGE_OVERHEAD;
    count_sent(peer, length);
    return size;
}

/* A short cut past xfer_sendv for the usual small message. The frame leaves before the request is filled in,
 * so the receiver does not wait for that. xfer-internals(7) says what it saves. */
static bool send_at_once(xfer_peer *peer, uint64_t tag, const void *data, uint64_t length,
                         const xfer_options *options, xfer_request **handle)
{
    size_t size = write_short(peer, tag, data, length, options);
    if (!size)
        return false;
    if (options->flags & XFER_MORE)
        cork(peer);
    xfer_request *request = request_take(peer->agent);
    bool delivered = peer_commit(peer, size, &request->outgoing.node);

    if (usually(delivered && handle && !options->on_end)) {
        request->compact = (struct compact){peer_get(peer),
                                            .tag = tag,
                                            .immediate = options->immediate,
                                            .channel = options->channel,
                                            .form = COMPACT_SENT,
                                            .length = length};
        *handle = handle_of(request->slot);
        return true;
    }
    request_clear(request);
    describe(request, tag, length, options);
    request->result.method = method_names[METHOD_EAGER];
    request_begin(request, peer, &sending);
    request->in_transport = true;
    request->send.counted = NULL;
    request->send.notice = NULL;
    request_accept(request, options, handle);
    if (delivered)
        request_end(request);
    return true;
}

ON_HOT_PATH int xfer_send(xfer_peer *to, uint64_t tag, const void *data, uint64_t length,
                          const xfer_options *options, xfer_request **request)
{
    const xfer_options *given = options ? options : &default_options;
    xfer_peer *peer;
    if (usually(data) && options_are_plain(given, PLAIN_SEND_FLAGS) && !peer_enter(to, &peer)) {
        xfer_agent *agent = peer->agent;
        bool sent = usually(agent->spare_requests) && may_go_at_once(peer, data, length, given) &&
                    send_at_once(peer, tag, data, length, given, request);
        if (agent_leave(agent, sent))
            return 0;
    }
    return xfer_sendv(to, tag, &(xfer_part){(void *)data, length}, 1, options, request);
}

ON_HOT_PATH int xfer_try_send(xfer_peer *to, uint64_t tag, const void *data, uint64_t length,
                              const xfer_options *options)
{
    xfer_options copy;
    xfer_peer *peer;
    int status = options_read(&options, &copy, XFER_MORE | XFER_HOST_MEMORY, "xfer_try_send");
    if (status || (status = peer_enter(to, &peer)))
        return status;
    xfer_agent *agent = peer->agent;
    bool may_go = usually(data) && may_go_at_once(peer, data, length, options) &&
                  usually(peer->transport->kind->delivers_on_commit);
    size_t size = may_go ? write_short(peer, tag, data, length, options) : 0;
    if (size)
        peer_commit(peer, size, NULL);
    else
        error_set_constant("this message cannot be delivered at once: post it with xfer_send");
    return agent_leave(agent, size ? 0 : -EAGAIN);
}
