/* The few calls are declared here, so that the tool builds without the vendors' headers. */
#include "gpu.h"
#include "failure.h"
#include <dlfcn.h>

#define POINTER_CONTEXT 1 /* CU_POINTER_ATTRIBUTE_CONTEXT */
#define ANY_DIRECTION 4   /* hipMemcpyDefault */

static int cuda_copy(const void *pool, void *to, const void *from, uint64_t length)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), *context;
    if (!driver)
        return fail("the CUDA driver is not loaded");
    int (*attribute)(void *, int, uint64_t) = dlsym(driver, "cuPointerGetAttribute");
    int (*push)(void *) = dlsym(driver, "cuCtxPushCurrent_v2");
    int (*pop)(void **) = dlsym(driver, "cuCtxPopCurrent_v2");
    int (*copy)(uint64_t, uint64_t, size_t) = dlsym(driver, "cuMemcpy");
    int (*finish)(void *) = dlsym(driver, "cuStreamSynchronize");
    int error = attribute(&context, POINTER_CONTEXT, (uintptr_t)pool);
    if (!error && !(error = push(context))) {
        if (!(error = copy((uintptr_t)to, (uintptr_t)from, length)))
            error = finish(NULL);
        pop(&context);
    }
    dlclose(driver);
    return error ? fail("cannot copy the pool: CUDA error %d", error) : 0;
}

static int hip_copy(void *to, const void *from, uint64_t length)
{
    /* The names by which xfer loads it. */
    static const char *const names[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so",
                                        "/opt/rocm/lib/libamdhip64.so"};
    void *driver = NULL;
    for (size_t i = 0; i < sizeof names / sizeof *names && !driver; i++)
        driver = dlopen(names[i], RTLD_NOW | RTLD_NOLOAD);
    if (!driver)
        return fail("HIP is not loaded");
    int (*copy)(void *, const void *, size_t, int) = dlsym(driver, "hipMemcpy");
    int (*finish)(void *) = dlsym(driver, "hipStreamSynchronize");
    int error = copy(to, from, length, ANY_DIRECTION);
    if (!error)
        error = finish(NULL);
    dlclose(driver);
    return error ? fail("cannot copy the pool: HIP error %d", error) : 0;
}

int gpu_copy(xfer_memory kind, const void *pool, void *to, const void *from, uint64_t length)
{
    return kind == XFER_MEMORY_ROCM ? hip_copy(to, from, length) : cuda_copy(pool, to, from, length);
}
