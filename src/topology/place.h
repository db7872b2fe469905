/* Where a PCI device is: as hwloc found it, or as a topology file corrects that. */
#pragma once
#include "module/layout.h"
#include <hwloc.h>
#include <stdbool.h>

/* By hwloc's own tree. */
struct pci_place place_trace(hwloc_obj_t device);
/* Gives a place to the device that has its address. Returns 1, 0 if there is no such device, or -ENOMEM. */
int place_assign(hwloc_topology_t topology, const struct pci_place *place);
void places_forget(hwloc_topology_t topology);

/* These take any object. */
/* The place that its PCI device was given, or NULL. */
const struct pci_place *place_assigned(hwloc_obj_t object);
/* The object whose CPUs and memory are near it. */
hwloc_obj_t place_home(hwloc_topology_t topology, hwloc_obj_t object);
