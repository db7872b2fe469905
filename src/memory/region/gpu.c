/* Our own regions of GPU memory. */
#include "memory/region/region.h"
#include <fcntl.h>
#include <unistd.h>

int gpu_region_open(xfer_region *region, const xfer_access *access)
{
    xfer_agent *agent = region->agent;
    void *address = (void *)(uintptr_t)region->address;
    bool expected = access->memory != XFER_MEMORY_HOST;
    struct copier *copier;
    int status = expected ? gpus_require(&agent->gpus) : 0;
    region->dmabuf_fd = -1;
    if (status || !agent->gpus.driver || (!expected && leaves_gpus_to_nics(agent)) ||
        (status = agent->gpus.driver->locate(address, region->length, &region->device)))
        return status;
    if (!region->device)
        return expected ? fail(-EINVAL, "%p is not CUDA memory", address) : 0;
    status = leaves_gpus_to_nics(agent) ? 0 : gpus_copier(&agent->gpus, region->device, &copier);
    if (status)
        return status;
    if (access->flags & XFER_DMABUF && (region->dmabuf_fd = fcntl(access->dmabuf_fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return fail_errno("cannot keep dma-buf fd %d", access->dmabuf_fd);
    region->dmabuf_offset = access->dmabuf_offset;
    region->memory = XFER_MEMORY_CUDA;
    return 0;
}

void gpu_region_close(xfer_region *region)
{
    struct gpus *gpus = &region->agent->gpus;
    if (!region->device)
        return;
    gpus_settle(gpus);
    for (int across_hosts = 0; across_hosts < 2; across_hosts++)
        if (region->shares[across_hosts])
            gpus->driver->unshare(region->shares[across_hosts]);
    if (region->dmabuf_fd >= 0)
        close(region->dmabuf_fd);
    if (region->frees_gpu_memory)
        gpus->driver->free(region->device, (void *)(uintptr_t)region->address);
}

/* A registration holds its dma-buf, so one that is exported here need not take an fd for the region's life.
 */
static int register_dmabuf(const xfer_region *region, const struct port *port, unsigned rights,
                           struct provider_memory **memory)
{
    uint64_t offset = region->dmabuf_offset;
    int fd = region->dmabuf_fd;
    if (fd < 0)
        fd = region->agent->gpus.driver->export_dmabuf(region->device, region->address, region->length,
                                                       &offset);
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
    return agent_leave(agent, region->device ? agent->gpus.driver->flush(region->device) : 0);
}

int xfer_locate(xfer_agent *agent, const void *address, uint64_t length, xfer_memory *memory)
{
    unsigned device = 0;
    if (!agent || !memory)
        return fail_null("the agent or the place for the kind");
    int status = agent->gpus.driver && length ? agent->gpus.driver->locate(address, length, &device) : 0;
    *memory = device ? XFER_MEMORY_CUDA : XFER_MEMORY_HOST;
    return status;
}
