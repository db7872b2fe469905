/* Grants, at the owner of the region: each method adds what the peer needs, and the peer becomes a holder. */
#include "transfer/loan.h"
#include "transfer/method.h"

static xfer_region *requested_region(xfer_peer *peer, const struct frame_grant_request *request)
{
    int status;
    if (!(request->head.flags & FLAG_RENDEZVOUS))
        return region_resolve(peer->agent, &request->piece, request->head.count & RIGHTS, &status);
    const xfer_request *send = rendezvous_send(peer, request->piece.region);
    return send && send->send.exposing_method == method_names[METHOD_IPC]
               ? region_covering(peer->agent, (uintptr_t)send->pieces->local, send->send.length, XFER_READ)
               : NULL;
}

void on_grant_request(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_grant_request *request = frame;
    bool by_address = !request->piece.region || request->head.flags & FLAG_RENDEZVOUS, granted = false;
    xfer_region *region = requested_region(peer, request);
    const xfer_request *send = by_address ? NULL : rendezvous_send(peer, request->piece.region);
    struct grant_draft draft;
    (void)length;
    grant_draft_init(&draft);
    draft.frame.head.flags = by_address ? FLAG_BY_ADDRESS : 0;
    draft.frame.region.id = by_address ? 0 : request->piece.region;
    if (send && send_is_lent(send)) {
        loan_give(send, &draft);
    } else if (!region && !by_address) {
        draft.frame.head.status = -ESTALE;
    } else if (region && region->flags & RIGHTS) {
        EACH_METHOD (method, peer, give_grant)
            granted |= method->give_grant(peer, region, &draft);
    }
    if (granted) {
        draft.frame.head.status = holder_add_grant(peer, region, region->id, draft.has_gpu_handles);
        draft.frame.region = region_describe(region);
    }
    peer_send_frame(peer, &draft.frame, sizeof draft.frame, draft.keys,
                    draft.frame.head.status ? 0 : draft.keys_length);
}

void on_release(xfer_peer *peer, const struct frame_note *note)
{
    holder_release(peer, note->id, note->value, transfers_may_land_late(peer));
    loan_returned(peer, note->id);
}
