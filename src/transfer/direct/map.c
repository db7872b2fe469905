/* Giving the user the mapping through which the direct method reaches a peer's region. */
#include "transfer/grant.h"

static bool is_answered(void *argument)
{
    xfer_region *region = argument;
    const xfer_peer *peer = region->peer;
    if (peer->refusal)
        return true;
    if (!peer->transport)
        return false;
    const struct method *const *method = peer->transfers.methods;
    while (*method && *method != &direct_method)
        method++;
    if (*method)
        grant_request(region);
    return region->grant.state != GRANT_REQUESTED;
}

static int map(xfer_region *region, int timeout_ms)
{
    xfer_peer *peer = region->peer;
    if (!region->allocated || !region->length || region->memory != XFER_MEMORY_HOST)
        return fail(-ENOTSUP, "only host memory from xfer_allocate can be mapped, and none that is empty");
    if (!(region->flags & XFER_READ))
        return fail(-EACCES, "a region that may not be read cannot be mapped");
    if (!loop_wait(&region->agent->loop, is_answered, region, timeout_ms))
        return fail(-EINPROGRESS, "peer %s has not answered yet", peer->name);
    if (peer->refusal)
        return peer_refuse(peer);
    if (region->grant.stale)
        return fail(-ESTALE, "peer %s has closed the region", peer->name);
    if (!region->grant.mapping)
        return fail(-ENOTSUP,
                    "the memory of peer %s cannot be mapped: that needs shm, and no XFER_RMA=served",
                    peer->name);
    region->users_mapping = region->grant.mapping;
    return 0;
}

int xfer_region_map(xfer_region *handle, int timeout_ms, void **address)
{
    xfer_region *region;
    int status =
        address ? handle_enter(handle, "the region", &region) : fail_null("the place for the address");
    if (status)
        return status;
    xfer_agent *agent = region->agent;
    if (!region->peer)
        return agent_leave(agent, fail(-EINVAL, "only a peer's region can be mapped"));
    region->uses++; /* since the wait drops the lock */
    status = map(region, timeout_ms);
    if (!status)
        *address = region->users_mapping;
    region_put(region);
    return agent_leave(agent, status);
}
