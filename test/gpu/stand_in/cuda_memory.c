/* CUDA's allocations, what it knows of a pointer, and its IPC handles. */
#include "cuda_calls.h"
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

_Static_assert(sizeof(CUipcMemHandle) == HANDLE_SIZE, "the engine fills it");

static CUresult allocate(void *address, size_t length, enum origin origin)
{
    IN_CONTEXT;
    uint64_t start;
    int error = memory_allocate(CURRENT_GPU, length, origin, &start);
    if (!error)
        memcpy(address, &start, sizeof start);
    return error;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    return allocate(dptr, bytesize, ALLOCATED);
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned flags)
{
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL, INVALID_VALUE);
    return allocate(dptr, bytesize, MANAGED);
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags)
{
    (void)Flags;
    return allocate(pp, bytesize, PINNED);
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    IN_CONTEXT;
    return memory_free(dptr, ALLOCATED);
}

CUresult cuMemFreeHost(void *p)
{
    IN_CONTEXT;
    return memory_free((uintptr_t)p, PINNED);
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    IN_CONTEXT;
    return memory_copy(dst, src, ByteCount);
}

#define STORE(type, what) (*(type *)value = (what), CUDA_SUCCESS)

static CUresult attribute_of(const struct mapping *mapping, CUpointer_attribute attribute, void *value)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return STORE(unsigned, !mapping->length            ? 0
                               : mapping->origin == PINNED ? CU_MEMORYTYPE_HOST
                                                           : CU_MEMORYTYPE_DEVICE);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return STORE(int, mapping->gpu);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return STORE(CUcontext,
                     !mapping->length || mapping->origin == MAPPED ? NULL : &primaries[mapping->holder]);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: /* no address is used twice */
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        return STORE(CUdeviceptr, mapping->start);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        return STORE(size_t, mapping->length);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return STORE(int, mapping->origin == ALLOCATED);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return STORE(int, mapping->origin == MANAGED);
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        return STORE(int, mapping->handle_types);
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    STARTED;
    const struct mapping *mapping = mapping_at(ptr);
    REQUIRE(mapping, INVALID_VALUE);
    return attribute_of(mapping, attribute, data);
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr ptr)
{
    static const struct mapping unknown = {.gpu = CU_DEVICE_INVALID};
    STARTED;
    const struct mapping *mapping = mapping_at(ptr);
    for (unsigned i = 0; i < numAttributes; i++) {
        REQUIRE(attributes[i] < CU_POINTER_ATTRIBUTE_MAPPING_SIZE, INVALID_VALUE);
        REQUIRE(!attribute_of(mapping ? mapping : &unknown, attributes[i], data[i]), INVALID_VALUE);
    }
    return CUDA_SUCCESS;
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *pHandle, CUdeviceptr dptr)
{
    IN_CONTEXT;
    return memory_export(dptr, pHandle);
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned Flags)
{
    IN_CONTEXT;
    uint64_t address = 0;
    REQUIRE(Flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE);
    int error = memory_import(CURRENT_GPU, &handle, &address);
    *pdptr = address;
    return error;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    IN_CONTEXT;
    return memory_close(CURRENT_GPU, dptr);
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr dptr, size_t size,
                                       CUmemRangeHandleType handleType, unsigned long long flags)
{
    IN_CONTEXT;
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    REQUIRE(handleType == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD && !flags && size && dptr % page == 0 &&
                size % page == 0 && mapping_at(dptr) && mapping_at(dptr + size - page),
            INVALID_VALUE);
    *(int *)handle = memfd_create("stand-in-dma-buf", 0);
    return CUDA_SUCCESS;
}
