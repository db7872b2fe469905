/* The program's CUDA contexts, and which of them owns an address. */
#include "driver.h"
#include <stdatomic.h>

int vendor_enter(const struct device *device, int *previous)
{
    *previous = 0; /* the driver keeps a stack */
    return (int)cuda.cuCtxPushCurrent(device->context);
}

void vendor_leave(int previous)
{
    CUcontext popped;
    (void)previous;
    cuda.cuCtxPopCurrent(&popped);
}

/* By its id, since CUDA may reuse a handle's value. */
static int number_context(CUcontext handle, unsigned *device)
{
    unsigned long long id;
    CUdevice gpu = 0;
    int status = driver_check(cuda.cuCtxGetId(handle, &id), "identify a context");
    if (status || (*device = device_find(id)))
        return status;
    CUresult result = cuda.cuCtxPushCurrent(handle);
    if (!result) {
        result = cuda.cuCtxGetDevice(&gpu);
        vendor_leave(0);
    }
    return result ? driver_check(result, "identify a context") : device_add(id, gpu, handle, device);
}

/* Virtual-memory and stream-ordered allocations belong to a GPU, and to no context. */
static int context_on_gpu(int ordinal, unsigned *device)
{
    CUcontext handle;
    CUdevice gpu, current;
    int status = driver_check(cuda.cuDeviceGet(&gpu, ordinal), "find a GPU");
    if (status)
        return status;
    if (!cuda.cuCtxGetCurrent(&handle) && handle && !cuda.cuCtxGetDevice(&current) && current == gpu)
        return number_context(handle, device);
    if ((status = driver_check(cuda.cuDevicePrimaryCtxRetain(&handle, gpu), "open a GPU")))
        return status;
    /* One reference is kept for good, because our queues live in that context. */
    if ((status = number_context(handle, device)) || atomic_exchange(&device_of(*device)->retained, true))
        cuda.cuDevicePrimaryCtxRelease(gpu);
    return status;
}

int vendor_current_device(unsigned *device)
{
    CUcontext handle;
    CUresult result = cuda.cuInit(0);
    if (result)
        return driver_check(result == CUDA_ERROR_STUB_LIBRARY ? CUDA_ERROR_NO_DEVICE : result, "find a GPU");
    return !cuda.cuCtxGetCurrent(&handle) && handle ? number_context(handle, device)
                                                    : context_on_gpu(0, device);
}

struct place {
    unsigned type;
    int ordinal;
    CUcontext context;
    CUdeviceptr start;
    size_t size;
    uint64_t is_plain; /* from cuMemAlloc; wide enough for whatever the driver stores */
};

/* Fails at once if the program has not initialised CUDA, in which case all memory is host memory. */
static CUresult find_place(uint64_t address, struct place *place)
{
    CUpointer_attribute names[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_CONTEXT,     CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,  CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE};
    void *values[] = {&place->type,  &place->ordinal, &place->context,
                      &place->start, &place->size,    &place->is_plain};
    *place = (struct place){0};
    return cuda.cuPointerGetAttributes(sizeof names / sizeof *names, names, values, address);
}

int vendor_locate(const void *data, uint64_t length, unsigned *device)
{
    uint64_t address = (uintptr_t)data;
    struct place first, last;
    *device = 0;
    if (!data || find_place(address, &first) || !first.type || first.type == CU_MEMORYTYPE_HOST)
        return 0;
    /* A buffer may run past its range only if it is virtual memory, with another mapping on the same GPU. */
    if (length > first.start + first.size - address &&
        (first.is_plain || length > UINT64_MAX - address || find_place(address + length - 1, &last) ||
         last.type != first.type || last.ordinal != first.ordinal))
        return services->fail(-EINVAL, "%llu bytes at %p reach beyond their CUDA allocation",
                              (unsigned long long)length, data);
    return first.context ? number_context(first.context, device) : context_on_gpu(first.ordinal, device);
}

int vendor_enable_peer_access(const struct device *device, const struct device *owner)
{
    (void)device;
    return (int)cuda.cuCtxEnablePeerAccess(owner->context, 0);
}

/* Whether the GPU's running kernels may miss what a NIC has written. */
static bool needs_flush(const struct device *device)
{
    return (cuda_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) ||
            cuda_attribute(device, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)) &&
           cuda_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) <
               CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
}

int vendor_flush(const struct device *device)
{
    if (!needs_flush(device))
        return 0;
    if (!(cuda_attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
          CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST))
        return services->fail(-EIO, "GPU %s cannot flush what NICs have written", device->pci);
    return driver_check(cuda.cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                                        CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER),
                        "flush what NICs have written");
}
