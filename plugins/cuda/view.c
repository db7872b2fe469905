/* Mapping the GPU memory that another process has shared. */
#include "share.h"
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

struct view {
    struct memory_view shared;
    const struct context *context;
    CUdeviceptr base;
    size_t reserved; /* 0 for an IPC handle */
    uint32_t mapped;
    uint64_t lengths[];
};

/* Returns the length of all its segments, or 0 if it is malformed or short of `length`. */
static uint64_t extent_of(struct memory_share share, uint64_t length)
{
    const struct description *description = share.bytes;
    uint64_t extent = 0;
    if (share.length < sizeof *description ||
        share.length != sizeof *description + description->count * sizeof(struct segment) ||
        description->kind < HANDLE_IPC || description->kind > HANDLE_FABRIC ||
        (description->kind == HANDLE_IPC && description->count != 1))
        return 0;
    for (uint32_t i = 0; i < description->count; i++)
        if (__builtin_add_overflow(extent, description->segments[i].length, &extent))
            return 0;
    return description->offset <= extent && length <= extent - description->offset ? extent : 0;
}

/* Uses pidfd_getfd, because opening /proc/PID/fd/N would give a new handle to the device, not this
 * allocation. */
static int import_fd(int owner, int number, CUmemGenericAllocationHandle *allocation)
{
    int process = (int)syscall(SYS_pidfd_open, owner, 0);
    int fd = process < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, process, number, 0), error = errno;
    if (process >= 0)
        close(process);
    if (fd < 0)
        return cuda_services->fail(-error, "cannot take the memory's fd from its owner: %s", strerror(error));
    CUresult result = driver.cuMemImportFromShareableHandle(allocation, (void *)(uintptr_t)fd,
                                                            CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    close(fd);
    return driver_check(result, "import an fd");
}

static int map_segments(struct view *view, const struct description *description, uint64_t extent, int owner)
{
    int status = driver_check(driver.cuMemAddressReserve(&view->base, extent, 0, 0, 0), "reserve addresses");
    if (status)
        return status;
    view->reserved = extent;
    for (CUdeviceptr at = view->base; view->mapped < description->count;
         at += view->lengths[view->mapped++]) {
        struct segment segment = description->segments[view->mapped];
        CUmemGenericAllocationHandle allocation = 0;
        status = description->kind == HANDLE_FD
                     ? import_fd(owner, segment.handle.fd, &allocation)
                     : driver_check(driver.cuMemImportFromShareableHandle(&allocation, &segment.handle.fabric,
                                                                          CU_MEM_HANDLE_TYPE_FABRIC),
                                    "import a fabric handle");
        if (status)
            return status;
        status = driver_check(driver.cuMemMap(at, segment.length, 0, allocation, 0), "map the memory");
        driver.cuMemRelease(allocation);
        if (status)
            return status;
        view->lengths[view->mapped] = segment.length;
    }
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, view->context->gpu},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return driver_check(driver.cuMemSetAccess(view->base, extent, &access, 1),
                        "reach the memory from this GPU");
}

static void unmap_segments(const struct view *view)
{
    CUdeviceptr at = view->base;
    for (uint32_t i = 0; i < view->mapped; at += view->lengths[i++])
        driver.cuMemUnmap(at, view->lengths[i]);
    driver.cuMemAddressFree(view->base, view->reserved);
}

static int map(struct view *view, const struct description *description, uint64_t extent, int owner)
{
    if (description->kind == HANDLE_IPC)
        return driver_check(driver.cuIpcOpenMemHandle(&view->base, description->segments->handle.ipc,
                                                      CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                            "open an IPC handle");
    int status = map_segments(view, description, extent, owner);
    if (status && view->reserved)
        unmap_segments(view);
    return status;
}

int view_open(unsigned device, struct memory_share share, uint64_t length, int owner,
              struct memory_view **opened)
{
    const struct description *description = share.bytes;
    CUstreamCaptureMode saved;
    uint64_t extent = extent_of(share, length);
    if (!extent)
        return cuda_services->fail(-EPROTO, "the memory's handles are malformed");
    struct view *view = calloc(1, sizeof *view + description->count * sizeof *view->lengths);
    if (!view)
        return cuda_services->fail(-ENOMEM, "out of memory");
    view->context = context_of(device);
    int status = context_enter(view->context, &saved);
    if (status || (status = context_leave(saved, map(view, description, extent, owner)))) {
        free(view);
        return status;
    }
    view->shared.address = view->base + description->offset;
    *opened = &view->shared;
    return 0;
}

void view_close(struct memory_view *closed)
{
    struct view *view = (struct view *)closed;
    CUstreamCaptureMode saved;
    if (!context_enter(view->context, &saved)) {
        if (view->reserved)
            unmap_segments(view);
        else
            driver.cuIpcCloseMemHandle(view->base);
        context_leave(saved, 0);
    }
    free(view);
}
