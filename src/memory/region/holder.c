/* The peers that may reach one of our regions without us, and how to be sure that they have stopped. */
#include "memory/region/region.h"
#include <stdlib.h>
#include <string.h>

struct holder {
    struct map_node node;
    struct list region_node, peer_node;
    xfer_region *region;
    xfer_peer *peer;
    uint64_t grants; /* counted, since a release and a grant may cross */
    uint32_t mark;
    bool has_handles; /* GPU memory must not be freed until the peer has closed them */
};

static struct holder *find_holder(const xfer_peer *peer, uint64_t id)
{
    MAP_EACH (node, &peer->agent->holders, map_mix((uintptr_t)peer, id)) {
        struct holder *holder = CONTAINER(node, struct holder, node);
        if (holder->peer == peer && holder->region->id == id)
            return holder;
    }
    return NULL;
}

static int add_grant(xfer_peer *peer, xfer_region *region, bool with_handles)
{
    struct holder *holder = find_holder(peer, region->id);
    if (!holder) {
        holder = malloc(sizeof *holder);
        if (!holder)
            return -ENOMEM;
        *holder = (struct holder){.region = region, .peer = peer};
        map_add(&peer->agent->holders, &holder->node, map_mix((uintptr_t)peer, region->id));
        list_append(&region->holders, &holder->region_node);
        list_append(&peer->holders, &holder->peer_node);
    }
    holder->grants++;
    holder->has_handles |= with_handles;
    return 0;
}

static void drop(struct holder *holder)
{
    map_remove(&holder->peer->agent->holders, &holder->node);
    list_remove(&holder->region_node);
    list_remove(&holder->peer_node);
    free(holder);
}

/* Returns their length, or 0 if no link has one. */
static size_t export_keys(const struct net *net, xfer_region *region, unsigned char *keys)
{
    size_t length = 0;
    bool any = false;
    for (const struct net_link *link = net->links; link < net->links + net->link_count; link++) {
        const struct port *port = link->port;
        struct provider_memory *memory;
        int exported = 0;
        if (port->traits.rma_max && region->length && (!region->device || port->traits.gpu_direct) &&
            !(exported = region_registration(region, port, &memory)))
            exported = port->provider->export_key(port->handle, memory, keys + length + sizeof(uint16_t));
        if (exported < 0)
            log_line(net->hub->log, XFER_LOG_INFO, "a region is not reached natively: %s", xfer_error());
        uint16_t key_length = exported > 0 ? (uint16_t)exported : 0;
        memcpy(keys + length, &key_length, sizeof key_length);
        length += sizeof key_length + key_length;
        any |= key_length != 0;
    }
    return any ? length : 0;
}

/* A software provider checks no bounds, so its keys go only to peers of an agent that asked for it. */
static bool gives_grants(const xfer_peer *peer)
{
    enum rma_mode mode = peer->agent->settings.rma;
    return mode == RMA_NATIVE ||
           (mode == RMA_AUTO && (peer->shm || peer->net->links[0].port->traits.hardware_rma));
}

void on_attach(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_grant_request *attach = frame;
    struct frame_grant grant = {.head = {FRAME_GRANT, attach->piece.region ? 0 : FLAG_BY_ADDRESS, 0, -EPERM},
                                .region.id = attach->piece.region};
    unsigned char keys[LINKS_MAX * (sizeof(uint16_t) + PROVIDER_KEY_MAX)];
    size_t keys_length = 0;
    int status;
    (void)length;
    xfer_region *region =
        attach->head.flags & FLAG_RENDEZVOUS && peer->shm
            ? gpu_region_covering(peer->agent, attach->piece.offset, attach->piece.length)
            : region_resolve(peer->agent, &attach->piece, attach->head.count & RIGHTS, &status);
    bool offered = region && region->flags & RIGHTS;
    const struct memory_share *share = offered ? share_for(peer, region) : NULL;
    bool granted =
        offered && gives_grants(peer) && (peer->shm || (keys_length = export_keys(peer->net, region, keys)));
    if (granted || share) {
        grant.head.status = add_grant(peer, region, share);
        if (share && !grant.head.status)
            share_send(peer, share);
        grant.region = region_describe(region);
        grant.memfd = region->memfd;
    }
    outbox_frame(peer, &grant, sizeof grant, keys, grant.head.status ? 0 : keys_length);
}

void on_release(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_note *note = frame;
    struct holder *holder = find_holder(peer, note->id);
    (void)length;
    if (!holder)
        return;
    holder->grants -= note->value < holder->grants ? note->value : holder->grants;
    if (!holder->grants && !peer->fences_owed)
        drop(holder);
}

static void settle(struct timer *timer)
{
    xfer_peer *peer = CONTAINER(timer, xfer_peer, settle);
    size_t owed = peer->fences_owed;
    net_hub_drain(&peer->agent->net);
    peer->fences_owed -= owed;
    outbox_note(peer, (struct frame_head){.type = FRAME_FENCED}, 0, owed);
    LIST_EACH (holder, &peer->holders, struct holder, peer_node)
        if (!holder->grants && !peer->fences_owed)
            drop(holder);
}

/* Served writes came before this frame, but a software provider's operations may still lie in a socket. */
void on_fence(xfer_peer *peer, const void *frame, size_t length)
{
    (void)length;
    if (((const struct frame_note *)frame)->value) {
        gpus_settle(&peer->agent->gpus);
        outbox_note(peer, (struct frame_head){.type = FRAME_FENCED}, 0, 1);
        return;
    }
    peer->fences_owed++;
    timer_set(&peer->agent->loop.timers, &peer->settle, clock_now() + NATIVE_SETTLE_TIME, settle);
}

void holders_revoke(xfer_region *region)
{
    LIST_EACH (holder, &region->holders, struct holder, region_node) {
        xfer_peer *peer = holder->peer;
        if (peer->shm)
            holder->mark = shm_revoke(peer->shm);
        outbox_note(peer, (struct frame_head){.type = FRAME_REVOKE, .flags = peer->shm ? FLAG_REVOKES : 0},
                    region->id, 0);
    }
}

bool holders_are_done(xfer_region *region)
{
    LIST_EACH (holder, &region->holders, struct holder, region_node)
        if (holder->peer->shm && !holder->has_handles && shm_access_is_over(holder->peer->shm, holder->mark))
            drop(holder);
    return list_empty(&region->holders);
}

int holders_refuse_close(xfer_region *region)
{
    return fail(-EBUSY, "peer %s may still reach the region: it is stopped, or makes no progress",
                LIST_FIRST(&region->holders, struct holder, region_node)->peer->name);
}

void holders_drop_for_peer(xfer_peer *peer)
{
    LIST_EACH (holder, &peer->holders, struct holder, peer_node)
        drop(holder);
}

void holders_drop_for_region(xfer_region *region)
{
    LIST_EACH (holder, &region->holders, struct holder, region_node)
        drop(holder);
}
