#include "runtime.h"
#include "../common/amd_gpu.h"
#include <dlfcn.h>
#include <link.h>
#include <string.h>

#define LIBRARY "libamdhip64"

const char vendor_module[] = "rocm", vendor_title[] = "HIP";
struct hip hip;

static void *_Atomic library;
static _Atomic bool running;
static const char *missing;

static int copy(uint64_t to, uint64_t from, size_t length, void *stream)
{
    return hip.hipMemcpyAsync(to, from, length, HIP_ANY_DIRECTION, stream);
}

static void *look_up(void *opened, const char *symbol)
{
    void *call = dlsym(opened, symbol);
    if (!call)
        missing = symbol;
    return call;
}

/* The first that is offered stays. */
static void adopt(void *opened)
{
    static pthread_mutex_t adopting = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&adopting);
    if (opened && !library) {
        missing = NULL;
#define LOOK_UP_COMMON(field, call) *(void **)&driver.field = look_up(opened, #call);
#define LOOK_UP(result, call, parameters) *(void **)&hip.call = look_up(opened, #call);
#define LOOK_UP_OPTIONAL(result, call, parameters) *(void **)&hip.call = dlsym(opened, #call);
        HIP_COMMON_CALLS(LOOK_UP_COMMON)
        HIP_CALLS(LOOK_UP)
        HSA_CALLS(LOOK_UP_OPTIONAL)
        driver.copy = copy;
        if (hip.hipRuntimeGetVersion && hip.hipPointerGetAttributes && hip.hipGetLastError)
            library = opened;
    }
    pthread_mutex_unlock(&adopting);
}

struct search {
    unsigned long long loads_before, loads; /* of libraries into the process */
    const char *path;
};

static int look_at(struct dl_phdr_info *object, size_t size, void *argument)
{
    struct search *search = argument;
    (void)size;
    if ((search->loads = object->dlpi_adds) == search->loads_before)
        return true;
    if (strncmp(basename(object->dlpi_name), LIBRARY, strlen(LIBRARY)) == 0)
        search->path = object->dlpi_name;
    return search->path != NULL;
}

/* Every post may ask until HIP is there, so the list of libraries is read only when it has grown. */
static bool is_loaded(void)
{
    static _Atomic unsigned long long loads_seen;
    if (library)
        return true;
    struct search search = {.loads_before = loads_seen};
    dl_iterate_phdr(look_at, &search);
    if (search.path)
        adopt(dlopen(search.path, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE));
    else if (search.loads != search.loads_before)
        loads_seen = search.loads;
    return library;
}

static void read_version(void)
{
    hip.hipRuntimeGetVersion(&hip.version);
    running = true;
}

static pthread_once_t version_once = PTHREAD_ONCE_INIT;

bool hip_is_running(void)
{
    uint16_t major;
    /* Until HIP has started HSA, this call fails and starts nothing. */
    if (!running && is_loaded() &&
        !(hip.hsa_system_get_info && hip.hsa_system_get_info(HSA_MAJOR_VERSION, &major)))
        pthread_once(&version_once, read_version);
    return running;
}

int hip_check_version(void)
{
    int major = HIP_MAJOR(hip.version), minor = HIP_MINOR(hip.version);
    if (major < HIP_OLDEST_MAJOR)
        return services->fail(-ENOTSUP, "ROCm memory needs HIP %d.0 or later, and this process has HIP %d.%d",
                              HIP_OLDEST_MAJOR, major, minor);
    return missing ? services->fail(-ENOTSUP, "HIP %d.%d lacks %s", major, minor, missing) : 0;
}

int hip_start(void)
{
    static const char *const names[] = {LIBRARY ".so.7", LIBRARY ".so.6", LIBRARY ".so",
                                        "/opt/rocm/lib/" LIBRARY ".so"};
    for (size_t i = 0; i < sizeof names / sizeof *names && !is_loaded(); i++)
        adopt(dlopen(names[i], RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE));
    if (!library)
        return services->fail(-ENODEV,
                              "there is no HIP: " LIBRARY ".so is neither on the library path nor in "
                              "/opt/rocm/lib, or needs a library that is missing");
    pthread_once(&version_once, read_version);
    return hip_check_version();
}

int vendor_find_driver(void)
{
    return is_loaded() || host_has_amd_gpu()
               ? 0
               : services->fail(-ENODEV, "there is no ROCm driver: this host has no " AMD_GPU_DEVICE);
}

int vendor_expect_event(void)
{
    return hip_is_running()
               ? hip_check_version()
               : services->fail(-ENODEV, "the event cannot be HIP's, which has not been started");
}

/* HIP also keeps the error for the thread's next hipGetLastError, where the program would take it for its
 * own.
 */
const char *vendor_explain(int result)
{
    const char *text = hip.hipGetErrorString(result);
    hip.hipGetLastError();
    return text;
}
