/* How far a NIC is from a GPU or a NUMA node. */
#pragma once
#include "topology/topology.h"

struct route {
    enum distance distance;
    unsigned detour; /* orders the routes of one distance: more bridges, or another node of the socket */
};

struct route find_route(hwloc_topology_t topology, hwloc_obj_t start, hwloc_obj_t nic);
