/* Transient regions: a message's buffer, for as long as a NIC needs it. No registration is kept for the next
 * message, since only hooks on munmap and cudaFree could tell whether its pages are still the buffer's. */
#include "memory/region/registration.h"
#include <stdlib.h>

xfer_region *region_open_transient(xfer_agent *agent, const struct piece *buffer, unsigned flags)
{
    xfer_region *region = malloc(sizeof *region);
    if (!region)
        return NULL;
    *region = (xfer_region){.agent = agent,
                            .address = (uintptr_t)buffer->local,
                            .length = buffer->length,
                            .flags = flags,
                            .memory = device_memory(buffer->device),
                            .transient = true,
                            .writable = flags == XFER_LOCAL || buffer->device, /* it is a receive's */
                            .device = buffer->device,
                            .dmabuf_fd = -1};
    list_init(&region->holders);
    agent->regions.transient_bytes += region->length;
    return region;
}

void region_close_if_transient(xfer_region *region)
{
    if (!region->transient)
        return;
    region_deregister(region);
    region->agent->regions.transient_bytes -= region->length;
    free(region);
}
