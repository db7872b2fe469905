/* Memory from xfer_allocate that outlives its region, for languages whose arrays cannot be taken back. */
#include "memory/region/region.h"
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

struct xfer_allocation {
    struct handle_slot *slot;
    atomic_uint owners; /* the region and the user */
    unsigned generation;
    void *address;
    size_t length;
    unsigned device; /* 0 for host memory */
};

static void put(xfer_allocation *allocation)
{
    if (--allocation->owners)
        return;
    if (!allocation->device)
        munmap(allocation->address, allocation->length);
    else if (allocation->generation == process_generation) /* a child of fork cannot use the driver */
        device_driver(allocation->device)->free(device_number(allocation->device), allocation->address);
    free(allocation);
}

/* The driver may wait as it frees, so a region that is the last owner frees GPU memory in its own way. */
void allocation_leave(xfer_region *region)
{
    if (!region->device) {
        put(region->allocation);
    } else if (!--region->allocation->owners) {
        region->frees_gpu_memory = true;
        free(region->allocation);
    }
}

static int keep(xfer_region *region, xfer_allocation **handle)
{
    if (region->allocation)
        return fail(-EALREADY, "the region's memory is being kept already");
    if (region->peer || !(region->allocated || region->frees_gpu_memory))
        return fail(-EINVAL, "only a region of your own from xfer_allocate has memory to keep");
    xfer_allocation *allocation = malloc(sizeof *allocation);
    struct handle_slot *slot = allocation ? handle_open(NULL, allocation) : NULL;
    if (!slot) {
        free(allocation);
        return fail_memory();
    }
    *allocation = (xfer_allocation){.slot = slot,
                                    .owners = 2,
                                    .generation = process_generation,
                                    .address = (void *)(uintptr_t)region->address,
                                    .length = MAX(region->length, 1),
                                    .device = region->device};
    region->frees_gpu_memory = false;
    region->allocation = allocation;
    *handle = handle_of(slot);
    return 0;
}

int xfer_allocation_keep(xfer_region *handle, xfer_allocation **allocation)
{
    xfer_region *region;
    int status =
        allocation ? handle_enter(handle, "the region", &region) : fail_null("the place for the allocation");
    return status ? status : agent_leave(region->agent, keep(region, allocation));
}

int xfer_allocation_free(xfer_allocation *handle)
{
    xfer_allocation *allocation = handle_object(handle);
    if (!allocation)
        return handle_refuse(NULL, handle, "the allocation");
    handle_close(allocation->slot);
    put(allocation);
    return 0;
}
