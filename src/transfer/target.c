/* The other end of a transfer: finding the memory that a peer's frame refers to. */
#include "transfer/method.h"

size_t resolve_pieces(xfer_agent *agent, const struct wire_piece *wire, size_t count, unsigned right,
                      struct piece *pieces, int *status)
{
    xfer_region *region = NULL;
    for (size_t i = 0; i < count; i++) {
        bool as_before =
            region && wire[i].region == region->id && region_covers(region, wire[i].offset, wire[i].length);
        if (!as_before && !(region = region_resolve(agent, &wire[i], right, status)))
            return i;
        if (region->device && forbids_staging(agent)) {
            *status = -ENOTSUP;
            return i;
        }
        uint64_t address = wire[i].offset + (wire[i].region ? region->address : 0);
        pieces[i] = (struct piece){
            .local = (char *)(uintptr_t)address, .length = wire[i].length, .device = region->device};
    }
    *status = 0;
    return count;
}

xfer_request *rendezvous_send(const xfer_peer *peer, uint64_t id)
{
    xfer_request *send = request_find(peer->agent, id);
    bool readable = send && send->flags & PEER_MAY_READ && send->result.peer == peer &&
                    !send->result.status && !send->in_transport;
    return readable ? send : NULL;
}

const char *transfer_exposing_method(const xfer_request *send)
{
    EACH_METHOD (method, send->result.peer, can_expose)
        if (send->piece_count == 1 && method->can_expose(send))
            return method->name;
    return NULL;
}
