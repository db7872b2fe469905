/* Which link joins two regions: best of all, one from a NIC near the local region to one near the remote. */
#include "transfer/native/paths.h"
#include <stdlib.h>

/* The place of the bit that is n-th in the set, counting round and round. */
static size_t nth_link(uint32_t links, size_t n)
{
    if (links & (links - 1))
        for (n %= (size_t)__builtin_popcount(links); n; n--)
            links &= links - 1;
    return (size_t)__builtin_ctz(links);
}

/* A message's own buffer is registered anew with each NIC that it takes, which a short one does not repay. */
static uint32_t narrow_for(const struct net *net, const xfer_region *region, uint32_t links)
{
    if (usually(!region->transient) || region->length >= STRIPED_MESSAGE_MIN)
        return links;
    uint32_t usable = 0;
    for (size_t link = 0; link < net->link_count; link++)
        usable |= (uint32_t)net->links[link].usable << link & links;
    return usable ? 1U << nth_link(usable, map_mix(region->address, 0) >> 32) : links;
}

uint32_t links_to_register_on(const xfer_peer *peer, xfer_region *region)
{
    const struct net *net = net_of(peer->transport);
    struct piece start = {.local = (char *)(uintptr_t)region->address, .device = region->device};
    if (!net->links->port->traits.hardware_rma)
        return EVERY_LINK;
    return narrow_for(net, region, net->nearest ? links_near_region(net, region, &start) : EVERY_LINK);
}

/* Each NIC of `here` has one partner in `there`, so that a pair of regions takes few endpoints. */
static struct net_link *choose_cross(struct net *net, uint32_t here, uint32_t there, size_t length,
                                     bool *awaited)
{
    struct net_link *best = NULL;
    for (size_t n = 0; here; here &= here - 1, n++) {
        size_t from = (size_t)__builtin_ctz(here), to = nth_link(there, n);
        bool ends_work = net->links[from].usable && net->links[to].usable;
        *awaited |= (net->awaited_links >> from | net->awaited_links >> to) & 1;
        best = net_sooner_link(best, ends_work ? net_cross(net, from, to, awaited) : NULL, length);
    }
    return best;
}

static struct native_path *path_of(struct peer_native *native, struct net_link *link)
{
    if (usually(link->native) || !(link->native = malloc(sizeof *link->native)))
        return link->native;
    struct native_path *path = link->native;
    path->link = link;
    window_init(&path->window, link->port->traits.hardware_rma ? NIC_WINDOW_BYTES : NATIVE_WINDOW_BYTES,
                WINDOW_MOST);
    path->window.unit = NIC_OP_MAX;
    wait_queue_init(&path->waiting);
    path->waiting.has_own_turn = true;
    list_append(&native->paths, &path->node);
    return path;
}

/* The other links that the transfer may take are not left to wait their turn. */
static int find_memory(struct net *net, struct route *route, const struct net_link *link, uint32_t others)
{
    int status = region_memory_for(route->local, link->port, &route->memory);
    if (status != -EINPROGRESS)
        return status ? -ENOKEY : 0;
    struct provider_memory *memory;
    for (size_t other = 0; other < net->link_count; other++)
        if (others >> other & 1 && net->links[other].usable)
            region_memory_for(route->local, net->links[other].port, &memory);
    route->park_on = &region_registration_queues(route->local, link->port)->parked;
    return status;
}

int route_find(struct peer_native *native, struct route *route, const struct piece *piece, size_t length,
               bool write)
{
    struct net *net = native->net;
    const struct region_keys *keys = route->remote->grant.keys;
    route->park_on = &native->without_path;
    if (!keys)
        return -ENOKEY;
    uint32_t here = net->nearest ? links_near_region(net, route->local, piece) : EVERY_LINK;
    uint32_t there = keys->near, links = here & there;
    struct net_link *link = NULL;
    net_want_links(net, links ? links : here | there);
    if (!links && net->links->port->traits.hardware_rma) {
        bool awaited = false;
        here = narrow_for(net, route->local, here);
        link = choose_cross(net, here, there, length, &awaited);
        if (!link && awaited)
            return -EINPROGRESS;
    }
    /* On a rail one end is far. That should be the one that is written, since a NIC waits for each of its
     * reads across the host, but not for its writes. */
    if (!links)
        links = link || write ? here : there;
    links = narrow_for(net, route->local, links);
    if (!link && links & net->awaited_links && net_awaits_links(net, links))
        return -EINPROGRESS;
    if (!link)
        link = net_choose_link(net, links, length);
    if (link && keys->refused >> link->to & 1)
        link = net_choose_link(net, there, length);
    if (!link)
        return -EAGAIN;
    route->is_one_of_several = net_is_striped(net) && links != 1U << link->from;
    /* The key is requested first, so that both ends register at the same time. */
    int status = key_for_link(route->remote, link, &route->key);
    if (status == -EINPROGRESS && clock_now() < keys->awaited_until)
        return find_memory(net, route, link, links) == -EINPROGRESS ? -EINPROGRESS : -EAGAIN;
    if (status == -EINPROGRESS && (link = net_choose_link(net, there, length)))
        status = key_for_link(route->remote, link, &route->key);
    if (status || (status = find_memory(net, route, link, links)))
        return status;
    return (route->path = path_of(native, link)) ? 0 : -ENOMEM;
}
