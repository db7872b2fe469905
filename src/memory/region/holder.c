/* Holders: the peers that have a grant of one of our regions. The region cannot close while any of them may
 * still reach it. */
#include "memory/region/registration.h"
#include <stdlib.h>
#include <sys/param.h>

struct holder {
    struct map_node node;
    struct list region_node, peer_node;
    xfer_region *region;
    xfer_peer *peer;
    uint64_t id;
    uint64_t grants;      /* counted, since a release and a grant may cross */
    uint32_t mark;        /* from the transport's `revoke` */
    bool has_gpu_handles; /* GPU memory must not be freed until the peer has closed them */
    bool abandoned;       /* it is a loan whose send has ended */
};

static struct holder *find_holder(const xfer_peer *peer, uint64_t id)
{
    MAP_EACH (node, &peer->agent->regions.holders, map_mix((uintptr_t)peer, id)) {
        struct holder *holder = CONTAINER(node, struct holder, node);
        if (holder->peer == peer && holder->id == id)
            return holder;
    }
    return NULL;
}

int holder_add_grant(xfer_peer *peer, xfer_region *region, uint64_t id, bool with_gpu_handles)
{
    struct holder *holder = find_holder(peer, id);
    if (!holder) {
        holder = malloc(sizeof *holder);
        if (!holder)
            return -ENOMEM;
        *holder = (struct holder){.region = region, .peer = peer, .id = id};
        map_add(&peer->agent->regions.holders, &holder->node, map_mix((uintptr_t)peer, id));
        list_append(&region->holders, &holder->region_node);
        list_append(&peer->regions.holders, &holder->peer_node);
    }
    holder->grants++;
    holder->has_gpu_handles |= with_gpu_handles;
    return 0;
}

xfer_region *holder_region(const xfer_peer *peer, uint64_t id)
{
    const struct holder *holder = find_holder(peer, id);
    return holder && holder->grants ? holder->region : NULL;
}

static void drop(struct holder *holder)
{
    map_remove(&holder->peer->agent->regions.holders, &holder->node);
    list_remove(&holder->region_node);
    list_remove(&holder->peer_node);
    region_close_if_transient(holder->region);
    free(holder);
}

void holder_release(xfer_peer *peer, uint64_t id, uint64_t grants, bool keep)
{
    struct holder *holder = find_holder(peer, id);
    if (!holder)
        return;
    holder->grants -= MIN(grants, holder->grants);
    if (!holder->grants && (!keep || holder->region->transient))
        drop(holder);
}

void holder_abandon(xfer_peer *peer, uint64_t id, bool may_deregister)
{
    struct holder *holder = find_holder(peer, id);
    if (!holder)
        return;
    xfer_region *region = holder->region;
    if (region->transient) {
        drop(holder);
        return;
    }
    holder->abandoned = true;
    if (!may_deregister || region->uses)
        return;
    /* Sends are abandoned oldest first, so a search from the newest ends at once. */
    for (struct list *node = region->holders.prev; node != &region->holders; node = node->prev)
        if (!CONTAINER(node, struct holder, region_node)->abandoned)
            return;
    region_deregister(region);
    holders_drop_for_region(region);
}

void holders_drop_released(xfer_peer *peer)
{
    LIST_EACH (holder, &peer->regions.holders, struct holder, peer_node)
        if (!holder->grants)
            drop(holder);
}

bool peer_is_a_holder(const xfer_peer *peer)
{
    return !list_empty(&peer->regions.holders);
}

void holders_revoke(xfer_region *region)
{
    LIST_EACH (holder, &region->holders, struct holder, region_node)
        holder->mark = peer_send_revocation(holder->peer, FRAME_REVOKE, holder->id);
}

/* A transport that can see the peer's copies needs no reply from the peer, which may be stopped. */
static bool is_seen_to_be_done(const struct holder *holder)
{
    struct transport *transport = holder->peer->transport;
    return transport && transport->kind->access_is_over && !holder->has_gpu_handles &&
           transport->kind->access_is_over(transport, holder->mark) &&
           !(holder->region->device && transport->kind->is_accessed(transport));
}

bool holders_are_done(xfer_region *region)
{
    LIST_EACH (holder, &region->holders, struct holder, region_node)
        if (is_seen_to_be_done(holder))
            drop(holder);
    return list_empty(&region->holders);
}

bool holders_have_only_keys(const xfer_region *region)
{
    LIST_EACH (holder, &region->holders, struct holder, region_node)
        if (holder->has_gpu_handles || !holder->peer->transport ||
            holder->peer->transport->kind->access_is_over)
            return false;
    return true;
}

int holders_refuse_close(xfer_region *region)
{
    return fail(-EBUSY, "peer %s may still reach the region: it is stopped, or makes no progress",
                LIST_FIRST(&region->holders, struct holder, region_node)->peer->name);
}

void holders_drop_for_peer(xfer_peer *peer)
{
    LIST_EACH (holder, &peer->regions.holders, struct holder, peer_node)
        drop(holder);
}

void holders_drop_for_region(xfer_region *region)
{
    LIST_EACH (holder, &region->holders, struct holder, region_node)
        drop(holder);
}
