/* Allocations, what is known of a pointer, and IPC handles. */
#include "stand_in.h"
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define ADDRESSES ((uint64_t)1 << 40)
#define ALLOCATION_MAX ((uint64_t)16 << 30)
#define GRANULE ((uint64_t)2 << 20)

/* Device addresses are never reused. An allocation has the same offset in the arena as among those
 * addresses. */
static uint64_t first_address, taken;
static int arena;
static void *mappings;

struct ipc_handle {
    int owner, arena, gpu;
    uint64_t offset, length;
};

void memory_start(void)
{
    void *addresses = mmap(NULL, ADDRESSES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    arena = memfd_create("stand-in-gpu", MFD_CLOEXEC);
    if (addresses == MAP_FAILED || arena < 0 || ftruncate(arena, ADDRESSES))
        undefined("cannot start");
    first_address = roundup((uintptr_t)addresses, GRANULE);
}

uint64_t take_addresses(uint64_t length)
{
    uint64_t start = first_address + taken;
    taken += roundup(length + 1, GRANULE);
    if (taken > ADDRESSES - GRANULE)
        undefined("out of addresses");
    return start;
}

static int compare(const void *left, const void *right)
{
    const struct mapping *a = left, *b = right;
    return (a->start >= b->start + b->length) - (b->start >= a->start + a->length);
}

struct mapping *mapping_at(uint64_t address)
{
    struct mapping **found = tfind(&(struct mapping){.start = address, .length = 1}, &mappings, compare);
    return found ? *found : NULL;
}

struct mapping *mapping_add(struct mapping mapping)
{
    struct mapping *added = malloc(sizeof *added), **node;
    if (!added || mapping.bytes == MAP_FAILED)
        undefined("out of host memory");
    *added = mapping;
    if (!(node = tsearch(added, &mappings, compare)) || *node != added)
        undefined("addresses are mapped twice");
    return added;
}

void mapping_remove(struct mapping *mapping)
{
    munmap(mapping->bytes, mapping->length);
    tdelete(mapping, &mappings, compare);
    free(mapping);
}

static bool is_device_address(uint64_t address)
{
    return address - first_address < taken;
}

bool can_reach(uint64_t address, uint64_t length, CUcontext kernel)
{
    for (uint64_t at = address; at < address + length;) {
        const struct mapping *mapping = mapping_at(at);
        if (!mapping)
            return at == address && !kernel && !is_device_address(at);
        if (!(mapping->reached_by & (kernel ? 1U << kernel->gpu : ~0U)))
            return false;
        at = mapping->start + mapping->length;
    }
    return true;
}

static char *bytes_at(uint64_t address, uint64_t *length)
{
    const struct mapping *mapping = mapping_at(address);
    if (!mapping && is_device_address(address))
        undefined("a copy ran after its memory was freed or unmapped");
    if (!mapping)
        return (char *)(uintptr_t)address;
    *length = MIN(*length, mapping->start + mapping->length - address);
    return mapping->bytes + (address - mapping->start);
}

void copy_now(uint64_t to, uint64_t from, uint64_t length)
{
    for (uint64_t done = 0, step; done < length; done += step) {
        step = length - done;
        char *target = bytes_at(to + done, &step), *source = bytes_at(from + done, &step);
        memmove(target, source, step);
    }
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    IN_CONTEXT;
    REQUIRE(bytesize, INVALID_VALUE);
    REQUIRE(bytesize <= ALLOCATION_MAX, OUT_OF_MEMORY);
    CUcontext context = current_context();
    *dptr = take_addresses(bytesize);
    char *bytes =
        mmap(NULL, bytesize, PROT_READ | PROT_WRITE, MAP_SHARED, arena, (off_t)(*dptr - first_address));
    mapping_add((struct mapping){*dptr, bytesize, ALLOCATED, bytes, context, context->gpu,
                                 .reached_by = 1U << context->gpu});
    memset(bytes, 0xcd, MIN(bytesize, 64)); /* it comes uncleared */
    return CUDA_SUCCESS;
}

bool stand_in_pin(void *address, size_t length)
{
    LOCKED;
    const struct mapping *mapping = mapping_at((uintptr_t)address);
    return mapping && mapping->origin == ALLOCATED && !stand_in_refuses_pins &&
           length <= mapping->start + mapping->length - (uintptr_t)address &&
           mmap((void *)(uintptr_t)mapping->start, mapping->length, PROT_READ | PROT_WRITE,
                MAP_SHARED | MAP_FIXED, arena, (off_t)(mapping->start - first_address)) != MAP_FAILED;
}

CUresult cuMemAllocManaged(CUdeviceptr *dptr, size_t bytesize, unsigned flags)
{
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL, INVALID_VALUE);
    CUresult result = cuMemAlloc(dptr, bytesize);
    LOCKED;
    if (!result)
        mapping_at(*dptr)->origin = MANAGED;
    return result;
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    IN_CONTEXT;
    struct mapping *mapping = mapping_at(dptr);
    REQUIRE(mapping && mapping->origin == ALLOCATED && mapping->start == dptr, INVALID_VALUE);
    fallocate(arena, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)(dptr - first_address),
              (off_t)roundup(mapping->length, GRANULE));
    mapping_remove(mapping);
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags)
{
    IN_CONTEXT;
    (void)Flags;
    *pp = mmap(NULL, bytesize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(*pp != MAP_FAILED, OUT_OF_MEMORY);
    mapping_add(
        (struct mapping){(uintptr_t)*pp, bytesize, PINNED, *pp, current_context(), .reached_by = ~0U});
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *p)
{
    IN_CONTEXT;
    struct mapping *mapping = mapping_at((uintptr_t)p);
    REQUIRE(mapping && mapping->origin == PINNED && mapping->bytes == p, INVALID_VALUE);
    mapping_remove(mapping);
    return CUDA_SUCCESS;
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
        return STORE(CUcontext, mapping->context);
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
    const struct mapping *mapping = mapping_at(dptr);
    REQUIRE(mapping && mapping->origin == ALLOCATED && mapping->start == dptr, INVALID_VALUE);
    struct ipc_handle handle = {getpid(), arena, mapping->gpu, dptr - first_address, mapping->length};
    memcpy(memset(pHandle, 0, sizeof *pHandle), &handle, sizeof handle);
    return CUDA_SUCCESS;
}

int open_theirs(int owner, int fd)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", owner, fd);
    return open(path, O_RDWR | O_CLOEXEC);
}

static struct mapping *opened;

CUresult cuIpcOpenMemHandle(CUdeviceptr *pdptr, CUipcMemHandle handle, unsigned Flags)
{
    IN_CONTEXT;
    CUcontext context = current_context();
    struct ipc_handle theirs;
    memcpy(&theirs, &handle, sizeof theirs);
    REQUIRE(Flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, INVALID_VALUE);
    REQUIRE(theirs.owner != getpid(), INVALID_CONTEXT);
    struct mapping *mapping = opened;
    while (mapping && (mapping->owner != theirs.owner || mapping->offset != theirs.offset ||
                       mapping->context != context))
        mapping = mapping->next_opened;
    if (!mapping) {
        int fd = open_theirs(theirs.owner, theirs.arena);
        REQUIRE(fd >= 0, INVALID_HANDLE);
        char *bytes = mmap(NULL, theirs.length, PROT_READ | PROT_WRITE, MAP_SHARED, fd, (off_t)theirs.offset);
        close(fd);
        opened = mapping = mapping_add((struct mapping){
            take_addresses(theirs.length), theirs.length, OPENED, bytes, context, theirs.gpu,
            1U << context->gpu, .owner = theirs.owner, .offset = theirs.offset, .next_opened = opened});
    }
    mapping->opens++;
    stand_in_imports++;
    stand_in_views++;
    *pdptr = mapping->start;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr)
{
    IN_CONTEXT;
    struct mapping **link = &opened, *mapping;
    while ((mapping = *link) && mapping->start != dptr)
        link = &mapping->next_opened;
    if (!mapping || mapping->context != current_context())
        undefined("an address was closed that this context had not opened");
    stand_in_views--;
    if (!--mapping->opens) {
        *link = mapping->next_opened;
        mapping_remove(mapping);
    }
    return CUDA_SUCCESS;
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
