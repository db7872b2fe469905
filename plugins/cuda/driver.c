#include "driver.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

#define QUOTED(name) #name
#define SYMBOL_OF(call) QUOTED(call)

struct driver driver;
const struct module_services *cuda_services;

static void *_Atomic library;
static const char *missing;

static void *look_up(const char *symbol)
{
    void *call = dlsym(library, symbol);
    if (!call)
        missing = symbol;
    return call;
}

static void look_up_all(void)
{
#define LOOK_UP(call) *(void **)&driver.call = look_up(SYMBOL_OF(call));
    DRIVER_CALLS(LOOK_UP)
#if CUDA_VERSION >= 12080
    *(void **)&driver.copy_batch = dlsym(library, "cuMemcpyBatchAsync");
#endif
}

int driver_find(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!library) {
        void *opened = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
        if (!opened)
            return cuda_services->fail(-ENODEV, "there is no CUDA driver: %s", dlerror());
        library = opened;
    }
    pthread_once(&once, look_up_all);
    return missing
               ? cuda_services->fail(-ENODEV, "the CUDA driver is older than CUDA 12: it lacks %s", missing)
               : 0;
}

int driver_check(CUresult result, const char *attempt)
{
    const char *text = NULL;
    if (result == CUDA_SUCCESS)
        return 0;
    driver.cuGetErrorString(result, &text);
    int status = result == CUDA_ERROR_OUT_OF_MEMORY                                    ? -ENOMEM
                 : result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY ? -ENODEV
                                                                                       : -EIO;
    return cuda_services->fail(status, "CUDA cannot %s: %s (error %d)", attempt,
                               text ? text : "no reason given", (int)result);
}
