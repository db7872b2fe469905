/* Listing and ranking the usable devices. */
#include "base/error.h"
#include "base/file.h"
#include "topology/listing/inventory.h"
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

struct walk {
    const struct inventory *inventory;
    void (*visit)(void *context, const xfer_device *device);
    void *context;
    const char *near;
    unsigned tiers,
        last_tier; /* how many there have been, and the last one before unused NICs were left out */
};

/* The kernel modules that let a NIC pin GPU memory. AMD's folder has moved between kernels. */
static bool has_peer_memory(void)
{
    static const char *const paths[] = {"/sys/module/nvidia_peermem", "/sys/module/nv_peer_mem",
                                        "/sys/kernel/mm/memory_peers/amdkfd",
                                        "/sys/kernel/memory_peers/amdkfd", "/sys/memory_peers/amdkfd"};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        if (access(paths[i], F_OK) == 0)
            return true;
    return false;
}

static bool reaches_gpu_memory(const struct usage *usage)
{
    char text[32];
    switch (usage->choice.fabric) {
    case FABRIC_INFINIBAND:
    case FABRIC_ROCE:
        return has_peer_memory();
    case FABRIC_EFA:
        return *file_text(text, sizeof text, "/sys/class/infiniband/%s/device/gdr", usage->name) == '1' ||
               *file_text(text, sizeof text, "/sys/class/infiniband/%s/device/p2p", usage->name);
    default:
        return false;
    }
}

static void step(struct walk *walk, const struct topo_nic *nic, unsigned tier, const char *distance)
{
    const struct inventory *inventory = walk->inventory;
    const struct usage *usage = &inventory->usages[nic - inventory->topo->nics];
    char resolved[PATH_MAX];
    if (usage->unused)
        return;
    walk->tiers += !walk->tiers || tier != walk->last_tier;
    walk->last_tier = tier;
    walk->visit(
        walk->context,
        &(xfer_device){.size = sizeof(xfer_device),
                       .name = usage->name,
                       .fabric = fabric_name(usage->choice.fabric),
                       .provider = provider_name(usage->choice.provider),
                       .pci = nic->pci,
                       .sysfs_path = inventory->live && realpath(nic->sysfs_path, resolved) ? resolved : "",
                       .speed_mbps = nic->speed_mbps,
                       .guid = nic->guid,
                       .rdma = usage->choice.fabric != FABRIC_TCP,
                       .gpu_direct = inventory->live && reaches_gpu_memory(usage),
                       .near = walk->near,
                       .distance = distance,
                       .tier = walk->tiers - 1});
}

static void walk_by_class(struct walk *walk)
{
    const struct topo *topo = walk->inventory->topo;
    for (enum nic_class class = NIC_RDMA; class <= NIC_DOWN; class ++) {
        for (size_t i = 0; i < topo->nic_count; i++) {
            const struct topo_nic *nic = &topo->nics[i];
            bool demoted = nic->fabric != walk->inventory->usages[i].choice.fabric;
            if ((demoted ? NIC_ETHERNET : nic->class) == class)
                step(walk, nic, class, NULL);
        }
    }
}

int xfer_list_devices(const xfer_config *config, const char *topology,
                      void (*visit)(void *context, const xfer_device *device), void *context)
{
    struct inventory *inventory;
    int status = visit ? inventory_open(config, topology, &inventory)
                       : fail(-EINVAL, "%s: the visitor is NULL", __func__);
    if (status)
        return status;
    const struct topo *topo = inventory->topo;
    walk_by_class(&(struct walk){.inventory = inventory, .visit = visit, .context = context});
    for (size_t location = 0; location < topo_location_count(topo); location++) {
        char name[LOCATION_NAME_MAX];
        struct walk walk = {.inventory = inventory,
                            .visit = visit,
                            .context = context,
                            .near = inventory_location_name(inventory, location, name)};
        const struct topo_rank *ranking = topo_ranking(topo, location);
        for (const struct topo_rank *rank = ranking; rank < ranking + topo->nic_count; rank++)
            step(&walk, rank->nic, rank->tier, distance_name(rank->distance));
    }
    inventory_close(inventory);
    return 0;
}
