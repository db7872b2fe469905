#include "devices.h"
#include "report.h"
#include "site.h"
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#define MAX_COMMS (1 << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct device devices[DEVICES_MAX];
static atomic_int device_count;
static int physical_count;

static void announce(int index)
{
    const struct device *device = &devices[index];
    report_info("device %d is %s (%s, %d Mbit/s, %s memory)", index, device->name, device->fabric,
                device->speed_mbps, device->pointer_kinds & NCCL_POINTER_CUDA ? "host and GPU" : "host");
}

nccl_result devices_discover(bool marks_receives)
{
    nccl_result result = NCCL_SUCCESS;
    pthread_mutex_lock(&lock);
    if (!device_count && !(result = discover(devices, &physical_count, marks_receives))) {
        report_info("version %s", xfer_version());
        for (int i = 0; i < physical_count; i++)
            announce(i);
        device_count = physical_count;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

nccl_result devices_count(int *count)
{
    *count = device_count;
    return NCCL_SUCCESS;
}

const struct device *device_at(int index)
{
    if (index >= 0 && index < device_count)
        return &devices[index];
    report_error(NCCL_INVALID_ARGUMENT, "there is no device %d", index);
    return NULL;
}

nccl_result device_describe(int index, struct nccl_properties_v12 *properties)
{
    const struct device *device = device_at(index);
    if (!device)
        return NCCL_INVALID_ARGUMENT;
    *properties = (struct nccl_properties_v12){.name = device->name,
                                               .pci_path = *device->pci_path ? device->pci_path : NULL,
                                               .guid = device->guid,
                                               .pointer_kinds = device->pointer_kinds,
                                               .registration_is_global = 1,
                                               .force_flush = device->force_flush,
                                               .speed_mbps = device->speed_mbps,
                                               .port = device->port,
                                               .latency_us = device->latency_us,
                                               .max_comms = MAX_COMMS,
                                               .max_group = GROUP_MAX,
                                               .fusion = device->fusion,
                                               /* `test` reports a size as an int. */
                                               .max_message = INT_MAX,
                                               .max_collective = INT_MAX,
                                               .max_multi_request = 1,
                                               .rail = -1,
                                               .plane = -1};
    return NCCL_SUCCESS;
}

static nccl_result fuse_member(struct device *fused, int index)
{
    const struct device *member = &devices[index];
    for (int i = 0; i < fused->fusion.count; i++)
        if (fused->fusion.devices[i] == index)
            return report_error(NCCL_INVALID_USAGE, "cannot fuse %s with itself", member->name);
    if (strcmp(fused->fabric, member->fabric) != 0)
        return report_error(NCCL_INVALID_USAGE, "cannot fuse %s, which is %s, with %s, which is %s",
                            fused->name, fused->fabric, member->name, member->fabric);
    if (!list_add(fused->name, sizeof fused->name, '+', member->name) ||
        !list_add(fused->nics, sizeof fused->nics, ',', member->nics))
        return report_error(NCCL_INVALID_USAGE, "the name of a fused device is too long");
    fused->speed_mbps += member->speed_mbps;
    fused->pointer_kinds &= member->pointer_kinds;
    fused->fusion.devices[fused->fusion.count++] = index;
    return NCCL_SUCCESS;
}

static nccl_result fuse(const int *members, int count, int *index)
{
    if (count < 1 || count > NCCL_MAX_FUSED)
        return report_error(NCCL_INVALID_USAGE, "cannot fuse %d devices", count);
    for (int i = 0; i < count; i++)
        if (members[i] < 0 || members[i] >= physical_count)
            return report_error(NCCL_INVALID_USAGE, "there is no physical device %d to fuse", members[i]);
    if (device_count == DEVICES_MAX)
        return report_error(NCCL_INVALID_USAGE, "there are %d devices already", DEVICES_MAX);
    struct device *fused = &devices[device_count];
    *fused = devices[members[0]];
    for (int i = 1; i < count; i++) {
        nccl_result result = fuse_member(fused, members[i]);
        if (result)
            return result;
    }
    /* A notice may come by another NIC than its data, and then says nothing of what has reached the GPU. */
    fused->force_flush |= count > 1 && fused->pointer_kinds & NCCL_POINTER_CUDA;
    *index = device_count++;
    announce(*index);
    return NCCL_SUCCESS;
}

nccl_result devices_fuse(const int *members, int count, int *index)
{
    pthread_mutex_lock(&lock);
    nccl_result result = fuse(members, count, index);
    pthread_mutex_unlock(&lock);
    return result;
}
