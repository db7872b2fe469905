#include "support/gpu.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define GPUS_MAX 64
enum {
    NOT_READY = 600,
    NON_BLOCKING = 1,
    WITHOUT_TIMING = 2,
    HIP_ANY_DIRECTION = 4,
    AT_LEAST = 0,
    MAPPED = 2
};

/* Calls whichever of the two symbols the driver has. `types` are those of its parameters. */
#define TRY(cuda, hip, types, ...) ((int(*) types)gpu_symbol(is_hip() ? hip : cuda))(__VA_ARGS__)
#define CALL(...) assert_int_equal(TRY(__VA_ARGS__), 0)

static void *library;

xfer_memory gpu_kind(void)
{
    const char *kind = getenv("TEST_MEMORY");
    return kind && strcmp(kind, "rocm") == 0 ? XFER_MEMORY_ROCM : XFER_MEMORY_CUDA;
}

static bool is_hip(void)
{
    return gpu_kind() == XFER_MEMORY_ROCM;
}

static void load(void)
{
    static const char *const hip[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so",
                                      "/opt/rocm/lib/libamdhip64.so"};
    for (size_t i = 0; i < COUNT_OF(hip) && !library; i++)
        library = dlopen(is_hip() ? hip[i] : "libcuda.so.1", RTLD_NOW);
}

bool gpu_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return library;
}

/* As a program that links HIP has it. Otherwise xfer would expect no ROCm memory on a host with no GPU. */
__attribute__((constructor)) static void link_hip(void)
{
    if (is_hip())
        gpu_load();
}

void *gpu_symbol(const char *name)
{
    if (!gpu_load())
        fail_at(HERE, "%s", dlerror());
    return dlsym(library, name);
}

int gpu_enter(int gpu)
{
    static void *_Atomic contexts[GPUS_MAX];
    void *context = contexts[gpu];
    int previous = 0;
    if (is_hip()) {
        CALL(NULL, "hipGetDevice", (int *), &previous);
        CALL(NULL, "hipSetDevice", (int), gpu);
        return previous;
    }
    if (!context) {
        CALL("cuInit", NULL, (unsigned), 0);
        CALL("cuDevicePrimaryCtxRetain", NULL, (void **, int), &context, gpu);
        contexts[gpu] = context;
    }
    CALL("cuCtxPushCurrent_v2", NULL, (void *), context);
    return previous;
}

void gpu_leave(int previous)
{
    if (is_hip())
        CALL(NULL, "hipSetDevice", (int), previous);
    else
        CALL("cuCtxPopCurrent_v2", NULL, (void **), &(void *){NULL});
}

static void leave(const int *previous)
{
    gpu_leave(*previous);
}

#define ON_GPU(gpu) __attribute__((cleanup(leave), unused)) int previous = gpu_enter(gpu)

int gpu_count(void)
{
    ON_GPU(0);
    int count = 0;
    CALL("cuDeviceGetCount", "hipGetDeviceCount", (int *), &count);
    return count;
}

unsigned char *gpu_allocate(int gpu, uint64_t length)
{
    ON_GPU(gpu);
    void *memory = NULL;
    CALL("cuMemAlloc_v2", "hipMalloc", (void **, size_t), &memory, length);
    return memory;
}

void *gpu_allocate_pinned(uint64_t length)
{
    ON_GPU(0);
    void *memory = NULL;
    CALL("cuMemHostAlloc", "hipHostMalloc", (void **, size_t, unsigned), &memory, length, MAPPED);
    return memory;
}

void gpu_free(void *memory)
{
    ON_GPU(0);
    CALL("cuMemFree_v2", "hipFree", (void *), memory);
}

void gpu_copy(void *to, const void *from, uint64_t length)
{
    ON_GPU(0);
    if (is_hip())
        CALL(NULL, "hipMemcpy", (void *, const void *, size_t, int), to, from, length, HIP_ANY_DIRECTION);
    else
        CALL("cuMemcpy", NULL, (void *, const void *, size_t), to, from, length);
    /* From pageable memory, a copy returns before the bytes have landed. */
    CALL("cuStreamSynchronize", "hipStreamSynchronize", (void *), NULL);
}

void *gpu_stream_open(void)
{
    ON_GPU(0);
    void *stream = NULL;
    CALL("cuStreamCreateWithPriority", "hipStreamCreateWithPriority", (void **, unsigned, int), &stream,
         NON_BLOCKING, 0);
    return stream;
}

void gpu_stream_close(void *stream)
{
    ON_GPU(0);
    CALL("cuStreamSynchronize", "hipStreamSynchronize", (void *), stream);
    CALL("cuStreamDestroy_v2", "hipStreamDestroy", (void *), stream);
}

void gpu_stream_wait_word(void *stream, void *word, uint64_t least)
{
    ON_GPU(0);
    if (is_hip())
        CALL(NULL, "hipStreamWaitValue64", (void *, void *, uint64_t, unsigned, uint64_t), stream, word,
             least, AT_LEAST, UINT64_MAX);
    else
        CALL("cuStreamWaitValue64_v2", NULL, (void *, void *, uint64_t, unsigned), stream, word, least,
             AT_LEAST);
}

void gpu_stream_copy(void *stream, void *to, const void *from, uint64_t length)
{
    ON_GPU(0);
    CALL("cuMemcpyDtoDAsync_v2", "hipMemcpyDtoDAsync", (void *, const void *, size_t, void *), to, from,
         length, stream);
}

void *gpu_stream_record(void *stream)
{
    ON_GPU(0);
    void *event = NULL;
    CALL("cuEventCreate", "hipEventCreateWithFlags", (void **, unsigned), &event, WITHOUT_TIMING);
    CALL("cuEventRecord", "hipEventRecord", (void *, void *), event, stream);
    return event;
}

bool gpu_event_done(void *event)
{
    int result = TRY("cuEventQuery", "hipEventQuery", (void *), event);
    assert_true(result == 0 || result == NOT_READY);
    return !result;
}

void gpu_event_free(void *event)
{
    CALL("cuEventDestroy_v2", "hipEventDestroy", (void *), event);
}
