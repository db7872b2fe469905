/* Keys, the handles of peers' regions, and the calls that take either kind of region. */
#include "base/blob.h"
#include "base/sized.h"
#include "memory/region/region.h"
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define KEY_VERSION 1

struct WIRE key {
    struct blob_header header;
    uint64_t owner; /* its incarnation, so that a restarted peer never sees an old key */
    struct wire_region region;
};
_Static_assert(sizeof(struct key) == XFER_REGION_KEY_SIZE, "the key fills its bytes");

struct wire_region region_describe(const xfer_region *region)
{
    return (struct wire_region){region->id,
                                region->address,
                                region->length,
                                region->flags,
                                (uint8_t)region->memory,
                                region->allocated,
                                0};
}

void region_make_key(const xfer_region *region, void *bytes)
{
    uint64_t owner = region->peer ? region->peer->incarnation : control_incarnation(region->agent->control);
    *(struct key *)bytes = (struct key){.owner = owner, .region = region_describe(region)};
    blob_seal(bytes, XFER_REGION_KEY_SIZE, BLOB_KEY, KEY_VERSION);
}

static uint64_t map_key(const xfer_peer *peer, uint64_t id)
{
    return map_mix((uintptr_t)peer, id);
}

xfer_region *region_known(const xfer_peer *peer, uint64_t id)
{
    MAP_EACH (node, &peer->agent->regions.of_peers, map_key(peer, id)) {
        xfer_region *region = CONTAINER(node, xfer_region, node);
        if (region->peer == peer && region->id == id)
            return region;
    }
    return NULL;
}

int region_of_peer(xfer_peer *peer, const struct wire_region *described, xfer_region **found)
{
    xfer_region *region = region_known(peer, described->id);
    if (described->memory >= MEMORY_KINDS || described->length > UINT64_MAX - described->address)
        return fail(-EINVAL, "the key describes no memory");
    if (region) {
        struct wire_region known = region_describe(region);
        if (memcmp(&known, described, sizeof known) != 0)
            return fail(-EINVAL, "the key contradicts an earlier one of the same region");
    } else {
        region = malloc(sizeof *region);
        if (!region)
            return fail_memory();
        *region = (xfer_region){.agent = peer->agent,
                                .peer = peer_get(peer),
                                .id = described->id,
                                .address = described->address,
                                .length = described->length,
                                .flags = described->flags,
                                .memory = (xfer_memory)described->memory,
                                .allocated = described->allocated};
        list_append(&peer->regions.known, &region->list_node);
        map_add(&peer->agent->regions.of_peers, &region->node, map_key(peer, region->id));
    }
    region->uses++;
    *found = region;
    return 0;
}

int region_from_key(xfer_peer *peer, const void *bytes, size_t length, xfer_region **region)
{
    const struct key *key = bytes;
    int status = blob_verify(bytes, length, BLOB_KEY, KEY_VERSION);
    if (status)
        return status;
    if (length != sizeof *key || (!key->region.id && key->region.address))
        return fail(-EINVAL, "the key is malformed");
    if (key->owner != peer->incarnation)
        return fail(-ESTALE, "the key is not from peer %s: it is another agent's, or from before a restart",
                    peer->name);
    return region_of_peer(peer, &key->region, region);
}

void region_destroy_remote(xfer_region *region)
{
    xfer_peer *peer = region->peer;
    if (region->on_destroy)
        region->on_destroy(region);
    if (region->users_mapping)
        munmap(region->users_mapping, region->length);
    list_remove(&region->list_node);
    map_remove(&peer->agent->regions.of_peers, &region->node);
    free(region);
    peer_put(peer);
}

int region_open_remote(xfer_region *region, xfer_region **handle)
{
    if (!region->opens && !(region->slot = handle_open(region->agent, region))) {
        region_put(region);
        return -ENOMEM;
    }
    region->opens++;
    region->agent->regions.peers_handles++;
    *handle = handle_of(region->slot);
    return 0;
}

/* Requests and tables may keep the region, but opening it again then gives a new handle. */
void region_close_remote(xfer_region *region)
{
    if (!--region->opens) {
        handle_close(region->slot);
        region->slot = NULL;
    }
    region->agent->regions.peers_handles--;
    region_put(region);
}

int xfer_region_import(xfer_peer *handle, const void *key, size_t length, xfer_region **opened)
{
    xfer_peer *peer;
    xfer_region *region;
    int status = opened ? peer_enter(handle, &peer) : fail_null("the place for the region");
    if (status)
        return status;
    xfer_agent *agent = peer->agent;
    status = region_from_key(peer, key, length, &region);
    return agent_leave(agent, status ? status : region_open_remote(region, opened));
}

int xfer_region_query(xfer_region *handle, xfer_region_info *info)
{
    xfer_region *region;
    int status = sized_check(info, "xfer_region_info");
    if (status || (status = handle_enter(handle, "the region", &region)))
        return status;
    xfer_region_info ours = {.address = (void *)(uintptr_t)region->address,
                             .length = region->length,
                             .flags = region->flags,
                             .memory = region->memory,
                             .owner = region->peer ? handle_of(region->peer->slot) : NULL};
    region_make_key(region, ours.key);
    sized_write(info, &ours, sizeof ours);
    return agent_leave(region->agent, 0);
}

int xfer_region_close(xfer_region *handle, int timeout_ms)
{
    xfer_region *region;
    int status = handle_enter(handle, "the region", &region);
    if (status)
        return status;
    xfer_agent *agent = region->agent;
    if (region->peer)
        region_close_remote(region);
    else
        status = region_close_local(region, timeout_ms);
    return agent_leave(agent, status);
}
