/* From a transport to the code that handles each of its frames and reports. */
#include "agent/agent.h"
#include "transfer/atomic.h"
#include <stdio.h>

static void on_finish(xfer_peer *peer, const void *frame, size_t length)
{
    (void)frame;
    (void)length;
    peer->graceful = peer->finished = true;
    peer_break(peer, -ESHUTDOWN, "it closed the connection");
}

#define NOTE sizeof(struct frame_note)

static const struct {
    void (*handle)(xfer_peer *peer, const void *frame, size_t length);
    size_t shortest;
} handlers[FRAME_TYPES] = {
    [FRAME_MESSAGE] = {on_message, sizeof(struct frame_message)},
    [FRAME_RENDEZVOUS] = {on_any_message, sizeof(struct frame_rendezvous)},
    [FRAME_RENDEZVOUS_CANCEL] = {on_withdraw, NOTE},
    [FRAME_RENDEZVOUS_DONE] = {on_taken, NOTE},
    [FRAME_CREDIT] = {on_credit, NOTE},
    [FRAME_READ] = {on_ask, sizeof(struct frame_pieces)},
    [FRAME_HELP] = {on_ask, sizeof(struct frame_pieces)},
    [FRAME_READ_RESPONSE] = {on_answer, sizeof(struct frame_head)},
    [FRAME_WRITE] = {on_put, sizeof(struct frame_pieces)},
    [FRAME_WRITE_DONE] = {on_put_done, NOTE},
    [FRAME_ATOMIC] = {on_update, sizeof(struct frame_atomic)},
    [FRAME_ATOMIC_RESULT] = {on_updated, NOTE},
    [FRAME_FIND] = {on_find, NOTE},
    [FRAME_FOUND] = {on_found, NOTE},
    [FRAME_PUBLISHED] = {on_published, NOTE},
    [FRAME_GRANT_REQUEST] = {on_attach, sizeof(struct frame_grant_request)},
    [FRAME_SHARE] = {on_share, NOTE},
    [FRAME_GRANT] = {on_grant, sizeof(struct frame_grant)},
    [FRAME_REVOKE] = {on_revoke, NOTE},
    [FRAME_RELEASE] = {on_release, NOTE},
    [FRAME_FENCE] = {on_fence, NOTE},
    [FRAME_FENCED] = {on_fenced, NOTE},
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
    if (peer->status || peer->doom)
        return;
    if (!peer->connected) {
        control_relink(peer->agent->control, peer->session, reason);
        return;
    }
    snprintf(text, sizeof text, "its link failed: %s", reason);
    peer_lose(peer, -ECONNRESET, text);
}

static void link_changed(void *owner, size_t link, const char *device, const char *reason)
{
    xfer_peer *peer = owner;
    char text[ERROR_MAX];
    if (reason) {
        native_abort(peer, link);
        grants_forget_link(peer, link);
    }
    outbox_resume(peer);
    if (peer->status || peer->doom)
        return;
    snprintf(text, sizeof text, "peer %s: the link on %s is %s%s", peer->name, device,
             reason ? "suspended, since " : "back", reason ? reason : "");
    event_post(peer->agent, reason ? XFER_EVENT_LINK_DOWN : XFER_EVENT_LINK_UP, peer, reason ? -ENETDOWN : 0,
               text);
}

static void stalled(void *owner)
{
    xfer_peer *peer = owner;
    if (peer->connected)
        control_nudge(peer->agent->control, peer->session);
    else
        control_stalled(peer->agent->control, peer->session);
}

const struct transport_user peer_transport_user = {received, writable,     delivered, up,
                                                   failed,   link_changed, stalled};
