/* Grants, at the owner of the region: each method adds what the peer needs, and the peer becomes a holder. */
#include "transfer/loan.h"
#include "transfer/method.h"
#include <stdlib.h>

struct deferred_grant {
    struct list node;
    xfer_peer *peer;
    struct frame_grant_request request;
};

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

static bool is_ready_to_grant(xfer_peer *peer, xfer_region *region)
{
    bool ready = true;
    EACH_METHOD (method, peer, is_ready_to_grant)
        ready &= method->is_ready_to_grant(peer, region);
    return ready;
}

static void defer(xfer_peer *peer, const struct frame_grant_request *request, bool is_lookup)
{
    struct deferred_grant *deferred = malloc(sizeof *deferred);
    if (!deferred) {
        peer_break(peer, -ENOMEM, "out of memory for its request for a grant");
        return;
    }
    *deferred = (struct deferred_grant){.peer = peer_get(peer), .request = *request};
    list_append(&peer->agent->transfers.deferred_grants, &deferred->node);
    peer->transfers.grants.lookups_deferred += is_lookup;
}

void grants_answer_deferred(xfer_agent *agent)
{
    struct list due;
    list_init(&due);
    list_splice(&due, &agent->transfers.deferred_grants);
    LIST_EACH (deferred, &due, struct deferred_grant, node)
        deferred->peer->transfers.grants.lookups_deferred = 0;
    while (!list_empty(&due)) {
        struct deferred_grant *deferred = LIST_POP(&due, struct deferred_grant, node);
        if (!deferred->peer->status)
            on_grant_request(deferred->peer, &deferred->request, sizeof deferred->request);
        peer_put(deferred->peer);
        free(deferred);
    }
}

void on_grant_request(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_grant_request *request = frame;
    bool by_address = !request->piece.region || request->head.flags & FLAG_RENDEZVOUS, granted = false;
    xfer_region *region = requested_region(peer, request);
    const xfer_request *send = by_address ? NULL : rendezvous_send(peer, request->piece.region);
    struct grant_draft draft;
    (void)length;
    /* Lookups are answered in order. */
    if ((by_address && peer->transfers.grants.lookups_deferred) ||
        (region && region->flags & RIGHTS && !is_ready_to_grant(peer, region))) {
        defer(peer, request, by_address);
        return;
    }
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
