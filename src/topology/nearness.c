#include "topology/nearness.h"
#include <limits.h>
#include <string.h>
#include <sys/param.h>

#define GRADE_PENALTY 64U

size_t location_of_node(const struct topo *topo, int node)
{
    for (size_t i = 0; i < topo->node_count; i++)
        if ((int)topo->nodes[i].id == node)
            return topo->gpu_count + i;
    return LOCATION_UNKNOWN;
}

static const char *without_zeros(const char *pci)
{
    return pci + strspn(pci, "0");
}

size_t location_of_gpu(const struct topo *topo, const char *pci)
{
    for (size_t i = 0; i < topo->gpu_count; i++)
        if (strcasecmp(without_zeros(topo->gpus[i].pci), without_zeros(pci)) == 0)
            return i;
    return LOCATION_UNKNOWN;
}

static unsigned tier_of(const struct topo *topo, size_t location, const struct topo_nic *nic)
{
    for (size_t i = 0; location != LOCATION_UNKNOWN && i < topo->nic_count; i++)
        if (topo_ranking(topo, location)[i].nic == nic)
            return topo_ranking(topo, location)[i].tier;
    return UINT_MAX;
}

uint32_t nearest_nics(const struct topo *topo, size_t location, const struct topo_nic *const *nics,
                      size_t count)
{
    uint32_t nearest = 0;
    unsigned best = UINT_MAX;
    for (size_t i = 0; i < count; i++) {
        unsigned tier = tier_of(topo, location, nics[i]);
        if (tier < best)
            nearest = 0;
        if (tier <= best)
            nearest |= (uint32_t)1 << i;
        best = MIN(best, tier);
    }
    return nearest;
}

/* Rivals are of one fabric, and to TCP it is all the same whether a NIC could also do RDMA. */
static bool is_comparable(const struct topo_nic *a, const struct topo_nic *b)
{
    return MAX(a->class, NIC_ETHERNET) == MAX(b->class, NIC_ETHERNET);
}

/* A management port may be the nearest NIC of its socket, but crossing sockets costs far less than this. */
static bool is_outpaced(const struct topo_nic *nic, const struct topo_nic *const *nics, size_t count)
{
    for (size_t i = 0; nic && nic->speed_mbps && i < count; i++)
        if (nics[i] && is_comparable(nics[i], nic) && nics[i]->speed_mbps >= FAR_SLOWER * nic->speed_mbps)
            return true;
    return false;
}

uint8_t nic_grade(const struct topo *topo, const struct topo_nic *nic, const struct topo_nic *const *nics,
                  size_t count)
{
    unsigned grade = GRADE_PENALTY - 1;
    for (size_t location = 0; location < topo_location_count(topo); location++) {
        unsigned own = tier_of(topo, location, nic), better = 0;
        for (size_t i = 0; i < count; i++)
            better += tier_of(topo, location, nics[i]) < own && !is_outpaced(nics[i], nics, count);
        grade = MIN(grade, better);
    }
    if (grade && nic && nic->class == NIC_VIRTUAL)
        return GRADE_OVERLAY;
    return (uint8_t)(is_outpaced(nic, nics, count) ? grade + GRADE_PENALTY : grade);
}

cpu_set_t cpus_near(const cpu_set_t *allowed, const struct topo_nic *const *nics, size_t count)
{
    cpu_set_t near;
    CPU_ZERO(&near);
    for (size_t i = 0; i < count; i++)
        if (nics[i])
            CPU_OR(&near, &near, &nics[i]->cpus);
    CPU_AND(&near, &near, allowed);
    return CPU_COUNT(&near) ? near : *allowed;
}
