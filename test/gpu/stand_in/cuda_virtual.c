/* CUDA's virtual memory: physical allocations, their handles, and mappings of them. */
#include "cuda_calls.h"
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define GRANULE ((size_t)2 << 20)

struct physical {
    int fd, gpu, handle_types, references;
    size_t length;
    bool imported;
};

struct fabric_handle {
    int owner, fd;
};

static struct physical *physical_of(CUmemGenericAllocationHandle handle)
{
    return (struct physical *)(uintptr_t)handle;
}

static CUresult adopt(struct physical physical, CUmemGenericAllocationHandle *handle)
{
    struct stat file;
    REQUIRE(physical.fd >= 0 && !fstat(physical.fd, &file), INVALID_VALUE);
    struct physical *added = malloc(sizeof *added);
    REQUIRE(added, OUT_OF_MEMORY);
    *added = physical;
    added->references = 1;
    added->length = (size_t)file.st_size;
    stand_in_imports += physical.imported;
    stand_in_views += physical.imported;
    *handle = (uintptr_t)added;
    return CUDA_SUCCESS;
}

static void release(struct physical *physical)
{
    if (--physical->references)
        return;
    stand_in_views -= physical->imported;
    close(physical->fd);
    free(physical);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *prop,
                                       CUmemAllocationGranularity_flags option)
{
    (void)prop;
    (void)option;
    *granularity = GRANULE;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *prop,
                     unsigned long long flags)
{
    STARTED;
    REQUIRE(size && size % GRANULE == 0 && !flags && prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE,
            INVALID_VALUE);
    int fd = memfd_create("stand-in-physical", MFD_CLOEXEC);
    REQUIRE(fd >= 0 && !ftruncate(fd, (off_t)size), OUT_OF_MEMORY);
    return adopt((struct physical){fd, prop->location.id, .handle_types = (int)prop->requestedHandleTypes},
                 handle);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    STARTED;
    release(physical_of(handle));
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *addr)
{
    STARTED;
    const struct mapping *mapping = mapping_at((uintptr_t)addr);
    REQUIRE(mapping && mapping->origin == MAPPED, INVALID_VALUE);
    mapping->physical->references++;
    *handle = (uintptr_t)mapping->physical;
    return CUDA_SUCCESS;
}

CUresult cuMemExportToShareableHandle(void *shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType, unsigned long long flags)
{
    STARTED;
    const struct physical *physical = physical_of(handle);
    REQUIRE(!flags && physical->handle_types & (int)handleType, INVALID_VALUE);
    if (handleType == CU_MEM_HANDLE_TYPE_FABRIC)
        memcpy(memset(shareableHandle, 0, sizeof(CUmemFabricHandle)),
               &(struct fabric_handle){getpid(), physical->fd}, sizeof(struct fabric_handle));
    else
        *(int *)shareableHandle = dup(physical->fd);
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *osHandle,
                                        CUmemAllocationHandleType shHandleType)
{
    STARTED;
    struct fabric_handle theirs = {getpid(), (int)(uintptr_t)osHandle};
    if (shHandleType == CU_MEM_HANDLE_TYPE_FABRIC)
        memcpy(&theirs, osHandle, sizeof theirs);
    return adopt((struct physical){open_theirs(theirs.owner, theirs.fd), .imported = true}, handle);
}

CUresult cuMemAddressReserve(CUdeviceptr *ptr, size_t size, size_t alignment, CUdeviceptr addr,
                             unsigned long long flags)
{
    STARTED;
    REQUIRE(size && size % GRANULE == 0 && alignment <= GRANULE && !addr && !flags, INVALID_VALUE);
    *ptr = take_addresses(size);
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr ptr, size_t size)
{
    STARTED;
    for (size_t at = 0; at < size; at += GRANULE)
        if (mapping_at(ptr + at))
            undefined("addresses were freed while they were mapped");
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr ptr, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags)
{
    STARTED;
    struct physical *physical = physical_of(handle);
    REQUIRE(!offset && !flags && ptr % GRANULE == 0 && size == physical->length, INVALID_VALUE);
    physical->references++;
    mapping_add((struct mapping){ptr, size, MAPPED, .gpu = physical->gpu, .physical = physical,
                                 .handle_types = physical->handle_types},
                physical->fd, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr ptr, size_t size)
{
    STARTED;
    struct mapping *mapping = mapping_at(ptr);
    REQUIRE(mapping && mapping->origin == MAPPED && mapping->start == ptr && mapping->length == size,
            INVALID_VALUE);
    release(mapping->physical);
    mapping_remove(mapping);
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr ptr, size_t size, const CUmemAccessDesc *desc, size_t count)
{
    STARTED;
    REQUIRE(count == 1 && desc->location.type == CU_MEM_LOCATION_TYPE_DEVICE, INVALID_VALUE);
    for (CUdeviceptr at = ptr; at < ptr + size;) {
        struct mapping *mapping = mapping_at(at);
        REQUIRE(mapping && mapping->origin == MAPPED && mapping->start == at, INVALID_VALUE);
        mapping->reached_by |= 1U << desc->location.id;
        at += mapping->length;
    }
    return CUDA_SUCCESS;
}
