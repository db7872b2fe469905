/* CUDA's start, its GPUs and their contexts. */
#include "cuda_calls.h"
#include <stdio.h>
#include <strings.h>

#define STACK_MAX 16

int stand_in_has_rdma = 1, stand_in_write_ordering = CU_GPU_DIRECT_RDMA_WRITES_ORDERING_NONE,
    stand_in_flush_options = CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST, stand_in_has_peer_atomics = 1;

struct CUctx_st primaries[GPUS];
static _Thread_local CUcontext stack[STACK_MAX];
static _Thread_local int depth;

CUcontext current_context(void)
{
    return depth ? stack[depth - 1] : NULL;
}

CUresult cuInit(unsigned Flags)
{
    LOCKED;
    REQUIRE(!Flags, INVALID_VALUE);
    return engine_start("CUDA_VISIBLE_DEVICES");
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    *pStr = error_text(error);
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
    return pci_address(pciBusId, len, dev);
}

CUresult cuDeviceGetByPCIBusId(CUdevice *dev, const char *pciBusId)
{
    STARTED;
    char text[16];
    for (*dev = 0; !pci_address(text, sizeof text, *dev); ++*dev)
        if (strcasecmp(text, pciBusId) == 0)
            return CUDA_SUCCESS;
    return INVALID_DEVICE;
}

CUresult cuDeviceGetP2PAttribute(int *value, CUdevice_P2PAttribute attrib, CUdevice srcDevice,
                                 CUdevice dstDevice)
{
    STARTED;
    REQUIRE(srcDevice != dstDevice, INVALID_DEVICE);
    REQUIRE(attrib == CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, INVALID_VALUE);
    *value = stand_in_has_peer_atomics;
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
    REQUIRE(!Flags && peerContext, INVALID_VALUE);
    return enable_peer_access(CURRENT_GPU, peerContext->gpu);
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
    exchange_capture_mode((int *)mode);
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
