#include "topology/distance.h"
#include "topology/devices.h"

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

/* How many bridges lie between the two, or -1 if the device is not below this bridge. */
static int bridges_between(hwloc_obj_t bridge, hwloc_obj_t device)
{
    int count = 0;
    for (hwloc_obj_t above = device->parent; above->type == HWLOC_OBJ_BRIDGE; above = above->parent, count++)
        if (above == bridge)
            return count;
    return -1;
}

static bool find_pci_route(hwloc_obj_t from, hwloc_obj_t to, struct route *route)
{
    int up = 0;
    for (hwloc_obj_t bridge = from->parent; bridge->type == HWLOC_OBJ_BRIDGE; bridge = bridge->parent, up++) {
        int down = bridges_between(bridge, to);
        if (down < 0)
            continue;
        /* A switch appears as one bridge for its upstream port, and below that one for each other port. */
        if (bridge->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_HOST)
            *route = (struct route){DISTANCE_HOST_BRIDGE, 0};
        else if (up <= 1 && down <= 1)
            *route = (struct route){DISTANCE_SWITCH, 0};
        else
            *route = (struct route){DISTANCE_NESTED_SWITCHES, (unsigned)(up + down)};
        return true;
    }
    return false;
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
    return find_cpu_route(topology, hwloc_get_non_io_ancestor_obj(topology, start)->cpuset,
                          hwloc_get_non_io_ancestor_obj(topology, nic)->cpuset);
}
