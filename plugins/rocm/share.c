/* Letting another process, or a NIC, reach GPU memory. */
#include "runtime.h"
#include <stdlib.h>
#include <string.h>

/* The contents of a share. A framework carves many buffers from one allocation, which has one handle. */
struct description {
    uint64_t offset, allocation_length;
    char pci[MEMORY_PCI_SIZE]; /* of the owner's GPU */
    struct hip_handle handle;
};

struct own_share {
    struct memory_share shared;
    struct description description;
};

struct opened_view {
    struct view common;
    uint64_t base;
};

int vendor_share(const struct device *device, uint64_t address, uint64_t length, bool across_hosts,
                 struct memory_share **shared)
{
    struct description description = {0};
    uint64_t base;
    size_t size;
    if (across_hosts)
        return services->fail(-ENOTSUP, "HIP has no handle that another host could open");
    int status = driver_check(hip.hipMemGetAddressRange(&base, &size, address), "find an allocation");
    if (status)
        return status;
    if (length > base + size - address)
        return services->fail(-ENOTSUP, "the memory spans several allocations, and HIP exports only one");
    if ((status = driver_check(hip.hipIpcGetMemHandle(&description.handle, base), "export the memory")))
        return status;
    description.offset = address - base;
    description.allocation_length = size;
    memcpy(description.pci, device->pci, sizeof description.pci);
    struct own_share *share = malloc(sizeof *share);
    if (!share)
        return services->fail(-ENOMEM, "out of memory");
    *share = (struct own_share){{&share->description, sizeof description}, description};
    *shared = &share->shared;
    return 0;
}

void vendor_unshare(struct memory_share *share)
{
    free(share);
}

static bool read_description(struct memory_share share, uint64_t length, struct description *description)
{
    if (share.length != sizeof *description)
        return false;
    memcpy(description, share.bytes, sizeof *description);
    return description->offset <= description->allocation_length &&
           length <= description->allocation_length - description->offset;
}

int vendor_open_view(const struct device *device, struct memory_share share, uint64_t length, int owner,
                     struct view **opened)
{
    struct description description;
    (void)owner;
    if (!read_description(share, length, &description))
        return services->fail(-EPROTO, "the memory's handle is malformed");
    struct opened_view *view = malloc(sizeof *view);
    if (!view)
        return services->fail(-ENOMEM, "out of memory");
    int status = driver_check(hip.hipIpcOpenMemHandle(&view->base, description.handle, HIP_LAZY_PEER_ACCESS),
                              "open an IPC handle");
    if (status) {
        free(view);
        return status;
    }
    /* On memory from hipMalloc, an atomic holds only within one GPU, whatever the link can do. */
    bool has_atomics = strncmp(description.pci, device->pci, sizeof description.pci) == 0;
    view->common = (struct view){{view->base + description.offset, has_atomics}, device};
    *opened = &view->common;
    return 0;
}

int vendor_close_view(const struct view *view)
{
    return hip.hipIpcCloseMemHandle(((const struct opened_view *)view)->base);
}

/* The dma-buf may start before the range. HIP 7 has a call of its own, which does not say by how much. */
int vendor_export_dmabuf(const struct device *device, uint64_t address, uint64_t length, uint64_t *offset)
{
    int fd = -1;
    if (!hip.hsa_amd_portable_export_dmabuf)
        return services->fail(-ENOTSUP, "this ROCm has no dma-buf");
    int result = hip.hsa_amd_portable_export_dmabuf(address, length, &fd, offset);
    return result ? services->fail(-ENOTSUP, "GPU %s cannot export a dma-buf (HSA error %#x)", device->pci,
                                   (unsigned)result)
                  : fd;
}
