/* An endpoint's connection to each entry of its address vector, which is made when it is first used. */
#include "progress.h"

static void forget(struct route *route)
{
    if (route->connecting) {
        xfer_cancel(route->connecting);
        xfer_release(route->connecting);
    }
    *route = (struct route){0};
}

void routes_free(struct endpoint *endpoint)
{
    for (size_t i = 0; i < endpoint->route_count; i++)
        forget(&endpoint->routes[i]);
    free(endpoint->routes);
}

static bool make_room(struct endpoint *endpoint)
{
    size_t count = endpoint->addresses->room;
    struct route *routes = reallocarray(endpoint->routes, count, sizeof *routes);
    if (!routes)
        return false;
    memset(routes + endpoint->route_count, 0, (count - endpoint->route_count) * sizeof *routes);
    endpoint->routes = routes;
    endpoint->route_count = count;
    return true;
}

/* There is no peer to queue posts on until the listener has answered. After a failure, a post tries again. */
static int connect_by_name(struct endpoint *endpoint, struct route *route, const char *where)
{
    xfer_result result = {.size = sizeof result};
    int status =
        route->connecting ? 0 : xfer_connect_start(endpoint->agent->handle, where, NULL, &route->connecting);
    progress_make(endpoint->domain);
    if (!status && (status = xfer_wait(route->connecting, 0, &result)) == -EINPROGRESS)
        return -FI_EAGAIN;
    route->connecting = NULL;
    route->peer = status ? NULL : result.peer;
    return status ? report(status, "connect") : 0;
}

int route_connect(struct endpoint *endpoint, fi_addr_t address)
{
    if (!address_is_valid(endpoint->addresses, address))
        return -FI_EINVAL;
    if (address >= endpoint->route_count && !make_room(endpoint))
        return -FI_ENOMEM;
    const struct address *entry = &endpoint->addresses->entries[address];
    struct route *route = &endpoint->routes[address];
    if (route->removals != entry->removals)
        forget(route);
    route->removals = entry->removals;
    const char *where = name_in(entry->bytes);
    return where ? connect_by_name(endpoint, route, where)
                 : peers_connect(endpoint->agent, entry->bytes, &route->peer);
}

int route_check_connected(struct domain *domain, struct route *route)
{
    xfer_peer_info info = {.size = sizeof info};
    if (route->connected)
        return 0;
    progress_make(domain);
    route->connected = xfer_peer_query(route->peer, &info) || info.status != -EINPROGRESS;
    return route->connected ? 0 : -FI_EAGAIN;
}

int route_find_memory(struct route *route)
{
    int status = route->memory ? 0 : xfer_region_find(route->peer, NULL, 0, &route->memory);
    return status ? report(status, "reach a peer's memory") : 0;
}
