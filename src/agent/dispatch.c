/* From a transport to the code that handles each of its frames and reports. */
#include "agent/agent.h"
#include <stdio.h>

static void on_finish(xfer_peer *peer, const void *frame, size_t length)
{
    (void)frame;
    (void)length;
    peer_finish(peer, PEER_CLOSED_BY_ITSELF);
}

#define NOTE sizeof(struct frame_note)

static const struct {
    frame_handler *handle;
    size_t shortest;
} handlers[FRAME_TYPES] = {
    [FRAME_MESSAGE] = {on_message, sizeof(struct frame_message)},
    [FRAME_RENDEZVOUS] = {on_any_message, sizeof(struct frame_rendezvous)},
    [FRAME_RENDEZVOUS_CANCEL] = {on_rendezvous_cancel, NOTE},
    [FRAME_RENDEZVOUS_DONE] = {on_rendezvous_done, NOTE},
    [FRAME_CREDIT] = {on_credit, NOTE},
    [FRAME_READ] = {on_read, sizeof(struct frame_pieces)},
    [FRAME_HELP] = {on_help, sizeof(struct frame_help)},
    [FRAME_READ_RESPONSE] = {on_read_response, sizeof(struct frame_head)},
    [FRAME_WRITE] = {on_write, sizeof(struct frame_pieces)},
    [FRAME_WRITE_DONE] = {on_write_done, NOTE},
    [FRAME_HELP_DONE] = {on_help_done, sizeof(struct frame_head)},
    [FRAME_FIND] = {on_find, NOTE},
    [FRAME_FOUND] = {on_found, NOTE},
    [FRAME_PUBLISHED] = {on_published, NOTE},
    [FRAME_GRANT_REQUEST] = {on_grant_request, sizeof(struct frame_grant_request)},
    [FRAME_SHARE] = {on_share, NOTE},
    [FRAME_GRANT] = {on_grant, sizeof(struct frame_grant)},
    [FRAME_REVOKE] = {on_revoke, NOTE},
    [FRAME_RELEASE] = {on_release, NOTE},
    [FRAME_FENCE] = {on_fence, NOTE},
    [FRAME_FENCE_DONE] = {on_fence_done, NOTE},
    [FRAME_ATOMIC] = {on_atomic, sizeof(struct frame_atomic)},
    [FRAME_ATOMIC_RESULT] = {on_atomic_result, NOTE},
    [FRAME_CLOSING] = {on_closing, NOTE},
    [FRAME_FINISH] = {on_finish, NOTE},
};

static void received(void *owner, const void *frame, size_t length)
{
    xfer_peer *peer = owner;
    unsigned type = length ? *(const uint8_t *)frame : 0;
    if (peer->status)
        return;
    if (type && type < FRAME_TYPES && length >= handlers[type].shortest)
        handlers[type].handle(peer, frame, length);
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

const struct transport_user peer_transport_user = {received, writable,     delivered, up,
                                                   failed,   link_changed, stalled};
