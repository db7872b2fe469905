/* HIP, and the two calls of the HSA runtime below it. As in the real one, any call of HIP's initialises it,
 * and an error stays for the thread's next hipGetLastError. */
#include "../../../plugins/rocm/abi.h"
#include "kernel.h"
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define HSA_NOT_INITIALIZED 0x100B
#define HSA_INVALID_ALLOCATION 0x1003
#define ARCHITECTURE "gfx942:sramecc+:xnack-"

_Static_assert(sizeof(struct hip_handle) == HANDLE_SIZE, "the engine fills it");

/* For tests. */
int stand_in_hip_version = 70100000;
unsigned stand_in_flush_register;

static _Thread_local int current, last_error;

static int remember(int result)
{
    if (result && result != NOT_READY)
        last_error = result;
    return result;
}

/* Defines a call. Its body follows, and runs once HIP has started. */
#define HIP(name, parameters, ...)                                                                           \
    static int name##_body parameters;                                                                       \
    int name parameters                                                                                      \
    {                                                                                                        \
        LOCKED;                                                                                              \
        int error = engine_start("HIP_VISIBLE_DEVICES");                                                     \
        return remember(error ? error : name##_body(__VA_ARGS__));                                           \
    }                                                                                                        \
    static int name##_body parameters

int hipRuntimeGetVersion(int *version)
{
    LOCKED;
    engine_start("HIP_VISIBLE_DEVICES");
    *version = stand_in_hip_version;
    return 0;
}

int hipGetLastError(void)
{
    int error = last_error;
    last_error = 0;
    return error;
}

const char *hipGetErrorString(int error)
{
    return error_text(error);
}

/* ---- GPUs */

HIP(hipInit, (unsigned flags), flags)
{
    return flags ? INVALID_VALUE : 0;
}

HIP(hipGetDeviceCount, (int *count), count)
{
    *count = GPUS;
    return 0;
}

HIP(hipGetDevice, (int *gpu), gpu)
{
    *gpu = current;
    return 0;
}

HIP(hipSetDevice, (int gpu), gpu)
{
    REQUIRE(gpu >= 0 && gpu < GPUS, INVALID_DEVICE);
    current = gpu;
    return 0;
}

HIP(hipDeviceGetName, (char *name, int size, int gpu), name, size, gpu)
{
    snprintf(name, (size_t)size, "stand-in %d, which is no GPU", gpu);
    return 0;
}

HIP(hipDeviceGetPCIBusId, (char *text, int size, int gpu), text, size, gpu)
{
    return pci_address(text, size, gpu);
}

/* Only the first GPU has a register to flush. */
HIP(hipGetDevicePropertiesR0600, (struct hip_properties * properties, int gpu), properties, gpu)
{
    REQUIRE(gpu >= 0 && gpu < GPUS, INVALID_DEVICE);
    *properties = (struct hip_properties){.architecture = ARCHITECTURE,
                                          .flush_register = gpu ? NULL : &stand_in_flush_register};
    return 0;
}

HIP(hipDeviceEnablePeerAccess, (int peer, unsigned flags), peer, flags)
{
    REQUIRE(!flags, INVALID_VALUE);
    return enable_peer_access(current, peer);
}

HIP(hipDeviceGetStreamPriorityRange, (int *least, int *greatest), least, greatest)
{
    *least = 1;
    *greatest = -1;
    return 0;
}

HIP(hipThreadExchangeStreamCaptureMode, (int *mode), mode)
{
    exchange_capture_mode(mode);
    return 0;
}

/* ---- Memory */

HIP(hipMalloc, (uint64_t * address, size_t length), address, length)
{
    return memory_allocate(current, length, ALLOCATED, address);
}

/* The CPU may touch it, as it may pinned memory. */
HIP(hipMallocManaged, (uint64_t * address, size_t length, unsigned flags), address, length, flags)
{
    REQUIRE(flags == 1, INVALID_VALUE);
    int error = memory_allocate(current, length, PINNED, address);
    if (!error)
        mapping_at(*address)->origin = MANAGED;
    return error;
}

HIP(hipHostMalloc, (uint64_t * address, size_t length, unsigned flags), address, length, flags)
{
    REQUIRE(flags <= 3, INVALID_VALUE);
    return memory_allocate(current, length, PINNED, address);
}

HIP(hipFree, (uint64_t address), address)
{
    return memory_free(address, ALLOCATED);
}

HIP(hipHostFree, (uint64_t address), address)
{
    return memory_free(address, PINNED);
}

HIP(hipMemcpy, (uint64_t to, uint64_t from, size_t length, int direction), to, from, length, direction)
{
    REQUIRE(direction == HIP_ANY_DIRECTION, INVALID_VALUE);
    return memory_copy(to, from, length);
}

/* Before HIP 6, the types began with the host's at 0, and an unknown address was an error. */
HIP(hipPointerGetAttributes, (struct hip_pointer * pointer, uint64_t address), pointer, address)
{
    const struct mapping *mapping = mapping_at(address);
    bool is_old = HIP_MAJOR(stand_in_hip_version) < 6;
    REQUIRE(address && (mapping || !is_old), INVALID_VALUE);
    *pointer = (struct hip_pointer){.device = -2};
    if (!mapping)
        return 0;
    pointer->type = (mapping->origin == PINNED ? 1 : mapping->origin == MANAGED ? 3 : 2) - is_old;
    pointer->device = mapping->holder;
    pointer->is_managed = mapping->origin == MANAGED;
    return 0;
}

HIP(hipMemGetAddressRange, (uint64_t * base, size_t *size, uint64_t address), base, size, address)
{
    const struct mapping *mapping = mapping_at(address);
    REQUIRE(mapping, NOT_FOUND);
    *base = mapping->start;
    *size = mapping->length;
    return 0;
}

HIP(hipIpcGetMemHandle, (struct hip_handle * handle, uint64_t base), handle, base)
{
    return memory_export(base, handle);
}

HIP(hipIpcOpenMemHandle, (uint64_t * base, struct hip_handle handle, unsigned flags), base, handle, flags)
{
    REQUIRE(flags == HIP_LAZY_PEER_ACCESS, INVALID_VALUE);
    return memory_import(current, &handle, base);
}

HIP(hipIpcCloseMemHandle, (uint64_t base), base)
{
    return memory_close(current, base);
}

/* ---- Streams and events */

HIP(hipStreamCreateWithPriority, (struct stream * *stream, unsigned flags, int priority), stream, flags,
    priority)
{
    (void)priority;
    return stream_create(current, flags, stream);
}

HIP(hipStreamDestroy, (struct stream * stream), stream)
{
    return stream_destroy(current, stream);
}

HIP(hipStreamQuery, (struct stream * stream), stream)
{
    return stream_query(stream);
}

HIP(hipStreamSynchronize, (struct stream * stream), stream)
{
    return stream_finish(stream);
}

HIP(hipMemcpyAsync, (uint64_t to, uint64_t from, size_t length, int direction, struct stream *stream), to,
    from, length, direction, stream)
{
    REQUIRE(direction == HIP_ANY_DIRECTION, INVALID_VALUE);
    stand_in_submissions++;
    return stream_copy(current, stream, to, from, length);
}

int hipMemcpyDtoDAsync(uint64_t to, uint64_t from, size_t length, struct stream *stream)
{
    return hipMemcpyAsync(to, from, length, HIP_ANY_DIRECTION, stream);
}

HIP(hipMemsetD8Async, (uint64_t address, unsigned char byte, size_t length, struct stream *stream), address,
    byte, length, stream)
{
    return stream_fill(current, stream, address, byte, length);
}

HIP(hipStreamWriteValue64, (struct stream * stream, uint64_t address, uint64_t value, unsigned flags), stream,
    address, value, flags)
{
    REQUIRE(!flags, INVALID_VALUE);
    return stream_write_word(current, stream, address, value);
}

/* The flags are 0 for at least the value, and 1 for just that. */
HIP(hipStreamWaitValue64,
    (struct stream * stream, uint64_t address, uint64_t value, unsigned flags, uint64_t mask), stream,
    address, value, flags, mask)
{
    REQUIRE(flags <= 1 && mask == UINT64_MAX, INVALID_VALUE);
    return stream_wait_word(current, stream, address, sizeof value, value, !flags);
}

HIP(hipLaunchHostFunc, (struct stream * stream, void (*function)(void *), void *argument), stream, function,
    argument)
{
    return stream_call_host(current, stream, function, argument);
}

HIP(hipEventCreateWithFlags, (struct event * *event, unsigned flags), event, flags)
{
    (void)flags;
    return event_create(current, event);
}

HIP(hipEventDestroy, (struct event * event), event)
{
    return event_destroy(event);
}

HIP(hipEventRecord, (struct event * event, struct stream *stream), event, stream)
{
    return event_record(current, event, stream);
}

HIP(hipEventQuery, (struct event * event), event)
{
    return event_query(event);
}

/* ---- Kernels */

/* It takes what hiprtc.c makes, and what the real hiprtc does. */
HIP(hipModuleLoadData, (void **module, const char *image), module, image)
{
    return kernel_load(current, strncmp(image, "\177ELF", 4) == 0 || strcmp(image, ARCHITECTURE) == 0,
                       module);
}

HIP(hipModuleGetFunction, (void **kernel, void *module, const char *name), kernel, module, name)
{
    return kernel_find(module, name, kernel);
}

HIP(hipModuleLaunchKernel,
    (void *kernel, unsigned columns, unsigned rows, unsigned layers, unsigned width, unsigned height,
     unsigned depth, unsigned shared_bytes, struct stream *stream, void **parameters, void **extra),
    kernel, columns, rows, layers, width, height, depth, shared_bytes, stream, parameters, extra)
{
    REQUIRE(!shared_bytes && !extra, INVALID_VALUE);
    return stream_launch(current, stream, kernel, (unsigned[]){columns, rows, layers},
                         (unsigned[]){width, height, depth}, parameters);
}

/* ---- HSA */

int hsa_system_get_info(int attribute, void *value)
{
    LOCKED;
    if (attribute != HSA_MAJOR_VERSION)
        undefined("HSA was asked for an attribute that it does not have");
    REQUIRE(is_started(), HSA_NOT_INITIALIZED);
    *(uint16_t *)value = 1;
    return 0;
}

/* The dma-buf is the whole allocation. */
int hsa_amd_portable_export_dmabuf(uint64_t address, size_t length, int *fd, uint64_t *offset)
{
    LOCKED;
    REQUIRE(is_started(), HSA_NOT_INITIALIZED);
    const struct mapping *mapping = mapping_at(address);
    REQUIRE(mapping && mapping->origin == ALLOCATED && length <= mapping->start + mapping->length - address,
            HSA_INVALID_ALLOCATION);
    *fd = memfd_create("stand-in-dma-buf", 0);
    *offset = address - mapping->start;
    return 0;
}
