/* Recognises NICs and GPUs among hwloc's objects. */
#pragma once
#include "topology/topology.h"

/* Of an OS device. One with an RDMA name stands for its interfaces too. */
bool is_nic(hwloc_obj_t device);
void describe_nic(hwloc_topology_t topology, hwloc_obj_t device, struct topo_nic *nic);
/* Whether one of its NICs goes by this interface. */
bool has_interface(hwloc_topology_t topology, const char *name);
bool has_rdma_device(hwloc_topology_t topology, const char *name);
/* This host's other interfaces and RDMA devices, as an array to free(). */
int find_further_nics(hwloc_topology_t topology, struct topo_nic **nics, size_t *count);

/* From "248a:0703:001e:39fe". */
uint64_t parse_guid(const char *text);
/* A number with up to one decimal, times `scale`. 0 unless it is 1 or more. */
uint64_t parse_scaled(const char *text, uint64_t scale);

/* Of a PCI device. */
bool is_gpu(hwloc_obj_t device);

/* The object itself, its parent, or NULL. */
hwloc_obj_t pci_device_of(hwloc_obj_t device);
/* Empty for a device that is not on PCI. */
void format_pci_address(hwloc_obj_t device, char address[PCI_ADDRESS_MAX]);

/* Adds to the OS devices what hwloc leaves out: port speeds, and Slingshot's RDMA names. */
void annotate_nics(hwloc_topology_t topology, const char *sysfs);
