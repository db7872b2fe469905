/* Our own regions of GPU memory. */
#include "memory/region/region.h"
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* What a closed region leaves for its driver. Freeing may wait for every kernel that is running. */
struct remains {
    struct gpu_call call;
    unsigned device;
    struct memory_share *shares[2];
    void *allocation;
};

int gpu_region_locate(xfer_agent *agent, xfer_part buffer, xfer_memory expected, unsigned *device)
{
    *device = 0;
    if (expected == XFER_MEMORY_HOST && !uses_gpu_drivers(agent))
        return 0;
    int status = agent_check_process(agent);
    if (status || (expected != XFER_MEMORY_HOST && (status = gpus_require(&agent->gpus, expected))) ||
        (status = gpus_locate(&agent->gpus, buffer.data, buffer.length, device)))
        return status;
    if (expected != XFER_MEMORY_HOST && device_memory(*device) != expected)
        return fail(-EINVAL, "%p is not %s memory", buffer.data, memory_kinds[expected].title);
    return *device && !leaves_gpus_to_nics(agent) ? gpus_prepare(&agent->gpus, *device) : 0;
}

int gpu_region_open(xfer_region *region, const xfer_access *access)
{
    if (access->flags & XFER_DMABUF && (region->dmabuf_fd = fcntl(access->dmabuf_fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return fail_errno("cannot keep dma-buf fd %d", access->dmabuf_fd);
    region->dmabuf_offset = access->dmabuf_offset;
    return 0;
}

static int clear_remains(struct gpu_call *call)
{
    const struct remains *remains = CONTAINER(call, struct remains, call);
    const struct memory_kind *driver = device_driver(remains->device);
    for (int across_hosts = 0; across_hosts < 2; across_hosts++)
        if (remains->shares[across_hosts])
            driver->unshare(remains->shares[across_hosts]);
    if (remains->allocation)
        driver->free(device_number(remains->device), remains->allocation);
    return 0;
}

static void free_remains(struct gpu_call *call, int status)
{
    (void)status;
    call->gpus->frees--;
    free(CONTAINER(call, struct remains, call));
}

void gpu_region_close(xfer_region *region)
{
    struct gpus *gpus = &region->agent->gpus;
    if (!region->device)
        return;
    if (region->dmabuf_fd >= 0)
        close(region->dmabuf_fd);
    struct remains here = {{.run = clear_remains, .ended = free_remains, .only_tidies = true},
                           region->device,
                           {region->shares[0].handles, region->shares[1].handles},
                           region->frees_gpu_memory ? (void *)(uintptr_t)region->address : NULL};
    if (!here.shares[0] && !here.shares[1] && !here.allocation)
        return;
    struct remains *remains = malloc(sizeof *remains);
    if (!remains) {
        clear_remains(&here.call);
        return;
    }
    *remains = here;
    gpus->frees++;
    gpus_call(gpus, &remains->call);
}

bool gpu_region_is_copied(const xfer_region *region)
{
    return region->device &&
           gpus_may_touch(&region->agent->gpus, region->withdrawn ? region->copies_added : UINT64_MAX,
                          region->address, region->length);
}

/* A registration holds its dma-buf, so one that is exported here need not take an fd for the region's life.
 */
static int register_dmabuf(const xfer_region *region, const struct port *port, unsigned rights,
                           struct provider_memory **memory)
{
    uint64_t offset = region->dmabuf_offset;
    int fd = region->dmabuf_fd;
    if (fd < 0)
        fd = device_driver(region->device)
                 ->export_dmabuf(device_number(region->device), region->address, region->length, &offset);
    if (fd < 0)
        return fd;
    int status = port->provider->register_dmabuf(port->handle, (void *)(uintptr_t)region->address,
                                                 region->length, rights, region->memory, fd, offset, memory);
    if (fd != region->dmabuf_fd)
        close(fd);
    return status;
}

/* A dma-buf needs no peer-memory module in the kernel, so it is tried first. */
int gpu_region_register(xfer_region *region, const struct port *port, struct provider_memory **memory)
{
    const struct provider *provider = port->provider;
    void *address = (void *)(uintptr_t)region->address;
    unsigned rights = region->flags & RIGHTS;
    if (!port->traits.gpu_direct)
        return fail(-ENOTSUP, "%s cannot reach GPU memory", port->device.name);
    if (provider->register_dmabuf && !register_dmabuf(region, port, rights, memory))
        return 0;
    return provider->register_memory(port->handle, address, region->length, rights, region->memory, memory);
}

int xfer_gpu_flush(xfer_region *handle)
{
    xfer_region *region;
    int status = handle_enter(handle, "the region", &region);
    if (status)
        return status;
    xfer_agent *agent = region->agent;
    if (region->peer)
        return agent_leave(agent, fail(-EINVAL, "only a region of your own can be flushed"));
    unsigned device = region->device;
    agent_leave(agent, 0);
    return device ? device_driver(device)->flush(device_number(device)) : 0;
}

static int locate_with_driver(xfer_agent *agent, const void *address, uint64_t length, unsigned *device)
{
    int status = agent_enter(agent);
    if (status)
        return status;
    const xfer_region *region = region_covering(agent, (uintptr_t)address, length, 0);
    bool is_known = region;
    *device = region ? region->device : 0;
    agent_leave(agent, 0);
    return is_known ? 0 : gpus_locate(&agent->gpus, address, length, device);
}

int xfer_locate(xfer_agent *agent, const void *address, uint64_t length, xfer_memory *memory)
{
    unsigned device = 0;
    if (!agent || !memory)
        return fail_null("the agent or the place for the kind");
    int status = agent->gpus.kinds && length ? locate_with_driver(agent, address, length, &device) : 0;
    *memory = device_memory(device);
    return status;
}
