/* Grants, at the owner of the region: each method adds what the peer needs, and the peer becomes a holder. */
#include "transfer/method.h"

static xfer_region *requested_region(xfer_peer *peer, const struct frame_grant_request *request)
{
    int status;
    if (!(request->head.flags & FLAG_RENDEZVOUS))
        return region_resolve(peer->agent, &request->piece, request->head.count & RIGHTS, &status);
    const xfer_request *send = rendezvous_send(peer, request->piece.region);
    return send && send->send.exposing_method
               ? gpu_region_covering(peer->agent, (uintptr_t)send->pieces->local, send->send.length)
               : NULL;
}

void on_grant_request(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_grant_request *request = frame;
    bool by_address = !request->piece.region || request->head.flags & FLAG_RENDEZVOUS, granted = false;
    xfer_region *region = requested_region(peer, request);
    struct grant_draft draft; /* too large to clear */
    (void)length;
    draft.frame = (struct frame_grant){.head = {FRAME_GRANT, by_address ? FLAG_BY_ADDRESS : 0, 0, -EPERM},
                                       .region.id = by_address ? 0 : request->piece.region};
    draft.has_gpu_handles = false;
    draft.keys_length = 0;
    if (region && region->flags & RIGHTS) {
        EACH_METHOD (method, peer, give_grant)
            granted |= method->give_grant(peer, region, &draft);
    }
    if (granted) {
        draft.frame.head.status = holder_add_grant(peer, region, draft.has_gpu_handles);
        draft.frame.region = region_describe(region);
    }
    peer_send_frame(peer, &draft.frame, sizeof draft.frame, draft.keys,
                    draft.frame.head.status ? 0 : draft.keys_length);
}

void on_release(xfer_peer *peer, const struct frame_note *note)
{
    holder_release(peer, note->id, note->value, transfers_may_land_late(peer));
}
