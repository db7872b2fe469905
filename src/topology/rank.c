#include "base/error.h"
#include "topology/devices.h"
#include "topology/distance.h"
#include <stdlib.h>
#include <string.h>

struct candidate {
    const struct topo_nic *nic;
    struct route route;
};

/* Working memory. The arrays of NICs are parallel to topo->nics. */
struct ranker {
    hwloc_topology_t topology;
    struct topo *topo;
    hwloc_obj_t *nics, *gpus;
    size_t placed; /* how many NICs have an object */
    const struct topo_nic *further;
    size_t further_count;
    struct candidate *candidates;
    unsigned *loads;
};

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_nearness(const struct candidate *a, const struct candidate *b)
{
    int order = COMPARE(a->nic->class, b->nic->class);
    if (!order)
        order = COMPARE(a->route.distance, b->route.distance);
    return order ? order : COMPARE(a->route.detour, b->route.detour);
}

static bool shares_tier(const struct candidate *first, const struct candidate *later)
{
    uint64_t fastest = first->nic->speed_mbps, speed = later->nic->speed_mbps;
    return compare_nearness(first, later) == 0 && (speed == fastest || speed > fastest / FAR_SLOWER);
}

static bool is_tie(const struct topo_rank *a, const struct topo_rank *b)
{
    return a->tier == b->tier && a->nic->speed_mbps == b->nic->speed_mbps;
}

static int compare_candidates(const void *left, const void *right)
{
    const struct candidate *a = left, *b = right;
    int order = compare_nearness(a, b);
    if (!order)
        order = COMPARE(b->nic->speed_mbps, a->nic->speed_mbps);
    return order ? order : COMPARE(a->nic, b->nic);
}

static int compare_devices(const void *left, const void *right)
{
    hwloc_obj_t a = *(const hwloc_obj_t *)left, b = *(const hwloc_obj_t *)right;
    char a_address[PCI_ADDRESS_MAX], b_address[PCI_ADDRESS_MAX];
    format_pci_address(a, a_address);
    format_pci_address(b, b_address);
    int order = strcmp(a_address, b_address);
    return order || !a->name || !b->name ? order : strverscmp(a->name, b->name);
}

/* Never NULL for a count of 0. */
static void *allocate(size_t count, size_t size)
{
    return calloc(count + 1, size);
}

static hwloc_obj_t *find_devices(hwloc_topology_t topology, hwloc_obj_type_t type,
                                 bool (*wanted)(hwloc_obj_t), size_t *count)
{
    hwloc_obj_t *devices = allocate((size_t)hwloc_get_nbobjs_by_type(topology, type), sizeof(hwloc_obj_t));
    if (!devices)
        return NULL;
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_obj_by_type(topology, type, device));)
        if (wanted(device))
            devices[(*count)++] = device;
    qsort(devices, *count, sizeof(hwloc_obj_t), compare_devices);
    return devices;
}

static struct topo_rank *rank_from(const struct ranker *ranker, hwloc_obj_t start, size_t location)
{
    size_t count = ranker->topo->nic_count;
    struct candidate *candidates = ranker->candidates;
    struct topo_rank *ranking = ranker->topo->ranks + location * count;
    for (size_t i = 0; i < count; i++) {
        hwloc_obj_t nic = i < ranker->placed ? ranker->nics[i] : hwloc_get_root_obj(ranker->topology);
        candidates[i] = (struct candidate){&ranker->topo->nics[i], find_route(ranker->topology, start, nic)};
    }
    qsort(candidates, count, sizeof *candidates, compare_candidates);
    unsigned tier = 0;
    for (size_t i = 0, first = 0; i < count; i++) {
        if (!shares_tier(&candidates[first], &candidates[i])) {
            tier++;
            first = i;
        }
        ranking[i] = (struct topo_rank){candidates[i].nic, candidates[i].route.distance, tier};
    }
    return ranking;
}

/* Brings the least used NIC of this tie to the front, keeping the order of the others. */
static void choose_least_used(const struct ranker *ranker, struct topo_rank *rest, size_t count)
{
    const struct topo_nic *nics = ranker->topo->nics;
    size_t best = 0;
    for (size_t i = 1; i < count && is_tie(&rest[i], rest); i++)
        if (ranker->loads[rest[i].nic - nics] < ranker->loads[rest[best].nic - nics])
            best = i;
    struct topo_rank chosen = rest[best];
    memmove(rest + 1, rest, best * sizeof *rest);
    rest[0] = chosen;
    ranker->loads[chosen.nic - nics]++;
}

/* Breaks ties so that GPUs and nodes spread over the NICs. It fills every ranking's first place, then every
 * second place, and so on. Rankings with no tie go first, so that the others can avoid their NICs. */
static void spread_ties(const struct ranker *ranker, size_t first, size_t end)
{
    size_t count = ranker->topo->nic_count;
    memset(ranker->loads, 0, count * sizeof *ranker->loads);
    for (size_t place = 0; place < count; place++)
        for (int tied = 0; tied <= 1; tied++)
            for (size_t location = first; location < end; location++) {
                struct topo_rank *rest = ranker->topo->ranks + location * count + place;
                if ((place + 1 < count && is_tie(&rest[1], rest)) == tied)
                    choose_least_used(ranker, rest, count - place);
            }
}

static bool find_everything(struct ranker *ranker)
{
    struct topo *topo = ranker->topo;
    ranker->nics = find_devices(ranker->topology, HWLOC_OBJ_OS_DEVICE, is_nic, &ranker->placed);
    topo->nic_count = ranker->placed + ranker->further_count;
    ranker->gpus = find_devices(ranker->topology, HWLOC_OBJ_PCI_DEVICE, is_gpu, &topo->gpu_count);
    topo->node_count = (size_t)hwloc_get_nbobjs_by_type(ranker->topology, HWLOC_OBJ_NUMANODE);
    topo->nics = allocate(topo->nic_count, sizeof *topo->nics);
    topo->gpus = allocate(topo->gpu_count, sizeof *topo->gpus);
    topo->nodes = allocate(topo->node_count, sizeof *topo->nodes);
    ranker->candidates = allocate(topo->nic_count, sizeof *ranker->candidates);
    ranker->loads = allocate(topo->nic_count, sizeof *ranker->loads);
    topo->ranks = allocate(topo_location_count(topo) * topo->nic_count, sizeof *topo->ranks);
    return ranker->nics && ranker->gpus && topo->nics && topo->gpus && topo->nodes && ranker->candidates &&
           ranker->loads && topo->ranks;
}

static void rank_everything(const struct ranker *ranker)
{
    struct topo *topo = ranker->topo;
    for (size_t i = 0; i < ranker->placed; i++)
        describe_nic(ranker->topology, ranker->nics[i], &topo->nics[i]);
    for (size_t i = 0; i < ranker->further_count; i++)
        topo->nics[ranker->placed + i] = ranker->further[i];
    for (size_t i = 0; i < topo->gpu_count; i++) {
        format_pci_address(ranker->gpus[i], topo->gpus[i].pci);
        topo->gpus[i].ranking = rank_from(ranker, ranker->gpus[i], i);
    }
    for (size_t i = 0; i < topo->node_count; i++) {
        hwloc_obj_t node = hwloc_get_obj_by_type(ranker->topology, HWLOC_OBJ_NUMANODE, (unsigned)i);
        topo->nodes[i].id = node->os_index;
        topo->nodes[i].ranking = rank_from(ranker, node, topo->gpu_count + i);
    }
    spread_ties(ranker, 0, topo->gpu_count);
    spread_ties(ranker, topo->gpu_count, topo_location_count(topo));
}

int topo_rank(hwloc_topology_t topology, const struct topo_nic *further, size_t count, struct topo **topo)
{
    struct ranker ranker = {.topology = topology,
                            .further = further,
                            .further_count = count,
                            .topo = calloc(1, sizeof(struct topo))};
    bool done = ranker.topo && find_everything(&ranker);
    if (done)
        rank_everything(&ranker);
    free(ranker.nics);
    free(ranker.gpus);
    free(ranker.candidates);
    free(ranker.loads);
    if (!done) {
        topo_free(ranker.topo);
        return fail_memory();
    }
    *topo = ranker.topo;
    return 0;
}

const struct topo_nic *topo_find_nic(const struct topo *topo, const char *name)
{
    for (const struct topo_nic *nic = topo->nics; nic < topo->nics + topo->nic_count; nic++)
        if (strcmp(nic->name, name) == 0 || strcmp(nic->interface, name) == 0)
            return nic;
    return NULL;
}

void topo_free(struct topo *topo)
{
    if (!topo)
        return;
    free(topo->ranks);
    free(topo->nics);
    free(topo->gpus);
    free(topo->nodes);
    free(topo);
}
