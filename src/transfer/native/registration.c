/* Registering a region with NICs, and taking it from them, at a moment of the caller's choosing. */
#include "transfer/native/native.h"

static int enter_own(xfer_region *handle, xfer_region **region)
{
    int status = handle_enter(handle, "the region", region);
    if (status || !(*region)->peer)
        return status;
    return agent_leave((*region)->agent, fail(-EINVAL, "the region is a peer's, and not your own"));
}

struct preparation {
    xfer_agent *agent;
    xfer_region *region; /* handles, since the wait drops the lock */
    xfer_peer *peer;
    bool has_begun;
    int status;
};

static int prepare(xfer_region *region, const xfer_peer *peer, bool has_begun)
{
    if (region->withdrawn)
        return fail(-ESTALE, "the region is being closed");
    if (peer->refusal)
        return peer_refuse(peer);
    if (!peer_has_reached(peer, PEER_OPEN))
        return fail(-ENOTCONN, "peer %s is still connecting", peer->name);
    if (!peer->transfers.native)
        return region->device ? fail(-ENOTSUP, "no NIC moves GPU memory to peer %s", peer->name) : 0;
    struct net *net = net_of(peer->transport);
    /* Such an agent must not call the driver later, when a failure or a far peer needs another NIC. */
    bool on_all = region->device && region->agent->settings.flags & XFER_NIC_ONLY;
    uint32_t near = !region->length ? 0 : on_all ? EVERY_LINK : links_to_register_on(peer, region);
    net_want_links(net, near);
    uint32_t open = net->awaited_links;
    for (size_t link = 0; link < net->link_count; link++)
        open |= (uint32_t)(net->links[link].port != NULL) << link;
    near = !near || near & open ? near & open : open;
    int outcome = 0;
    for (size_t link = 0; link < net->link_count; link++) {
        struct port *port = net->links[link].port;
        struct provider_memory *memory;
        if (!(near >> link & 1))
            continue;
        int status = !port       ? -EINPROGRESS
                     : has_begun ? region_register_unless_failed(region, port, &memory)
                                 : region_register(region, port, &memory);
        if (status && status != -EINPROGRESS)
            return status;
        outcome = status ? status : outcome;
    }
    return outcome;
}

static bool is_prepared(void *argument)
{
    struct preparation *work = argument;
    xfer_region *region = handle_object(work->region);
    xfer_peer *peer;
    work->status = region ? peer_or_any(work->agent, work->peer, &peer)
                          : handle_refuse(NULL, work->region, "the region");
    if (region && !work->status)
        work->status = prepare(region, peer, work->has_begun);
    work->has_begun = true;
    return work->status != -EINPROGRESS;
}

int xfer_region_prepare(xfer_region *handle, xfer_peer *peer, int timeout_ms)
{
    xfer_region *region;
    int status = peer ? enter_own(handle, &region) : fail_null("the peer");
    if (status)
        return status;
    struct preparation work = {.agent = region->agent, .region = handle, .peer = peer};
    if (!loop_wait(&work.agent->loop, is_prepared, &work, timeout_ms))
        work.status = fail(-ETIMEDOUT, "the region is still being registered after %d ms", timeout_ms);
    return agent_leave(work.agent, work.status);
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
    if (region->uses || gpu_region_is_copied(region) || region_is_being_registered(region) ||
        !is_guarded_by_nics(region))
        return agent_leave(agent, region_close_local(region, 0));
    region_destroy_local(region);
    return agent_leave(agent, 0);
}
