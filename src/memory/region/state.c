/* The region layer's part of each agent and peer. */
#include "memory/region/region.h"

static void for_each_map(struct agent_regions *regions, void (*act)(struct map *))
{
    act(&regions->by_id);
    act(&regions->by_name);
    act(&regions->holders);
    act(&regions->of_peers);
}

void regions_open(xfer_agent *agent)
{
    agent->regions.known_host.end = uses_gpu_drivers(agent) ? 0 : UINT64_MAX;
    list_init(&agent->regions.own);
    list_init(&agent->regions.finders);
    offloads_init(&agent->regions.offloads, &agent->loop);
    for_each_map(&agent->regions, map_init);
}

void regions_close(xfer_agent *agent)
{
    LIST_EACH (region, &agent->regions.own, xfer_region, list_node)
        region_destroy_local(region);
    for_each_map(&agent->regions, map_free);
}

void regions_init_peer(xfer_peer *peer)
{
    list_init(&peer->regions.known);
    list_init(&peer->regions.holders);
    list_init(&peer->regions.finder_node);
}

void regions_end_peer(xfer_peer *peer)
{
    list_remove(&peer->regions.finder_node);
}

void regions_close_handles(xfer_peer *peer)
{
    peer_get(peer);
    LIST_EACH (region, &peer->regions.known, xfer_region, list_node)
        for (size_t opens = region->opens; opens; opens--)
            region_close_remote(region);
    peer_put(peer);
}
