/* The kernels, compiled by hiprtc. AMD's GPUs have no code in common that the driver would translate. */
#include "runtime.h"
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct {
    HIPRTC_CALLS(HIP_FIELD)
} hiprtc;

/* Compiling takes about a second, so GPUs of one architecture share the result. */
static struct code {
    struct code *next;
    char option[sizeof(struct hip_properties){0}.architecture + 16];
    _Alignas(16) char image[];
} * codes;

/* The compiler that belongs to the running HIP lies beside it. PyTorch's has no version in its name. */
static int load_compiler(void)
{
    static void *library;
    char path[PATH_MAX];
    Dl_info runtime;
    if (!library && dladdr(*(void **)&hip.hipGetLastError, &runtime)) {
        int folder = (int)(basename(runtime.dli_fname) - runtime.dli_fname);
        snprintf(path, sizeof path, "%.*slibhiprtc.so.%d", folder, runtime.dli_fname, HIP_MAJOR(hip.version));
        if (access(path, F_OK) != 0)
            *strrchr(path, '.') = '\0';
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    }
#define LOOK_UP(result, call, parameters) &&(*(void **)&hiprtc.call = dlsym(library, #call))
    return library HIPRTC_CALLS(LOOK_UP) ? 0 : services->fail(-ENOTSUP, "there is no hiprtc: %s", dlerror());
}

static int fail_to_compile(void *program, int result)
{
    size_t size = 0;
    hiprtc.hiprtcGetProgramLogSize(program, &size);
    char *log = calloc(1, size + 1);
    if (log)
        hiprtc.hiprtcGetProgramLog(program, log);
    services->fail(-EIO, "hiprtc cannot compile xfer's kernels (error %d): %s", result, log ? log : "");
    free(log);
    return -EIO;
}

static int add_code(void *program, const char *option)
{
    size_t size;
    int result = hiprtc.hiprtcCompileProgram(program, 1, &option);
    if (result || (result = hiprtc.hiprtcGetCodeSize(program, &size)))
        return fail_to_compile(program, result);
    struct code *code = malloc(sizeof *code + size);
    if (!code)
        return services->fail(-ENOMEM, "out of memory");
    if ((result = hiprtc.hiprtcGetCode(program, code->image))) {
        free(code);
        return fail_to_compile(program, result);
    }
    snprintf(code->option, sizeof code->option, "%s", option);
    code->next = codes;
    codes = code;
    return 0;
}

static int find_or_compile(const char *option, const void **image)
{
    extern const char kernel_text[];
    void *program;
    for (const struct code *code = codes; code; code = code->next) {
        if (strcmp(code->option, option) == 0) {
            *image = code->image;
            return 0;
        }
    }
    int status = load_compiler();
    if (status)
        return status;
    int result = hiprtc.hiprtcCreateProgram(&program, kernel_text, "xfer.cu", 0, NULL, NULL);
    if (result)
        return services->fail(-EIO, "hiprtc cannot make a program (error %d)", result);
    if (!(status = add_code(program, option)))
        *image = codes->image;
    hiprtc.hiprtcDestroyProgram(&program);
    return status;
}

int vendor_kernels(const struct device *device, const void **image)
{
    static pthread_mutex_t compiling = PTHREAD_MUTEX_INITIALIZER;
    struct hip_properties gpu;
    char option[sizeof codes->option];
    int status = driver_check(hip.hipGetDevicePropertiesR0600(&gpu, device->ordinal), "describe a GPU");
    if (status)
        return status;
    snprintf(option, sizeof option, "--offload-arch=%s", gpu.architecture);
    pthread_mutex_lock(&compiling);
    status = find_or_compile(option, image);
    pthread_mutex_unlock(&compiling);
    return status;
}
