#include "support/cuda_driver.h"
#include <dlfcn.h>
#include <pthread.h>

#define GPUS_MAX 64

static void *library;
static _Atomic(CUcontext) contexts[GPUS_MAX];

static void load(void)
{
    library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        fail_at(HERE, "%s", dlerror());
}

void *cuda_symbol(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return dlsym(library, name);
}

void cuda_enter(int gpu)
{
    CUcontext context = contexts[gpu];
    if (!context) {
        CUDA(cuInit, 0);
        CUDA(cuDevicePrimaryCtxRetain, &context, gpu);
        contexts[gpu] = context;
    }
    CUDA(cuCtxPushCurrent, context);
}

void cuda_leave(void)
{
    CUcontext popped;
    CUDA(cuCtxPopCurrent, &popped);
}
