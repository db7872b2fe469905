/* The driver's start, its GPUs and their contexts. */
#include "stand_in.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define STACK_MAX 16

_Atomic long stand_in_calls, stand_in_submissions, stand_in_imports, stand_in_views, stand_in_flushes,
    stand_in_peer_accesses;
_Atomic bool stand_in_refuses_copies, stand_in_refuses_peer_access, stand_in_refuses_pins;
_Atomic int stand_in_nic_failures;
int stand_in_has_rdma = 1, stand_in_write_ordering = CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE,
    stand_in_flush_options = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool started, forked;
static struct CUctx_st primaries[GPUS];
static _Thread_local CUcontext stack[STACK_MAX];
static _Thread_local int depth;
static _Thread_local CUstreamCaptureMode capture_mode;

int lock_driver(void)
{
    stand_in_calls++;
    return pthread_mutex_lock(&lock);
}

void unlock_driver(const int *held)
{
    (void)held;
    pthread_mutex_unlock(&lock);
}

bool is_started(void)
{
    return started && !forked;
}

CUcontext current_context(void)
{
    return depth ? stack[depth - 1] : NULL;
}

void undefined(const char *behaviour)
{
    fprintf(stderr, "stand-in CUDA driver: %s\n", behaviour);
    abort();
}

static void after_fork(void)
{
    forked = started;
    pthread_mutex_init(&lock, NULL);
}

CUresult cuInit(unsigned Flags)
{
    LOCKED;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    REQUIRE(!Flags, INVALID_VALUE);
    REQUIRE(!forked, NOT_INITIALIZED);
    REQUIRE(!visible || *visible, NO_DEVICE);
    if (!started) {
        memory_start();
        pthread_atfork(NULL, NULL, after_fork);
    }
    started = true;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    *pStr = error == CUDA_ERROR_NO_DEVICE       ? "no CUDA-capable device is detected"
            : error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory"
                                                : "refused by the stand-in driver";
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count)
{
    STARTED;
    *count = GPUS;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    STARTED;
    REQUIRE(ordinal >= 0 && ordinal < GPUS, INVALID_DEVICE);
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    snprintf(name, (size_t)len, "stand-in %d, which is no GPU", dev);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    STARTED;
    REQUIRE(dev >= 0 && dev < GPUS, INVALID_DEVICE);
    switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
        *pi = stand_in_has_rdma;
        break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING:
        *pi = stand_in_write_ordering;
        break;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
        *pi = stand_in_flush_options;
        break;
    default:
        *pi = 0;
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev)
{
    STARTED;
    snprintf(pciBusId, (size_t)len, "0000:%02X:00.0", 0xA0 + dev);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    STARTED;
    REQUIRE(dev >= 0 && dev < GPUS, INVALID_DEVICE);
    primaries[dev].gpu = dev;
    primaries[dev].references++;
    *pctx = &primaries[dev];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    STARTED;
    if (--primaries[dev].references <= 0)
        undefined("the last reference to a primary context was released, which destroys its memory");
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *pctx)
{
    STARTED;
    *pctx = current_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    IN_CONTEXT;
    *device = current_context()->gpu;
    return CUDA_SUCCESS;
}

CUresult cuCtxEnablePeerAccess(CUcontext peerContext, unsigned Flags)
{
    IN_CONTEXT;
    REQUIRE(!Flags && peerContext && peerContext != current_context(), INVALID_VALUE);
    REQUIRE(!stand_in_refuses_peer_access, PEER_ACCESS_UNSUPPORTED);
    REQUIRE(!current_context()->reaches[peerContext->gpu], PEER_ACCESS_ALREADY_ENABLED);
    current_context()->reaches[peerContext->gpu] = true;
    stand_in_peer_accesses++;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext ctx, unsigned long long *ctxId)
{
    STARTED;
    REQUIRE(ctx || current_context(), INVALID_CONTEXT);
    *ctxId = 1ULL + (unsigned)(ctx ? ctx : current_context())->gpu;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx)
{
    STARTED;
    REQUIRE(ctx && ctx->references, INVALID_CONTEXT);
    if (depth == STACK_MAX)
        undefined("contexts are pushed and never popped");
    stack[depth++] = ctx;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx)
{
    IN_CONTEXT;
    depth--;
    if (pctx)
        *pctx = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    IN_CONTEXT;
    *leastPriority = 0;
    *greatestPriority = -5;
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    STARTED;
    CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
                                    CUflushGPUDirectRDMAWritesScope scope)
{
    IN_CONTEXT;
    REQUIRE(target == CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX &&
                scope >= CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER,
            INVALID_VALUE);
    REQUIRE(stand_in_flush_options & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, NOT_SUPPORTED);
    stand_in_flushes++;
    return CUDA_SUCCESS;
}
