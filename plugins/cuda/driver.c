#include "driver.h"
#include <dlfcn.h>
#include <stdlib.h>

/* clang-format off */
#define COMMON_CALLS(X) \
    X(pci_address, cuDeviceGetPCIBusId) X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode) \
    X(allocate, cuMemAlloc) X(free, cuMemFree) X(allocate_pinned, cuMemHostAlloc) \
    X(free_pinned, cuMemFreeHost) X(priority_range, cuCtxGetStreamPriorityRange) \
    X(create_stream, cuStreamCreateWithPriority) X(destroy_stream, cuStreamDestroy) \
    X(query_stream, cuStreamQuery) X(finish_stream, cuStreamSynchronize) X(create_event, cuEventCreate) \
    X(destroy_event, cuEventDestroy) X(record_event, cuEventRecord) X(query_event, cuEventQuery) \
    X(copy, cuMemcpyAsync) X(fill, cuMemsetD8Async) X(write_word, cuStreamWriteValue64) \
    X(call_host, cuLaunchHostFunc) X(load_module, cuModuleLoadData) X(find_kernel, cuModuleGetFunction) \
    X(launch, cuLaunchKernel)
/* clang-format on */

#define QUOTED(name) #name
#define SYMBOL_OF(call) QUOTED(call)
#define AGREE(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #theirs)

AGREE(RESULT_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
AGREE(RESULT_NO_DEVICE, CUDA_ERROR_NO_DEVICE);
AGREE(RESULT_NOT_READY, CUDA_ERROR_NOT_READY);
AGREE(RESULT_PEER_ACCESS_IS_ON, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
AGREE(RESULT_NOT_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED);
AGREE(STREAM_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
AGREE(EVENT_WITHOUT_TIMING, CU_EVENT_DISABLE_TIMING);
AGREE(PINNED_PORTABLE, CU_MEMHOSTALLOC_PORTABLE);
AGREE(PINNED_MAPPED, CU_MEMHOSTALLOC_DEVICEMAP);
AGREE(CAPTURE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);

const char vendor_module[] = "cuda", vendor_title[] = "CUDA";
struct cuda cuda;

static void *_Atomic library;
static const char *missing;

#if CUDA_VERSION >= 12080
/* cuMemcpyBatchAsync as CUDA 12.8 has it. Later drivers keep it beside their own version. */
static CUresult (*copy_batch)(CUdeviceptr *to, CUdeviceptr *from, size_t *lengths, size_t count,
                              CUmemcpyAttributes *attributes, size_t *firsts, size_t attribute_count,
                              size_t *failed, CUstream stream);

static int copy_list(const struct memory_copy *copies, size_t count, void *stream)
{
    CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
    CUdeviceptr *to = malloc(count * (2 * sizeof(CUdeviceptr) + sizeof(size_t)));
    if (!to)
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUdeviceptr *from = to + count;
    size_t *lengths = (size_t *)(from + count);
    for (size_t i = 0; i < count; i++) {
        to[i] = copies[i].to;
        from[i] = copies[i].from;
        lengths[i] = copies[i].length;
    }
    CUresult result =
        copy_batch(to, from, lengths, count, &attributes, &(size_t){0}, 1, &(size_t){0}, stream);
    free(to);
    return (int)result;
}
#endif

static void *look_up(const char *symbol)
{
    void *call = dlsym(library, symbol);
    if (!call)
        missing = symbol;
    return call;
}

static void look_up_all(void)
{
#define LOOK_UP_COMMON(field, call) *(void **)&driver.field = look_up(SYMBOL_OF(call));
#define LOOK_UP(call) *(void **)&cuda.call = look_up(SYMBOL_OF(call));
    COMMON_CALLS(LOOK_UP_COMMON)
    CUDA_CALLS(LOOK_UP)
#if CUDA_VERSION >= 12080
    if ((*(void **)&copy_batch = dlsym(library, "cuMemcpyBatchAsync")))
        driver.copy_list = copy_list;
#endif
}

int vendor_find_driver(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!library) {
        void *opened = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
        if (!opened)
            return services->fail(-ENODEV, "there is no CUDA driver: %s", dlerror());
        library = opened;
    }
    pthread_once(&once, look_up_all);
    return missing ? services->fail(-ENODEV, "the CUDA driver is older than CUDA 12: it lacks %s", missing)
                   : 0;
}

int vendor_expect_event(void)
{
    CUcontext current;
    return cuda.cuCtxGetCurrent(&current)
               ? services->fail(-ENODEV, "the event cannot be CUDA's, which has not been started")
               : 0;
}

const char *vendor_explain(int result)
{
    const char *text = NULL;
    cuda.cuGetErrorString((CUresult)result, &text);
    return text ? text : "no reason given";
}

/* PTX, which the driver compiles for any GPU. */
int vendor_kernels(const struct device *device, const void **image)
{
    extern const char kernel_text[];
    (void)device;
    *image = kernel_text;
    return 0;
}

int cuda_attribute(const struct device *device, CUdevice_attribute name)
{
    int value = 0;
    return cuda.cuDeviceGetAttribute(&value, name, device->ordinal) ? 0 : value;
}
