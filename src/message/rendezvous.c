/* A send whose rendezvous is out. It ends when the receiver has read its payload, by any method. */
#include "message/message.h"

static void cancel(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    if (request->in_transport)
        return;
    if (request->send.exposing_method)
        peer_send_revocation(peer, FRAME_RENDEZVOUS_CANCEL, request->id);
    else
        peer_send_note(peer, (struct frame_head){.type = FRAME_RENDEZVOUS_CANCEL}, request->id, 0);
}

const struct stage awaiting_read = {cancel, send_finish};

void on_rendezvous_done(xfer_peer *peer, const struct frame_note *note)
{
    xfer_request *request = request_find_for(peer, note->id, &awaiting_read);
    if (!request || request->in_transport)
        return;
    if (note->value && request->send.exposing_method && !request->send.notice)
        request->result.method = peer->info.method = request->send.exposing_method;
    request_end(request);
}
