/* Listing and ranking the usable devices. */
#include "base/error.h"
#include "base/file.h"
#include "topology/listing/inventory.h"
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

struct walk {
    const struct survey *survey;
    void (*visit)(void *context, const xfer_device *device);
    void *context;
    const char *near;
    unsigned tiers,
        last_tier; /* how many there have been, and the last one before unused NICs were left out */
};

/* By the kernel modules that let a NIC pin NVIDIA's memory. */
static bool reaches_gpu_memory(const struct verdict *verdict)
{
    char text[32];
    switch (verdict->choice.fabric) {
    case FABRIC_INFINIBAND:
    case FABRIC_ROCE:
        return access("/sys/module/nvidia_peermem", F_OK) == 0 ||
               access("/sys/module/nv_peer_mem", F_OK) == 0;
    case FABRIC_EFA:
        return *file_text(text, sizeof text, "/sys/class/infiniband/%s/device/gdr", verdict->name) == '1' ||
               *file_text(text, sizeof text, "/sys/class/infiniband/%s/device/p2p", verdict->name);
    default:
        return false;
    }
}

static void step(struct walk *walk, const struct topo_nic *nic, unsigned tier, const char *distance)
{
    const struct survey *survey = walk->survey;
    const struct verdict *verdict = &survey->verdicts[nic - survey->topo->nics];
    char resolved[PATH_MAX];
    if (verdict->unused)
        return;
    walk->tiers += !walk->tiers || tier != walk->last_tier;
    walk->last_tier = tier;
    walk->visit(
        walk->context,
        &(xfer_device){.size = sizeof(xfer_device),
                       .name = verdict->name,
                       .fabric = fabric_name(verdict->choice.fabric),
                       .provider = provider_name(verdict->choice.provider),
                       .pci = nic->pci,
                       .sysfs_path = survey->live && realpath(nic->sysfs_path, resolved) ? resolved : "",
                       .speed_mbps = nic->speed_mbps,
                       .guid = nic->guid,
                       .rdma = verdict->choice.fabric != FABRIC_TCP,
                       .gpu_direct = survey->live && reaches_gpu_memory(verdict),
                       .near = walk->near,
                       .distance = distance,
                       .tier = walk->tiers - 1});
}

static void walk_by_class(struct walk *walk)
{
    const struct topo *topo = walk->survey->topo;
    for (enum nic_class class = NIC_RDMA; class <= NIC_DOWN; class ++) {
        for (size_t i = 0; i < topo->nic_count; i++) {
            const struct topo_nic *nic = &topo->nics[i];
            bool demoted = nic->fabric != walk->survey->verdicts[i].choice.fabric;
            if ((demoted ? NIC_ETHERNET : nic->class) == class)
                step(walk, nic, class, NULL);
        }
    }
}

int xfer_list_devices(const xfer_config *config, const char *topology,
                      void (*visit)(void *context, const xfer_device *device), void *context)
{
    struct survey *survey;
    int status =
        visit ? survey_open(config, topology, &survey) : fail(-EINVAL, "%s: the visitor is NULL", __func__);
    if (status)
        return status;
    const struct topo *topo = survey->topo;
    walk_by_class(&(struct walk){.survey = survey, .visit = visit, .context = context});
    for (size_t location = 0; location < topo_location_count(topo); location++) {
        char name[LOCATION_NAME_MAX];
        struct walk walk = {.survey = survey,
                            .visit = visit,
                            .context = context,
                            .near = survey_location_name(survey, location, name)};
        const struct topo_rank *ranking = topo_ranking(topo, location);
        for (const struct topo_rank *rank = ranking; rank < ranking + topo->nic_count; rank++)
            step(&walk, rank->nic, rank->tier, distance_name(rank->distance));
    }
    survey_close(survey);
    return 0;
}
