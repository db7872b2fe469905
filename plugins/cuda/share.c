#include "share.h"
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

static void free_description(struct description *description)
{
    for (uint32_t i = 0; description->kind == HANDLE_FD && i < description->count; i++)
        close(description->segments[i].handle.fd);
    free(description);
}

static size_t description_length(size_t count)
{
    return sizeof(struct description) + count * sizeof(struct segment);
}

/* A framework carves many buffers from one allocation, and only its base has a handle. */
static CUresult export_allocation(uint64_t address, struct segment *segment, CUdeviceptr *base)
{
    size_t size = 0;
    CUresult result = cuda.cuPointerGetAttribute(base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address);
    if (!result)
        result = cuda.cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, address);
    segment->length = size;
    return result ? result : cuda.cuIpcGetMemHandle(&segment->handle.ipc, *base);
}

static CUresult export_mapping(uint64_t address, enum handle_kind kind, struct segment *segment,
                               CUdeviceptr *base)
{
    CUmemGenericAllocationHandle allocation;
    size_t size = 0;
    CUresult result = cuda.cuPointerGetAttribute(base, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR, address);
    if (!result)
        result = cuda.cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_MAPPING_SIZE, address);
    if (result || (result = cuda.cuMemRetainAllocationHandle(&allocation, (void *)(uintptr_t)address)))
        return result;
    segment->length = size;
    result = cuda.cuMemExportToShareableHandle(
        &segment->handle, allocation,
        kind == HANDLE_FD ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_FABRIC, 0);
    cuda.cuMemRelease(allocation);
    if (!result && kind == HANDLE_FD)
        fcntl(segment->handle.fd, F_SETFD, FD_CLOEXEC);
    return result;
}

/* Returns 0 if no handle will do. */
static enum handle_kind best_handle(uint64_t address, bool across_hosts)
{
    CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                                   CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES};
    uint64_t has_ipc = 0, allowed = 0; /* wide enough for whatever the driver stores */
    if (cuda.cuPointerGetAttributes(2, names, (void *[]){&has_ipc, &allowed}, address))
        return 0;
    if (has_ipc)
        return across_hosts ? 0 : HANDLE_IPC;
    if (allowed & CU_MEM_HANDLE_TYPE_FABRIC)
        return HANDLE_FABRIC;
    return !across_hosts && allowed & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ? HANDLE_FD : 0;
}

/* Adds segments to *grown until they cover the range. */
static int describe(uint64_t address, uint64_t length, struct description **grown)
{
    for (uint64_t at = address; at < address + length;) {
        struct description *description = realloc(*grown, description_length((*grown)->count + 1));
        if (!description)
            return services->fail(-ENOMEM, "out of memory");
        *grown = description;
        struct segment *segment = memset(&description->segments[description->count], 0, sizeof *segment);
        CUdeviceptr base = 0;
        CUresult result = description->kind == HANDLE_IPC
                              ? export_allocation(at, segment, &base)
                              : export_mapping(at, description->kind, segment, &base);
        if (result)
            return driver_check(result, "export the memory");
        if (!description->count++)
            description->offset = address - base;
        else if (base != at)
            return services->fail(-ENOTSUP, "the memory's mappings do not follow each other");
        if (base + segment->length <= at)
            return services->fail(-ENOTSUP, "CUDA gives no extent for the memory");
        at = base + segment->length;
    }
    return 0;
}

int vendor_share(const struct device *device, uint64_t address, uint64_t length, bool across_hosts,
                 struct memory_share **opened)
{
    enum handle_kind kind = best_handle(address, across_hosts);
    if (!kind)
        return services->fail(-ENOTSUP,
                              "the memory was not allocated with a handle that the peer could open");
    struct memory_share *share = malloc(sizeof *share);
    struct description *description = calloc(1, sizeof *description);
    if (!share || !description) {
        free(share);
        free(description);
        return services->fail(-ENOMEM, "out of memory");
    }
    description->kind = kind;
    memcpy(description->pci, device->pci, sizeof description->pci);
    int status = describe(address, length, &description);
    *share = (struct memory_share){description, description_length(description->count)};
    if (status)
        vendor_unshare(share);
    else
        *opened = share;
    return status;
}

void vendor_unshare(struct memory_share *share)
{
    free_description((struct description *)share->bytes);
    free(share);
}

int vendor_export_dmabuf(const struct device *device, uint64_t address, uint64_t length, uint64_t *offset)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    int fd = -1;
    if (!cuda_attribute(device, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED))
        return services->fail(-ENOTSUP, "GPU %s or its driver has no dma-buf", device->pci);
    *offset = address % page;
    CUresult result = cuda.cuMemGetHandleForAddressRange(
        &fd, address - *offset, roundup(*offset + length, page), CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
    return result ? driver_check(result, "export a dma-buf") : fd;
}
