/* Finding out where a message's buffers lie. A driver is asked only about those that no region holds. */
#pragma once
#include "memory/region/region.h"

/* Also makes that region the agent's `known_host`. */
bool host_region_holds(xfer_agent *agent, const void *data, uint64_t length);

/* It takes the same instructions with a driver as without, unless the last such buffer lay in another region.
 */
static inline bool is_known_host_memory(xfer_agent *agent, const void *data, uint64_t length, unsigned flags)
{
    const struct address_range *known = &agent->regions.known_host;
    return usually(flags & XFER_HOST_MEMORY ||
                   ((uintptr_t)data >= known->start && (uintptr_t)data + length <= known->end)) ||
           host_region_holds(agent, data, length);
}

static inline bool are_known_host_memory(xfer_agent *agent, const xfer_part *parts, size_t count,
                                         unsigned flags)
{
    return usually(count == 1 && parts) ? is_known_host_memory(agent, parts->data, parts->length, flags)
                                        : flags & XFER_HOST_MEMORY || !uses_gpu_drivers(agent);
}

/* Sets the device of each part, unless the array is one that a post refuses. It drops the agent's lock while
 * it asks a driver. */
int parts_locate(xfer_agent *agent, const xfer_part *parts, size_t count, unsigned flags,
                 uint8_t devices[XFER_MAX_PARTS]);
