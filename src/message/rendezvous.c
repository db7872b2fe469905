/* A send whose rendezvous is out. It ends when the receiver has read its payload, by any method. */
#include "message/message.h"

/* Long enough that a receiver which is only busy causes no warning. */
#define NOTICE_WARNING_TIME SECOND

const char *messages_explain_waiting(const xfer_peer *peer)
{
    return peer->messages.waiting_notices
               ? "puts or gets stay pending until it receives their notices: it already holds its limit of "
                 "unreceived messages (XFER_UNEXPECTED), or the notices are too long to send eagerly"
               : "";
}

static void warn_of_notices(struct timer *timer)
{
    const xfer_peer *peer = CONTAINER(timer, xfer_peer, messages.notice_warning);
    log_line(&peer->agent->settings.log, XFER_LOG_WARN, "peer %s: %zu %s", peer->name,
             peer->messages.waiting_notices, messages_explain_waiting(peer));
}

static void finish(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    struct peer_messages *messages = &peer->messages;
    transfer_leave_send(request);
    if (!request->result.status)
        count_moved(&peer->counters, COUNT_SEND, request->send.read_by, request->send.length);
    if (!request->result.status && send_is_lent(request))
        loan_end(request);
    if (request->send.notice && !--messages->waiting_notices)
        timer_clear(&request->agent->loop.timers, &messages->notice_warning);
    send_finish(request);
}

static void refuse_confirmation(xfer_peer *peer, uint64_t receive)
{
    peer_send_note(peer, (struct frame_head){.type = FRAME_RENDEZVOUS_CONFIRM, .status = -ECANCELED}, receive,
                   0);
}

static void cancel(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    if (request->in_transport || request->send.receive)
        loan_end(request);
    if (request->in_transport)
        return;
    if (request->send.receive)
        refuse_confirmation(peer, request->send.receive);
    else if (request->send.exposing_method)
        peer_send_revocation(peer, FRAME_RENDEZVOUS_CANCEL, request->id);
    else
        peer_send_note(peer, (struct frame_head){.type = FRAME_RENDEZVOUS_CANCEL}, request->id, 0);
    loan_recall(request);
}

static const struct stage awaiting_read = {cancel, finish};

/* Its receiver may be done with it before the copies that were to serve that receiver. */
static void end_after_copies(xfer_request *request)
{
    if (!(request->flags & PEER_MAY_READ) && !request->send.receive && !request->ops_in_flight)
        request_end(request);
}

void rendezvous_await_read(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    request->send.receive = 0;
    request->send.read_by = peer->transport->kind->packed_name;
    request->stage = &awaiting_read;
    request->flags |= PEER_MAY_READ;
    request->gpu.resume = end_after_copies;
    if (!request->send.notice)
        request->result.method = request->send.read_by;
    else if (!peer->messages.waiting_notices++)
        timer_set(&peer->agent->loop.timers, &peer->messages.notice_warning,
                  clock_now() + NOTICE_WARNING_TIME, warn_of_notices);
}

static void note_direct_read(xfer_request *request)
{
    request->send.read_by = request->send.exposing_method;
    if (!request->send.notice)
        request->result.method = request->result.peer->info.method = request->send.read_by;
}

void on_rendezvous_done(xfer_peer *peer, const struct frame_note *note)
{
    xfer_request *request = request_find_for(peer, note->id, &awaiting_read);
    if (!request || request->in_transport || !(request->flags & PEER_MAY_READ))
        return;
    if (note->head.status == -ENOTSUP) {
        request_fail(request,
                     fail(-ENOTSUP,
                          "peer %s has XFER_REQUIRE=gpudirect, and could receive this message only by "
                          "copying GPU memory through the host",
                          peer->name));
        return;
    }
    if (note->value && request->send.exposing_method)
        note_direct_read(request);
    request->flags &= ~PEER_MAY_READ;
    request->gpu.is_all_that_is_left = request->ops_in_flight;
    copy_group_recall(&request->gpu.copies);
    end_after_copies(request);
}

/* The send ends only once this is delivered, since its process may then exit. */
static enum step confirm(xfer_peer *peer, struct outgoing *outgoing)
{
    xfer_request *request = request_of(outgoing);
    size_t length = sizeof(struct frame_note);
    struct frame_note *note = peer_reserve(peer, length, &length);
    if (!note)
        return STEP_NO_ROOM;
    *note = (struct frame_note){.head.type = FRAME_RENDEZVOUS_CONFIRM, .id = request->send.receive};
    request->in_transport = true;
    if (peer_commit(peer, length, &outgoing->node))
        request_end(request);
    return STEP_DONE;
}

void on_rendezvous_read(xfer_peer *peer, const struct frame_note *note)
{
    xfer_request *request = request_find_for(peer, note->id, &awaiting_read);
    if (!request || request->in_transport || !(request->flags & PEER_MAY_READ) || request->ops_in_flight ||
        !send_is_lent(request) || !note->value) {
        refuse_confirmation(peer, note->value);
        return;
    }
    note_direct_read(request);
    request->flags &= ~PEER_MAY_READ;
    request->send.receive = note->value;
    request->outgoing.step = confirm;
    outbox_add(peer, QUEUE_ORDERED, &request->outgoing, true);
}
