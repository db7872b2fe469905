/* The calls that only Open MPI makes. It does not load unless all of them exist. */
#include "cuda_calls.h"

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    cuCtxPopCurrent(NULL);
    return ctx ? cuCtxPushCurrent(ctx) : CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *canAccessPeer, CUdevice dev, CUdevice peerDev)
{
    *canAccessPeer = dev != peerDev;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned *flags, int *active)
{
    STARTED;
    REQUIRE(dev >= 0 && dev < GPUS, INVALID_DEVICE);
    *flags = 0;
    *active = primaries[dev].references > 0;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *pbase, size_t *psize, CUdeviceptr dptr)
{
    IN_CONTEXT;
    const struct mapping *mapping = mapping_at(dptr);
    REQUIRE(mapping, NOT_FOUND);
    *pbase = mapping->start;
    *psize = mapping->length;
    return CUDA_SUCCESS;
}

#define STREAMS_MAX 8
static CUstream streams[STREAMS_MAX];
static size_t stream_count;

/* It asks for a blocking stream, but there is no default stream for that to wait for. */
CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    IN_CONTEXT;
    REQUIRE(stream_count < STREAMS_MAX, OUT_OF_MEMORY);
    int error = stream_create(CURRENT_GPU, Flags | CU_STREAM_NON_BLOCKING, (struct stream **)phStream);
    if (!error)
        streams[stream_count++] = *phStream;
    return error;
}

bool belongs_to_open_mpi(CUstream stream)
{
    for (size_t i = 0; i < stream_count; i++)
        if (streams[i] == stream)
            return true;
    return false;
}

/* It asks only for synchronous copies, which these are. */
CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr ptr)
{
    STARTED;
    REQUIRE(value && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS && mapping_at(ptr), INVALID_VALUE);
    return CUDA_SUCCESS;
}

/* Its copies do not need that here. */
CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags)
{
    IN_CONTEXT;
    REQUIRE(p && bytesize && !Flags, INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *p)
{
    return p ? CUDA_SUCCESS : INVALID_VALUE;
}

/* ---- It makes these only for virtual memory and pools, which its tests do not use. */

CUresult cuMemGetAccess(unsigned long long *flags, const CUmemLocation *location, CUdeviceptr ptr)
{
    (void)flags, (void)location, (void)ptr;
    return NOT_SUPPORTED;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *prop,
                                                CUmemGenericAllocationHandle handle)
{
    (void)prop, (void)handle;
    return NOT_SUPPORTED;
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags *flags, CUmemoryPool memPool, CUmemLocation *location)
{
    (void)flags, (void)memPool, (void)location;
    return NOT_SUPPORTED;
}
