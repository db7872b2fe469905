#include "transfer/affinity.h"
#include "memory/region/pages.h"
#include "topology/nearness.h"

static size_t location_of(const struct net *net, const struct piece *piece, uint64_t offset)
{
    if (piece->device)
        return location_of_gpu(net->links->port->topo, device_pci(piece->device));
    return net_locate_host_memory(net, piece->local + offset);
}

uint32_t links_near_piece(const struct net *net, const struct piece *piece, uint64_t offset)
{
    return net_links_near(net, location_of(net, piece, offset));
}

uint32_t links_near_region(const struct net *net, xfer_region *region, const struct piece *piece)
{
    /* Asking the kernel for each operation would cost too much. But a page that was never touched is on no
     * node yet. A NIC is about to pin it anyway, and otherwise we ask again until it is registered. */
    if (!region->located) {
        if (!piece->device && region->length && net->links->port->traits.hardware_rma)
            fault_in_page((uintptr_t)piece->local);
        region->location = location_of(net, piece, 0);
        region->located = region->location != LOCATION_UNKNOWN || region->registrations;
    }
    return net_links_near(net, region->location);
}
