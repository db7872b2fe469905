/* From a transport to the code that handles each of its frames and reports. */
#include "agent/agent.h"
#include <stdio.h>

static void on_finish(xfer_peer *peer, const struct frame_note *note)
{
    (void)note;
    peer_finish(peer, PEER_CLOSED_BY_ITSELF);
}

static note_handler *const note_handlers[FRAME_TYPES] = {
    [FRAME_RENDEZVOUS_CANCEL] = on_rendezvous_cancel,
    [FRAME_RENDEZVOUS_DONE] = on_rendezvous_done,
    [FRAME_RENDEZVOUS_READ] = on_rendezvous_read,
    [FRAME_RENDEZVOUS_CONFIRM] = on_rendezvous_confirm,
    [FRAME_CREDIT] = on_credit,
    [FRAME_WRITE_DONE] = on_write_done,
    [FRAME_HELP_DONE] = on_help_done,
    [FRAME_PUBLISHED] = on_published,
    [FRAME_REVOKE] = on_revoke,
    [FRAME_RELEASE] = on_release,
    [FRAME_KEY_REQUEST] = on_key_request,
    [FRAME_FENCE] = on_fence,
    [FRAME_FENCE_DONE] = on_fence_done,
    [FRAME_ATOMIC_RESULT] = on_atomic_result,
    [FRAME_HOLD_WRITES] = on_hold_writes,
    [FRAME_SCATTERED] = on_scattered,
    [FRAME_STREAMS_WANTED] = on_streams_wanted,
    [FRAME_STREAMS_OFFER] = on_streams_offer,
    [FRAME_STREAMS_CONNECTED] = on_streams_connected,
    [FRAME_STREAMS_CLOSE] = on_streams_close,
    [FRAME_PARALLEL_RESPONSE] = on_parallel_response,
    [FRAME_PARALLEL_LANDED] = on_parallel_landed,
    [FRAME_CLOSING] = on_closing,
    [FRAME_FINISH] = on_finish,
};

static const struct {
    frame_handler *handle;
    size_t shortest;
} handlers[FRAME_TYPES] = {
    [FRAME_RENDEZVOUS] = {on_any_message, sizeof(struct frame_rendezvous)},
    [FRAME_READ] = {on_read, sizeof(struct frame_pieces)},
    [FRAME_HELP] = {on_help, sizeof(struct frame_help)},
    [FRAME_READ_RESPONSE] = {on_read_response, sizeof(struct frame_response)},
    [FRAME_WRITE] = {on_write, sizeof(struct frame_pieces)},
    [FRAME_FIND] = {on_find, sizeof(struct frame_note)},
    [FRAME_FOUND] = {on_found, sizeof(struct frame_note)},
    [FRAME_GRANT_REQUEST] = {on_grant_request, sizeof(struct frame_grant_request)},
    [FRAME_SHARE] = {on_share, sizeof(struct frame_note)},
    [FRAME_GRANT] = {on_grant, sizeof(struct frame_grant)},
    [FRAME_KEY] = {on_key, sizeof(struct frame_note)},
    [FRAME_ATOMIC] = {on_atomic, sizeof(struct frame_atomic)},
    [FRAME_SLICE] = {on_slice, sizeof(struct frame_note)},
    [FRAME_GATHERED] = {on_gathered, sizeof(struct frame_gathered)},
    [FRAME_PARALLEL] = {on_parallel, sizeof(struct frame_parallel)},
};

static void received(void *owner, const void *frame, size_t length)
{
    xfer_peer *peer = owner;
    if (peer->status)
        return;
    unsigned type = length ? *(const uint8_t *)frame : 0;
    if (usually(type == FRAME_MESSAGE && length >= sizeof(struct frame_message)))
        on_message(peer, frame, length);
    else if (type < FRAME_TYPES && handlers[type].handle && length >= handlers[type].shortest)
        handlers[type].handle(peer, frame, length);
    else if (type < FRAME_TYPES && note_handlers[type] && length >= sizeof(struct frame_note))
        note_handlers[type](peer, frame);
    else
        peer_break_protocol(peer, "a frame is unknown or cut short");
}

static void writable(void *peer)
{
    outbox_resume(peer);
}

static void delivered(void *peer, struct list *receipts)
{
    (void)peer;
    while (!list_empty(receipts))
        request_end(request_of(LIST_POP(receipts, struct outgoing, node)));
}

static void up(void *peer)
{
    peer_connected(peer);
}

static void failed(void *owner, const char *reason)
{
    xfer_peer *peer = owner;
    char text[ERROR_MAX];
    if (peer_has_reached(peer, PEER_LOST))
        return;
    if (!peer->life.was_connected) {
        control_relink(peer->agent->control, peer->life.session, reason);
        return;
    }
    snprintf(text, sizeof text, "its link failed: %s", reason);
    peer_lose(peer, -ECONNRESET, text);
}

static void link_changed(void *owner, size_t link, const char *device, const char *reason)
{
    xfer_peer *peer = owner;
    char text[ERROR_MAX];
    if (reason)
        transfers_link_down(peer, link);
    outbox_resume(peer);
    if (peer_has_reached(peer, PEER_LOST))
        return;
    snprintf(text, sizeof text, "peer %s: the link on %s is %s%s", peer->name, device,
             reason ? "suspended, since " : "back", reason ? reason : "");
    event_post(peer->agent, reason ? XFER_EVENT_LINK_DOWN : XFER_EVENT_LINK_UP, peer, reason ? -ENETDOWN : 0,
               text);
}

static void stalled(void *owner)
{
    xfer_peer *peer = owner;
    if (peer->life.was_connected)
        control_nudge(peer->agent->control, peer->life.session);
    else
        control_stalled(peer->agent->control, peer->life.session);
}

static void open_link(void *owner, size_t link)
{
    xfer_peer *peer = owner;
    control_open_link(peer->agent->control, peer->life.session, link);
}

const struct transport_user peer_transport_user = {received, writable,     delivered, up,
                                                   failed,   link_changed, stalled,   open_link};
