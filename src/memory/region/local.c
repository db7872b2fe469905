/* Registering, allocating and deregistering our own memory. */
#include "base/sized.h"
#include "memory/region/pages.h"
#include "memory/region/registration.h"
#include <fcntl.h>
#include <sodium.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

/* Peers never see these. */
#define OWNERS_FLAGS (XFER_DMABUF | XFER_RMA_ONLY)

static int read_access(xfer_access *access, const xfer_access *given)
{
    int status = sized_read(access, sizeof *access, given, "xfer_access");
    if (status || (status = check_flags(access->flags, RIGHTS | XFER_LOCAL | XFER_BY_ADDRESS | OWNERS_FLAGS,
                                        "xfer_access")))
        return status;
    if (access->flags & XFER_LOCAL && (access->flags & (RIGHTS | XFER_BY_ADDRESS) || access->name))
        return fail(-EINVAL, "an XFER_LOCAL region can give peers no rights and have no name");
    if ((unsigned)access->memory >= MEMORY_KINDS)
        return fail(-EINVAL, "%d is no kind of memory", (int)access->memory);
    if (!(access->flags & (RIGHTS | XFER_LOCAL)))
        access->flags |= RIGHTS;
    return 0;
}

static int add_region(xfer_agent *agent, xfer_part buffer, unsigned device, const xfer_access *access,
                      bool own_memory, xfer_region **handle)
{
    uint64_t address = (uintptr_t)buffer.data, id = 0;
    if ((!address && buffer.length) || buffer.length > UINT64_MAX - address || buffer.length > INT64_MAX)
        return fail(-EINVAL, "%llu bytes at %p cannot be memory", (unsigned long long)buffer.length,
                    buffer.data);
    xfer_region *region = malloc(sizeof *region);
    if (!region)
        return fail_memory();
    while (!id || map_first(&agent->regions.by_id, id))
        randombytes_buf(&id, sizeof id);
    *region =
        (xfer_region){.agent = agent,
                      .slot = handle_open(agent, region),
                      .id = id,
                      .address = address,
                      .length = buffer.length,
                      .flags = access->flags & ~(unsigned)OWNERS_FLAGS,
                      .memory = device_memory(device),
                      .device = device,
                      .dmabuf_fd = -1,
                      .range = {.start = address, .end = address + buffer.length, .marks = access->flags}};
    int status = !region->slot ? -ENOMEM : device ? gpu_region_open(region, access) : 0;
    region->writable = own_memory || region->device;
    if (!status && access->name && (status = region_publish(region, access->name)))
        gpu_region_close(region);
    if (status) {
        handle_close(region->slot);
        free(region);
        return status;
    }
    list_init(&region->holders);
    list_append(&agent->regions.own, &region->list_node);
    map_add(&agent->regions.by_id, &region->node, id);
    if (region->flags & XFER_BY_ADDRESS)
        range_add(&agent->regions.by_address, &region->range);
    region->among_all = access->flags & XFER_RMA_ONLY ? (struct range){0} : region->range;
    range_add(&agent->regions.all, &region->among_all);
    *handle = handle_of(region->slot);
    return 0;
}

static void withdraw(xfer_region *region)
{
    xfer_agent *agent = region->agent;
    if (region->withdrawn)
        return;
    region->withdrawn = true;
    region->copies_added = agent->gpus.copies_added;
    agent->regions.withdrawals++;
    agent->regions.on_withdraw(region);
    if (uses_gpu_drivers(agent))
        agent->regions.known_host = (struct address_range){0};
    map_remove(&agent->regions.by_id, &region->node);
    if (region->flags & XFER_BY_ADDRESS)
        range_remove(&agent->regions.by_address, &region->range);
    range_remove(&agent->regions.all, &region->among_all);
    region_unpublish(region);
    holders_revoke(region);
}

void region_leave_ports(xfer_region *region)
{
    withdraw(region);
    holders_drop_for_region(region);
    region_deregister(region);
}

void region_destroy_local(xfer_region *region)
{
    region_leave_ports(region);
    if (region->allocation) {
        allocation_leave(region);
    } else if (region->allocated) {
        /* A peer that has not looked at its frames still maps the pages. */
        fallocate(region->memfd.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                  (off_t)MAX(region->length, 1));
        munmap((void *)(uintptr_t)region->address, MAX(region->length, 1));
    }
    gpu_region_close(region);
    if (region->allocated)
        close(region->memfd.fd);
    list_remove(&region->list_node);
    handle_close(region->slot);
    free(region);
}

/* The wait drops the lock, so another thread may finish the same close first. */
static bool is_unused_or_gone(void *handle)
{
    xfer_region *region = handle_object(handle);
    return !region || (!region->uses && !region_is_being_registered(region) && holders_are_done(region) &&
                       !gpu_region_is_copied(region));
}

static bool is_only_being_registered(xfer_region *region)
{
    return !region->uses && region_is_being_registered(region) && holders_are_done(region);
}

static bool has_freed_gpu_memory(void *gpus)
{
    return !((const struct gpus *)gpus)->frees;
}

static int refuse_close(xfer_region *region)
{
    if (gpu_region_is_copied(region))
        return fail(-EBUSY, "GPU %s has not finished a copy to or from the region",
                    device_pci(region->device));
    return region->uses ? fail(-EBUSY, "the region is still used by %zu requests or tables", region->uses)
                        : holders_refuse_close(region);
}

int region_close_local(xfer_region *region, int timeout_ms)
{
    xfer_agent *agent = region->agent;
    void *handle = handle_of(region->slot);
    uint64_t deadline = clock_deadline(timeout_ms);
    withdraw(region);
    region_cancel_registrations(region);
    bool unused = loop_poll_until(&agent->loop, is_unused_or_gone, handle, deadline);
    /* The caller cannot know of a registration that nothing waits for, so that gets time of its own. */
    if (!unused && is_only_being_registered(region))
        unused = loop_poll_until(&agent->loop, is_unused_or_gone, handle, clock_now() + OFFLOAD_END_TIME);
    if (!handle_object(handle))
        return handle_refuse(NULL, handle, "the region");
    if (!unused && is_only_being_registered(region))
        return fail(-EBUSY, "a NIC is still registering the region");
    if (!unused)
        return refuse_close(region);
    bool frees = region->frees_gpu_memory;
    region_destroy_local(region);
    /* The caller may want that memory for its next allocation. */
    if (frees)
        loop_wait(&agent->loop, has_freed_gpu_memory, &agent->gpus, clock_timeout_ms(deadline));
    return 0;
}

int region_open_internal(xfer_agent *agent, xfer_part buffer, unsigned device, unsigned flags,
                         xfer_region **region)
{
    xfer_region *handle;
    int status = add_region(agent, buffer, device, &(xfer_access){.flags = flags}, true, &handle);
    if (status)
        return status;
    *region = handle_object(handle);
    (*region)->frees_gpu_memory = true;
    agent->regions.internal++;
    return 0;
}

bool region_check_writable(xfer_region *region)
{
    return region->writable = !has_read_only_pages(region->address, region->length);
}

xfer_region *region_covering(const xfer_agent *agent, uint64_t address, uint64_t length, unsigned rights)
{
    struct range *range = length > UINT64_MAX - address
                              ? NULL
                              : range_covering(agent->regions.all, address, address + length, rights);
    return range ? CONTAINER(range, xfer_region, among_all) : NULL;
}

static xfer_region *find_region(xfer_agent *agent, const struct wire_piece *piece, unsigned right,
                                int *status)
{
    if (!piece->region) {
        uint64_t end = piece->offset + piece->length;
        struct range *range =
            end < piece->offset ? NULL : range_covering(agent->regions.by_address, piece->offset, end, right);
        if (range)
            return CONTAINER(range, xfer_region, range);
        *status = end < piece->offset                                                ? -ERANGE
                  : range_covering(agent->regions.by_address, piece->offset, end, 0) ? -EACCES
                                                                                     : -ESTALE;
        return NULL;
    }
    struct map_node *node = map_first(&agent->regions.by_id, piece->region);
    xfer_region *region = node ? CONTAINER(node, xfer_region, node) : NULL;
    *status = !region                                                ? -ESTALE
              : (region->flags & right) != right                     ? -EACCES
              : !region_covers(region, piece->offset, piece->length) ? -ERANGE
                                                                     : 0;
    return *status ? NULL : region;
}

xfer_region *region_resolve(xfer_agent *agent, const struct wire_piece *piece, unsigned right, int *status)
{
    xfer_region *region = find_region(agent, piece, right, status);
    if (!region || !(right & XFER_WRITE) || region_is_writable(region))
        return region;
    *status = -EACCES;
    return NULL;
}

static int add_regions(xfer_agent *agent, const xfer_part *buffers, const unsigned *devices, size_t count,
                       const xfer_access *access, xfer_region **regions)
{
    for (size_t added = 0; added < count; added++) {
        int status = add_region(agent, buffers[added], devices[added], access, false, &regions[added]);
        if (!status)
            continue;
        error_set("entry %zu: %s", added, xfer_error());
        while (added)
            region_destroy_local(handle_object(regions[--added]));
        return status;
    }
    return 0;
}

int xfer_register_many(xfer_agent *agent, const xfer_part *buffers, size_t count, const xfer_access *given,
                       xfer_region **regions)
{
    xfer_access access;
    if (!agent || (count && (!buffers || !regions)))
        return fail_null("the agent or an array");
    int status = read_access(&access, given);
    if (status)
        return status;
    if (access.name || access.flags & XFER_DMABUF)
        return fail(-EINVAL, "regions that are registered together cannot have a name or a dma-buf");
    unsigned *devices = calloc(MAX(count, 1), sizeof *devices);
    if (!devices)
        return fail_memory();
    for (size_t i = 0; i < count && !status; i++)
        if ((status = gpu_region_locate(agent, buffers[i], access.memory, &devices[i])))
            error_set("entry %zu: %s", i, xfer_error());
    if (!status && !(status = agent_enter(agent)))
        status = agent_leave(agent, add_regions(agent, buffers, devices, count, &access, regions));
    free(devices);
    return status;
}

int xfer_register(xfer_agent *agent, void *address, uint64_t length, const xfer_access *given,
                  xfer_region **region)
{
    xfer_access access;
    if (!agent || !region)
        return fail_null("the agent or the place for the region");
    int status = read_access(&access, given);
    xfer_part buffer = {address, length};
    unsigned device;
    if (status || (status = gpu_region_locate(agent, buffer, access.memory, &device)) ||
        (status = agent_enter(agent)))
        return status;
    return agent_leave(agent, add_region(agent, buffer, device, &access, false, region));
}

static int adopt(xfer_agent *agent, xfer_part buffer, int fd, const xfer_access *access, xfer_region **handle)
{
    struct stat file;
    int status = fstat(fd, &file) ? fail_errno("cannot allocate memory") : agent_enter(agent);
    if (status)
        return status;
    status = add_region(agent, buffer, 0, access, true, handle);
    if (!status) {
        xfer_region *region = handle_object(*handle);
        region->allocated = true;
        region->memfd = (struct wire_memfd){(uintptr_t)buffer.data, buffer.length, file.st_ino, fd, 0};
    }
    return agent_leave(agent, status);
}

static int allocate_on_gpu(xfer_agent *agent, uint64_t length, const xfer_access *access, void **address,
                           xfer_region **handle)
{
    unsigned number;
    void *memory;
    int status = agent_check_process(agent);
    if (status || (status = gpus_require(&agent->gpus, access->memory)))
        return status;
    const struct memory_kind *driver = kind_driver(access->memory);
    if ((status = driver->current_device(&number)))
        return status;
    unsigned device = device_make(access->memory, number);
    if ((!leaves_gpus_to_nics(agent) && (status = gpus_prepare(&agent->gpus, device))) ||
        (status = driver->allocate(number, MAX(length, 1), &memory)))
        return status;
    if (!(status = agent_enter(agent))) {
        status = add_region(agent, (xfer_part){memory, length}, device, access, true, handle);
        if (!status)
            ((xfer_region *)handle_object(*handle))->frees_gpu_memory = true;
        agent_leave(agent, status);
    }
    if (status)
        driver->free(number, memory);
    else
        *address = memory;
    return status;
}

int xfer_allocate(xfer_agent *agent, uint64_t length, const xfer_access *given, void **address,
                  xfer_region **region)
{
    xfer_access access;
    if (!agent || !address || !region)
        return fail_null("the agent or a place for the result");
    int status = read_access(&access, given);
    if (status)
        return status;
    if (access.flags & XFER_DMABUF)
        return fail(-EINVAL, "xfer_allocate takes no dma-buf");
    if (access.memory != XFER_MEMORY_HOST)
        return allocate_on_gpu(agent, length, &access, address, region);
    size_t mapped = MAX(length, 1);
    void *memory = MAP_FAILED;
    int fd = memfd_create("xfer-region", MFD_CLOEXEC);
    if (fd < 0 || (memory = mmap(NULL, mapped, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)) == MAP_FAILED ||
        ftruncate(fd, (off_t)mapped))
        status = fail_errno("cannot allocate %llu bytes", (unsigned long long)length);
    else
        status = adopt(agent, (xfer_part){memory, length}, fd, &access, region);
    if (!status) {
        madvise(memory, mapped, MADV_HUGEPAGE);
        *address = memory;
        return 0;
    }
    if (memory != MAP_FAILED)
        munmap(memory, mapped);
    if (fd >= 0)
        close(fd);
    return status;
}
