#include "devices.h"
#include "report.h"
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

/* What NCCL itself assumes of a device that states no speed. */
#define UNKNOWN_SPEED_MBPS 10000
#define MAX_COMMS (1 << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct device devices[DEVICES_MAX];
static atomic_int device_count;
static int physical_count;

struct discovery {
    int count;
    bool has_cuda, native_forced, native_forbidden;
};

static void note_fact(void *context, const xfer_fact *fact)
{
    struct discovery *found = context;
    if (strcmp(fact->kind, "module") == 0 && strcmp(fact->name, "cuda") == 0)
        found->has_cuda = strcmp(fact->value, "loaded") == 0;
    if (strcmp(fact->kind, "setting") == 0 && strcmp(fact->name, "XFER_RMA") == 0) {
        found->native_forced = strcasecmp(fact->value, "native") == 0;
        found->native_forbidden = strcasecmp(fact->value, "served") == 0;
    }
}

static struct device *add_physical(struct discovery *found, const char *name, const char *fabric)
{
    int index = found->count++;
    struct device *device = &devices[index];
    *device = (struct device){.guid = (uint64_t)index,
                              .port = 1,
                              .speed_mbps = UNKNOWN_SPEED_MBPS,
                              .pointer_kinds = NCCL_POINTER_HOST,
                              .one_sided = found->native_forced,
                              .torn_writes = found->native_forced,
                              .fusion = {1, {index}}};
    snprintf(device->name, sizeof device->name, "%s", name);
    snprintf(device->fabric, sizeof device->fabric, "%s", fabric);
    return device;
}

/* Lists only the NICs of the best tier. NCCL assumes that any device can reach any other, so it would
 * otherwise pair loopback with InfiniBand. */
static void note_device(void *context, const xfer_device *nic)
{
    struct discovery *found = context;
    if (nic->near || nic->tier || found->count == DEVICES_MAX / 2)
        return;
    struct device *device = add_physical(found, nic->name, nic->fabric);
    snprintf(device->nics, sizeof device->nics, "%s", nic->name);
    if (*nic->pci)
        snprintf(device->pci_path, sizeof device->pci_path, "%s", nic->sysfs_path);
    if (nic->guid)
        device->guid = nic->guid;
    if (nic->speed_mbps)
        device->speed_mbps = (int)nic->speed_mbps;
    for (const struct device *earlier = devices; earlier < device; earlier++)
        device->port += earlier->guid == device->guid;
    device->one_sided |= nic->rdma && !found->native_forbidden;
    if (!device->one_sided || !nic->gpu_direct || !found->has_cuda)
        return;
    /* UCX does not accept a dma-buf from us. It exports its own. */
    device->pointer_kinds |=
        NCCL_POINTER_CUDA | (strcmp(nic->provider, "ofi") == 0 ? NCCL_POINTER_DMABUF : 0);
}

static void announce(int index)
{
    const struct device *device = &devices[index];
    report_info("device %d is %s (%s, %d Mbit/s, %s memory)", index, device->name, device->fabric,
                device->speed_mbps, device->pointer_kinds & NCCL_POINTER_CUDA ? "host and GPU" : "host");
}

static nccl_result discover(void)
{
    const xfer_config config = {.size = sizeof config, .on_log = report_line};
    struct discovery found = {0};
    int status = xfer_list_facts(&config, NULL, note_fact, &found);
    if (status || (status = xfer_list_devices(&config, NULL, note_device, &found)))
        return report_failure(status, "cannot list the devices");
    if (!found.count)
        add_physical(&found, "shm", "this host only");
    report_info("version %s", xfer_version());
    for (int i = 0; i < found.count; i++)
        announce(i);
    device_count = physical_count = found.count;
    return NCCL_SUCCESS;
}

nccl_result devices_discover(void)
{
    pthread_mutex_lock(&lock);
    nccl_result result = device_count ? NCCL_SUCCESS : discover();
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
                                               .speed_mbps = device->speed_mbps,
                                               .port = device->port,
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

static bool append(char *text, size_t room, char separator, const char *item)
{
    size_t used = strlen(text), length = strlen(item) + 1;
    if (used + 1 + length > room)
        return false;
    text[used] = separator;
    memcpy(text + used + 1, item, length);
    return true;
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
    if (!append(fused->name, sizeof fused->name, '+', member->name) ||
        !append(fused->nics, sizeof fused->nics, ',', member->nics))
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
