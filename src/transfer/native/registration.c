/* Registering a region with NICs, and taking it from them, at a moment of the caller's choosing. */
#include "transfer/method.h"

static int enter_own(xfer_region *handle, xfer_region **region)
{
    int status = handle_enter(handle, "the region", region);
    if (status || !(*region)->peer)
        return status;
    return agent_leave((*region)->agent, fail(-EINVAL, "the region is a peer's, and not your own"));
}

static int prepare(xfer_region *region, const xfer_peer *peer)
{
    if (region->withdrawn)
        return fail(-ESTALE, "the region is being closed");
    if (peer->refusal)
        return peer_refuse(peer);
    if (!peer_has_reached(peer, PEER_OPEN))
        return fail(-ENOTCONN, "peer %s is still connecting", peer->name);
    if (!peer->transfers.native)
        return region->device ? fail(-ENOTSUP, "no NIC moves GPU memory to peer %s", peer->name) : 0;
    const struct net *net = net_of(peer->transport);
    int status = 0;
    /* Not only the near ones: a transfer may need any other once a link has failed. */
    for (size_t link = 0; link < net->link_count && region->length && !status; link++) {
        struct provider_memory *memory;
        status = region_registration(region, net->links[link].port, &memory);
    }
    return status;
}

int xfer_region_prepare(xfer_region *region_handle, xfer_peer *peer_handle)
{
    xfer_region *region;
    xfer_peer *peer;
    int status = peer_handle ? enter_own(region_handle, &region) : fail_null("the peer");
    if (status)
        return status;
    status = peer_or_any(region->agent, peer_handle, &peer);
    return agent_leave(region->agent, status ? status : prepare(region, peer));
}

/* Only a NIC checks a key when it is used. */
static bool is_guarded_by_nics(const xfer_region *region)
{
    for (unsigned i = 0; i < region->registration_count; i++)
        if (region->registrations[i].memory && !region->registrations[i].port->traits.hardware_rma)
            return false;
    return holders_have_only_keys(region);
}

int xfer_region_abort(xfer_region *handle)
{
    xfer_region *region;
    int status = enter_own(handle, &region);
    if (status)
        return status;
    xfer_agent *agent = region->agent;
    if (region->uses || !is_guarded_by_nics(region))
        return agent_leave(agent, region_close_local(region, 0));
    region_destroy_local(region);
    return agent_leave(agent, 0);
}
