/* Choosing among NICs by where they are. These are pure functions. A NIC that the topology lacks is NULL, and
 * comes after all others. */
#pragma once
#include "topology/topology.h"

#define LOCATION_UNKNOWN SIZE_MAX
/* The grade of a virtual interface beside a better one, over which it probably runs. It is greater than the
 * sum of any two other grades. */
#define GRADE_OVERLAY UINT8_MAX

size_t location_of_node(const struct topo *topo, int node);
/* The address may be in any letter case, and have a longer domain, as CUDA's have. */
size_t location_of_gpu(const struct topo *topo, const char *pci);

/* A bit for each of the best of up to 32 NICs, for a buffer at this location. All are best for an unknown
 * one.
 */
uint32_t nearest_nics(const struct topo *topo, size_t location, const struct topo_nic *const *nics,
                      size_t count);
/* 0 if it is among the best of these NICs for some location, and higher the less it deserves to be a link. */
uint8_t nic_grade(const struct topo *topo, const struct topo_nic *nic, const struct topo_nic *const *nics,
                  size_t count);
/* The allowed CPUs that are near any of the NICs, or if there is none all the allowed. */
cpu_set_t cpus_near(const cpu_set_t *allowed, const struct topo_nic *const *nics, size_t count);
