/* Mapping the GPU memory that another process has shared. */
#include "share.h"
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

struct mapped_view {
    struct view common;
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
        description->pci[MEMORY_PCI_SIZE - 1] || description->kind < HANDLE_IPC ||
        description->kind > HANDLE_FABRIC || (description->kind == HANDLE_IPC && description->count != 1))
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
        return services->fail(-error, "cannot take the memory's fd from its owner: %s", strerror(error));
    CUresult result = cuda.cuMemImportFromShareableHandle(allocation, (void *)(uintptr_t)fd,
                                                          CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    close(fd);
    return driver_check(result, "import an fd");
}

static int map_segments(struct mapped_view *view, const struct description *description, uint64_t extent,
                        int owner)
{
    int status = driver_check(cuda.cuMemAddressReserve(&view->base, extent, 0, 0, 0), "reserve addresses");
    if (status)
        return status;
    view->reserved = extent;
    for (CUdeviceptr at = view->base; view->mapped < description->count;
         at += view->lengths[view->mapped++]) {
        struct segment segment = description->segments[view->mapped];
        CUmemGenericAllocationHandle allocation = 0;
        status = description->kind == HANDLE_FD
                     ? import_fd(owner, segment.handle.fd, &allocation)
                     : driver_check(cuda.cuMemImportFromShareableHandle(&allocation, &segment.handle.fabric,
                                                                        CU_MEM_HANDLE_TYPE_FABRIC),
                                    "import a fabric handle");
        if (status)
            return status;
        status = driver_check(cuda.cuMemMap(at, segment.length, 0, allocation, 0), "map the memory");
        cuda.cuMemRelease(allocation);
        if (status)
            return status;
        view->lengths[view->mapped] = segment.length;
    }
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, view->common.device->ordinal},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return driver_check(cuda.cuMemSetAccess(view->base, extent, &access, 1),
                        "reach the memory from this GPU");
}

static CUresult unmap_segments(const struct mapped_view *view)
{
    CUdeviceptr at = view->base;
    for (uint32_t i = 0; i < view->mapped; at += view->lengths[i++])
        cuda.cuMemUnmap(at, view->lengths[i]);
    return cuda.cuMemAddressFree(view->base, view->reserved);
}

static int map(struct mapped_view *view, const struct description *description, uint64_t extent, int owner)
{
    if (description->kind == HANDLE_IPC)
        return driver_check(cuda.cuIpcOpenMemHandle(&view->base, description->segments->handle.ipc,
                                                    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                            "open an IPC handle");
    int status = map_segments(view, description, extent, owner);
    if (status && view->reserved)
        unmap_segments(view);
    return status;
}

/* NVLink has atomics, and PCIe does not. A fabric handle opens only over NVLink. */
static bool has_atomics(const struct device *device, const struct description *description)
{
    CUdevice theirs;
    int has = 0;
    if (description->kind == HANDLE_FABRIC || strcmp(description->pci, device->pci) == 0)
        return true;
    return !cuda.cuDeviceGetByPCIBusId(&theirs, description->pci) &&
           !cuda.cuDeviceGetP2PAttribute(&has, CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED,
                                         device->ordinal, theirs) &&
           has;
}

int vendor_open_view(const struct device *device, struct memory_share share, uint64_t length, int owner,
                     struct view **opened)
{
    const struct description *description = share.bytes;
    uint64_t extent = extent_of(share, length);
    if (!extent)
        return services->fail(-EPROTO, "the memory's handles are malformed");
    struct mapped_view *view = calloc(1, sizeof *view + description->count * sizeof *view->lengths);
    if (!view)
        return services->fail(-ENOMEM, "out of memory");
    view->common.device = device;
    int status = map(view, description, extent, owner);
    if (status) {
        free(view);
        return status;
    }
    view->common.shared =
        (struct memory_view){view->base + description->offset, has_atomics(device, description)};
    *opened = &view->common;
    return 0;
}

int vendor_close_view(const struct view *closed)
{
    const struct mapped_view *view = (const struct mapped_view *)closed;
    return (int)(view->reserved ? unmap_segments(view) : cuda.cuIpcCloseMemHandle(view->base));
}
