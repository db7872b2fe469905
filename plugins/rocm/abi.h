/* What the module uses of HIP, of its compiler hiprtc, and of the HSA runtime below it. It is the same from
 * HIP 6.0 on, and test/gpu/hip_abi compares it with AMD's headers. Each call returns 0 for success. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define HIP_MAJOR(version) ((version) / 10000000)
#define HIP_MINOR(version) ((version) / 100000 % 100)
#define HIP_OLDEST_MAJOR 6

enum {
    HIP_DEVICE_MEMORY = 2,
    HIP_5_DEVICE_MEMORY = 1, /* the number of host memory ever since */
    HIP_ANY_DIRECTION = 4,
    HIP_LAZY_PEER_ACCESS = 1,
    HSA_MAJOR_VERSION = 0,
};

struct hip_pointer {
    int type, device;
    void *on_device, *on_host;
    int is_managed;
    unsigned flags;
};

struct hip_handle {
    char bytes[64];
};

struct hip_properties {
    char before[1160];
    char architecture[256]; /* such as "gfx942:sramecc+:xnack-" */
    char between[16];
    volatile unsigned *flush_register; /* NULL if the GPU has none */
    char after[32];
};

/* clang-format off */
/* The fields of struct driver that HIP fills as they are. */
#define HIP_COMMON_CALLS(X) \
    X(pci_address, hipDeviceGetPCIBusId) X(exchange_capture_mode, hipThreadExchangeStreamCaptureMode) \
    X(allocate, hipMalloc) X(free, hipFree) X(allocate_pinned, hipHostMalloc) X(free_pinned, hipHostFree) \
    X(priority_range, hipDeviceGetStreamPriorityRange) X(create_stream, hipStreamCreateWithPriority) \
    X(destroy_stream, hipStreamDestroy) X(query_stream, hipStreamQuery) \
    X(finish_stream, hipStreamSynchronize) X(create_event, hipEventCreateWithFlags) \
    X(destroy_event, hipEventDestroy) X(record_event, hipEventRecord) X(query_event, hipEventQuery) \
    X(fill, hipMemsetD8Async) X(write_word, hipStreamWriteValue64) X(call_host, hipLaunchHostFunc) \
    X(load_module, hipModuleLoadData) X(find_kernel, hipModuleGetFunction) X(launch, hipModuleLaunchKernel)

/* X(result, name, parameters) */
#define HIP_CALLS(X) \
    X(int, hipRuntimeGetVersion, (int *version)) \
    X(int, hipGetLastError, (void)) \
    X(const char *, hipGetErrorString, (int result)) \
    X(int, hipGetDevice, (int *ordinal)) \
    X(int, hipSetDevice, (int ordinal)) \
    X(int, hipGetDevicePropertiesR0600, (struct hip_properties *properties, int ordinal)) \
    X(int, hipDeviceEnablePeerAccess, (int peer, unsigned flags)) \
    X(int, hipPointerGetAttributes, (struct hip_pointer *attributes, uint64_t address)) \
    X(int, hipMemGetAddressRange, (uint64_t *base, size_t *size, uint64_t address)) \
    X(int, hipMemcpyAsync, (uint64_t to, uint64_t from, size_t length, int direction, void *stream)) \
    X(int, hipIpcGetMemHandle, (struct hip_handle *handle, uint64_t base)) \
    X(int, hipIpcOpenMemHandle, (uint64_t *base, struct hip_handle handle, unsigned flags)) \
    X(int, hipIpcCloseMemHandle, (uint64_t base))

#define HSA_CALLS(X) \
    X(int, hsa_system_get_info, (int attribute, void *value)) \
    X(int, hsa_amd_portable_export_dmabuf, (uint64_t address, size_t length, int *fd, uint64_t *offset))

#define HIPRTC_CALLS(X) \
    X(int, hiprtcCreateProgram, (void **program, const char *source, const char *name, int header_count, \
                                 const char **headers, const char **header_names)) \
    X(int, hiprtcCompileProgram, (void *program, int option_count, const char **options)) \
    X(int, hiprtcGetProgramLogSize, (void *program, size_t *size)) \
    X(int, hiprtcGetProgramLog, (void *program, char *log)) \
    X(int, hiprtcGetCodeSize, (void *program, size_t *size)) \
    X(int, hiprtcGetCode, (void *program, char *code)) \
    X(int, hiprtcDestroyProgram, (void **program))
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): they are parts of a declaration */
#define HIP_FIELD(result, name, parameters) result(*name) parameters;
