#include "context.h"
#include <ctype.h>

static struct context contexts[MEMORY_DEVICES_MAX];
static unsigned context_count;
static pthread_mutex_t contexts_lock = PTHREAD_MUTEX_INITIALIZER;

struct context *context_of(unsigned device)
{
    return &contexts[device - 1];
}

int context_enter(const struct context *context, CUstreamCaptureMode *saved)
{
    *saved = CU_STREAM_CAPTURE_MODE_RELAXED;
    int status = driver_check(driver.cuCtxPushCurrent(context->handle), "use the memory's context");
    if (!status)
        driver.cuThreadExchangeStreamCaptureMode(saved);
    return status;
}

int context_leave(CUstreamCaptureMode saved, int status)
{
    CUcontext popped;
    driver.cuThreadExchangeStreamCaptureMode(&saved);
    driver.cuCtxPopCurrent(&popped);
    return status;
}

int context_attribute(const struct context *context, CUdevice_attribute name)
{
    int value = 0;
    return driver.cuDeviceGetAttribute(&value, name, context->gpu) ? 0 : value;
}

static bool needs_flush(const struct context *context)
{
    return (context_attribute(context, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED) ||
            context_attribute(context, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)) &&
           context_attribute(context, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) <
               CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
}

static int add_context(CUcontext handle, unsigned long long id)
{
    CUstreamCaptureMode saved;
    if (context_count == MEMORY_DEVICES_MAX)
        return cuda_services->fail(-ENOSPC, "xfer can use %d CUDA contexts in a process", MEMORY_DEVICES_MAX);
    struct context *context = &contexts[context_count];
    *context = (struct context){.handle = handle, .id = id, .lock = PTHREAD_MUTEX_INITIALIZER};
    int status = context_enter(context, &saved);
    if (status)
        return status;
    CUresult result = driver.cuCtxGetDevice(&context->gpu);
    if (!result)
        result = driver.cuDeviceGetPCIBusId(context->pci, sizeof context->pci, context->gpu);
    for (char *letter = context->pci; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    context->needs_flush = needs_flush(context);
    context_count += !result;
    return context_leave(saved, driver_check(result, "identify a GPU"));
}

/* Finds or assigns the context's device number. With `retained`, it takes over the caller's reference to a
 * primary context. One such reference is kept for good, because our queues live in that context. */
static int number_context(CUcontext handle, bool retained, unsigned *device)
{
    unsigned long long id;
    int status = driver_check(driver.cuCtxGetId(handle, &id), "identify a context");
    if (status)
        return status;
    pthread_mutex_lock(&contexts_lock);
    unsigned index = 0;
    while (index < context_count && contexts[index].id != id)
        index++;
    if (index == context_count)
        status = add_context(handle, id);
    if (!status) {
        if (retained && contexts[index].retained)
            driver.cuDevicePrimaryCtxRelease(contexts[index].gpu);
        contexts[index].retained |= retained;
        *device = index + 1;
    }
    pthread_mutex_unlock(&contexts_lock);
    return status;
}

/* Virtual-memory and stream-ordered allocations belong to a GPU, and to no context. */
static int context_on_gpu(int ordinal, unsigned *device)
{
    CUcontext handle;
    CUdevice gpu, current;
    int status = driver_check(driver.cuDeviceGet(&gpu, ordinal), "find a GPU");
    if (status)
        return status;
    if (!driver.cuCtxGetCurrent(&handle) && handle && !driver.cuCtxGetDevice(&current) && current == gpu)
        return number_context(handle, false, device);
    status = driver_check(driver.cuDevicePrimaryCtxRetain(&handle, gpu), "open a GPU");
    return status ? status : number_context(handle, true, device);
}

int context_default(unsigned *device)
{
    CUcontext handle;
    int status = driver_check(driver.cuInit(0), "find a GPU");
    if (status)
        return status;
    return !driver.cuCtxGetCurrent(&handle) && handle ? number_context(handle, false, device)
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
    return driver.cuPointerGetAttributes(sizeof names / sizeof *names, names, values, address);
}

int context_locate(const void *data, uint64_t length, unsigned *device)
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
        return cuda_services->fail(-EINVAL, "%llu bytes at %p reach beyond their CUDA allocation",
                                   (unsigned long long)length, data);
    return first.context ? number_context(first.context, false, device)
                         : context_on_gpu(first.ordinal, device);
}
