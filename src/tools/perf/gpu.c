/* The few calls are declared here, so that the tool builds without CUDA's headers. */
#include "gpu.h"
#include "failure.h"
#include <dlfcn.h>

#define POINTER_CONTEXT 1 /* CU_POINTER_ATTRIBUTE_CONTEXT */

int gpu_copy(const void *pool, void *to, const void *from, uint64_t length)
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
