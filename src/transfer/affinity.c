/* Where a buffer's memory is, which decides among links that are not equally near. */
#include "topology/nearness.h"
#include "transfer/transfer.h"

static size_t origin_of(const xfer_peer *peer, const struct piece *piece, uint64_t offset)
{
    if (piece->device)
        return location_of_gpu(peer->net->links->port->topo, peer->agent->gpus.driver->pci(piece->device));
    return net_locate_host_memory(peer->net, piece->local + offset);
}

void aim_from_cursor(xfer_peer *peer, const struct cursor *cursor)
{
    if (!cursor_at_end(cursor))
        net_prefer_links(peer->net,
                         net_links_near(peer->net, origin_of(peer, cursor->piece, cursor->offset)));
}

uint32_t links_near_region(const xfer_peer *peer, xfer_region *region, const struct piece *piece)
{
    /* A NIC's operations are too many to ask for each. Pages that were never touched are nowhere yet. */
    if (!region->located) {
        region->origin = origin_of(peer, piece, 0);
        region->located = region->origin != LOCATION_UNKNOWN || region->registrations;
    }
    return net_links_near(peer->net, region->origin);
}
