#include "memory/region/buffers.h"

/* No device has the number 0 in its module. */
#define NOT_LOCATED DEVICES_OF_A_KIND

NOT_INLINED bool host_region_holds(xfer_agent *agent, const void *data, uint64_t length)
{
    const xfer_region *region = region_covering(agent, (uintptr_t)data, length, 0);
    if (!region || region->device)
        return false;
    agent->regions.known_host = (struct address_range){region->address, region->address + region->length};
    return true;
}

static int ask_drivers(const struct gpus *gpus, const xfer_part *parts, size_t count, uint8_t *devices)
{
    for (size_t i = 0; i < count; i++) {
        unsigned device = devices[i];
        int status = device == NOT_LOCATED ? gpus_locate(gpus, parts[i].data, parts[i].length, &device) : 0;
        if (status)
            return fail(status, "part %zu: %s", i, xfer_error());
        devices[i] = (uint8_t)device;
    }
    return 0;
}

int parts_locate(xfer_agent *agent, const xfer_part *parts, size_t count, unsigned flags,
                 uint8_t devices[XFER_MAX_PARTS])
{
    bool all_host = flags & XFER_HOST_MEMORY || !uses_gpu_drivers(agent), asks = false;
    if (!parts || count > XFER_MAX_PARTS)
        return 0;
    for (size_t i = 0; i < count; i++) {
        devices[i] = 0;
        if (all_host || !parts[i].data || !parts[i].length)
            continue;
        const xfer_region *region = region_covering(agent, (uintptr_t)parts[i].data, parts[i].length, 0);
        devices[i] = region ? (uint8_t)region->device : NOT_LOCATED;
        asks |= !region;
    }
    if (!asks)
        return 0;
    loop_unlock(&agent->loop);
    int status = ask_drivers(&agent->gpus, parts, count, devices);
    loop_lock(&agent->loop);
    return status;
}
