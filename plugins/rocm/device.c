/* The program's AMD GPUs, and which of them owns an address. */
#include "runtime.h"
#include <stdatomic.h>

int vendor_enter(const struct device *device, int *previous)
{
    int result = hip.hipGetDevice(previous);
    return result ? result : hip.hipSetDevice(device->ordinal);
}

void vendor_leave(int previous)
{
    hip.hipSetDevice(previous);
}

/* HIP has no contexts but the GPUs themselves. */
static int number_gpu(int ordinal, unsigned *device)
{
    return device_add((uint64_t)ordinal, ordinal, NULL, device);
}

int vendor_current_device(unsigned *device)
{
    int ordinal, status = hip_start();
    if (status || (status = driver_check(hip.hipGetDevice(&ordinal), "find a GPU")))
        return status;
    return number_gpu(ordinal, device);
}

/* Returns -1 for the host's memory. Managed memory counts as that, since the CPU and NICs can use it. */
static int gpu_at(uint64_t address)
{
    struct hip_pointer pointer;
    if (hip.hipPointerGetAttributes(&pointer, address)) {
        hip.hipGetLastError();
        return -1;
    }
    int wanted = HIP_MAJOR(hip.version) < HIP_OLDEST_MAJOR ? HIP_5_DEVICE_MEMORY : HIP_DEVICE_MEMORY;
    return pointer.type == wanted ? pointer.device : -1;
}

int vendor_locate(const void *data, uint64_t length, unsigned *device)
{
    uint64_t address = (uintptr_t)data, base;
    size_t size;
    int ordinal = data && hip_is_running() ? gpu_at(address) : -1;
    *device = 0;
    if (ordinal < 0)
        return 0;
    int status = hip_check_version();
    /* Virtual memory has a range for each of its mappings. */
    for (uint64_t at = address; !status && at - address < length; at = base + size) {
        if (at != address && gpu_at(at) != ordinal)
            return services->fail(-EINVAL, "%llu bytes at %p reach beyond their HIP allocation",
                                  (unsigned long long)length, data);
        if ((status = driver_check(hip.hipMemGetAddressRange(&base, &size, at), "find an allocation")))
            return status;
        if (at - base >= size)
            return services->fail(-ENOTSUP, "HIP gives no extent for the memory at %p", data);
    }
    return status ? status : number_gpu(ordinal, device);
}

int vendor_enable_peer_access(const struct device *device, const struct device *owner)
{
    (void)device;
    return hip.hipDeviceEnablePeerAccess(owner->ordinal, 0);
}

/* Writes from the bus pass a cache, the host data path, which a register empties. Reading that register back
 * waits for it. */
int vendor_flush(const struct device *device)
{
    struct hip_properties gpu;
    int status = driver_check(hip.hipGetDevicePropertiesR0600(&gpu, device->ordinal), "describe a GPU");
    if (!status && gpu.flush_register) {
        *gpu.flush_register = 1;
        atomic_thread_fence(memory_order_seq_cst);
        (void)*gpu.flush_register;
    }
    return status;
}
