#include "topology/place.h"
#include "topology/devices.h"
#include <errno.h>
#include <stdlib.h>

struct pci_place place_trace(hwloc_obj_t device)
{
    const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;
    struct pci_place place = {
        .domain = pci->domain, .bus = pci->bus, .device = pci->dev, .function = pci->func};
    hwloc_obj_t above = device->parent;
    unsigned depth = 0;
    for (; hwloc_obj_type_is_io(above->type); above = above->parent)
        depth += above->type == HWLOC_OBJ_BRIDGE;
    place.node = hwloc_bitmap_weight(above->nodeset) == 1 ? hwloc_bitmap_first(above->nodeset) : -1;
    place.depth = depth < BRIDGES_MAX ? depth : BRIDGES_MAX;
    for (above = device->parent; depth; above = above->parent)
        if (above->type == HWLOC_OBJ_BRIDGE && --depth < BRIDGES_MAX)
            place.bridges[depth] = above->gp_index;
    return place;
}

int place_assign(hwloc_topology_t topology, const struct pci_place *place)
{
    hwloc_obj_t device =
        hwloc_get_pcidev_by_busid(topology, place->domain, place->bus, place->device, place->function);
    if (!device)
        return 0;
    if (!device->userdata && !(device->userdata = malloc(sizeof *place)))
        return -ENOMEM;
    *(struct pci_place *)device->userdata = *place;
    return 1;
}

void places_forget(hwloc_topology_t topology)
{
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_pcidev(topology, device));) {
        free(device->userdata);
        device->userdata = NULL;
    }
}

const struct pci_place *place_assigned(hwloc_obj_t object)
{
    hwloc_obj_t device = pci_device_of(object);
    return device ? device->userdata : NULL;
}

hwloc_obj_t place_home(hwloc_topology_t topology, hwloc_obj_t object)
{
    const struct pci_place *place = place_assigned(object);
    hwloc_obj_t node = place && place->node >= 0
                           ? hwloc_get_numanode_obj_by_os_index(topology, (unsigned)place->node)
                           : NULL;
    return node ? node : hwloc_get_non_io_ancestor_obj(topology, object);
}
