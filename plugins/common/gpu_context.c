#include "gpu_context.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>

/* From cuda.h, which a provider is built without. */
enum {
    POINTER_CONTEXT = 1,
    POINTER_IS_MANAGED = 8,
    POINTER_DEVICE_ORDINAL = 9,
    DEVICE_DMA_BUF_SUPPORTED = 124
};

static struct {
    int (*pointer_attributes)(unsigned count, int *names, void **values, unsigned long long address);
    int (*device)(int *gpu, int ordinal);
    int (*device_attribute)(int *value, int name, int gpu);
    int (*retain_primary)(void **context, int gpu);
    int (*release_primary)(int gpu);
    int (*push)(void *context);
    int (*pop)(void **context);
    bool found;
} driver;

/* Whoever has GPU memory has loaded the driver. */
static void find_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
#define LOOK_UP(call, symbol) (*(void **)&driver.call = dlsym(library, symbol))
    driver.found = library && LOOK_UP(pointer_attributes, "cuPointerGetAttributes") &&
                   LOOK_UP(device, "cuDeviceGet") && LOOK_UP(device_attribute, "cuDeviceGetAttribute") &&
                   LOOK_UP(retain_primary, "cuDevicePrimaryCtxRetain") &&
                   LOOK_UP(release_primary, "cuDevicePrimaryCtxRelease_v2") &&
                   LOOK_UP(push, "cuCtxPushCurrent_v2") && LOOK_UP(pop, "cuCtxPopCurrent_v2");
}

static void release(const struct gpu_context *context)
{
    if (context->retained)
        driver.release_primary(context->gpu);
}

bool gpu_context_enter(const void *address, struct gpu_context *context)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    void *handle = NULL;
    int has_dmabuf = 0, is_managed = 0;
    pthread_once(&once, find_driver);
    *context = (struct gpu_context){.ordinal = -1};
    if (!driver.found ||
        driver.pointer_attributes(3, (int[]){POINTER_CONTEXT, POINTER_IS_MANAGED, POINTER_DEVICE_ORDINAL},
                                  (void *[]){&handle, &is_managed, &context->ordinal}, (uintptr_t)address) ||
        is_managed || driver.device(&context->gpu, context->ordinal))
        return false;
    context->has_dmabuf =
        !driver.device_attribute(&has_dmabuf, DEVICE_DMA_BUF_SUPPORTED, context->gpu) && has_dmabuf;
    context->retained = !handle; /* virtual memory belongs to no context */
    if (context->retained && driver.retain_primary(&handle, context->gpu))
        return false;
    if (!driver.push(handle))
        return true;
    release(context);
    return false;
}

void gpu_context_leave(const struct gpu_context *context)
{
    void *handle;
    driver.pop(&handle);
    release(context);
}
