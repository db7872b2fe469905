#include "topology/distance.h"
#include "topology/devices.h"
#include "topology/place.h"

const char *distance_name(enum distance distance)
{
    static const char *const names[] = {
        [DISTANCE_SWITCH] = "switch",
        [DISTANCE_NESTED_SWITCHES] = "nested-switches",
        [DISTANCE_HOST_BRIDGE] = "host-bridge",
        [DISTANCE_SOCKET] = "socket",
        [DISTANCE_CROSS_SOCKET] = "cross-socket",
    };
    return names[distance];
}

/* False if the two are below different host bridges. */
static bool find_bridge_route(const struct pci_place *from, const struct pci_place *to, struct route *route)
{
    unsigned shared = 0;
    while (shared < from->depth && shared < to->depth && from->bridges[shared] == to->bridges[shared])
        shared++;
    unsigned up = from->depth - shared, down = to->depth - shared;
    if (shared == 1)
        *route = (struct route){DISTANCE_HOST_BRIDGE, 0};
    else if (up <= 1 && down <= 1)
        *route = (struct route){DISTANCE_SWITCH, 0};
    else
        *route = (struct route){DISTANCE_NESTED_SWITCHES, up + down};
    return shared;
}

/* A file's bridges cannot be compared with the machine's, so it must place both devices or neither. */
static bool find_pci_route(hwloc_obj_t from, hwloc_obj_t to, struct route *route)
{
    const struct pci_place *given[] = {place_assigned(from), place_assigned(to)};
    if (given[0] || given[1])
        return given[0] && given[1] && find_bridge_route(given[0], given[1], route);
    struct pci_place found[] = {place_trace(from), place_trace(to)};
    return find_bridge_route(&found[0], &found[1], route);
}

static struct route find_cpu_route(hwloc_topology_t topology, hwloc_const_cpuset_t from,
                                   hwloc_const_cpuset_t to)
{
    /* A NIC of unknown place is near every CPU, and so falls between the near ones and the far ones. */
    if (hwloc_bitmap_intersects(from, to))
        return (struct route){DISTANCE_SOCKET, hwloc_bitmap_isincluded(to, from) ? 0 : 1};
    hwloc_obj_t package = NULL;
    while ((package = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PACKAGE, package)))
        if (hwloc_bitmap_intersects(package->cpuset, from) && hwloc_bitmap_intersects(package->cpuset, to))
            return (struct route){DISTANCE_SOCKET, 2};
    return (struct route){DISTANCE_CROSS_SOCKET, 0};
}

struct route find_route(hwloc_topology_t topology, hwloc_obj_t start, hwloc_obj_t nic)
{
    hwloc_obj_t from = pci_device_of(start), to = pci_device_of(nic);
    struct route route;
    if (from && to && find_pci_route(from, to, &route))
        return route;
    return find_cpu_route(topology, place_home(topology, start)->cpuset, place_home(topology, nic)->cpuset);
}
