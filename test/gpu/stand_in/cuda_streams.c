/* CUDA's streams, events and kernels. */
#include "cuda_calls.h"
#include "kernel.h"
#include <string.h>

#define STREAM(handle) ((struct stream *)(handle))
#define EVENT(handle) ((struct event *)(handle))

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority)
{
    IN_CONTEXT;
    (void)priority;
    return stream_create(CURRENT_GPU, flags, (struct stream **)phStream);
}

CUresult cuStreamQuery(CUstream hStream)
{
    IN_CONTEXT;
    return stream_query(STREAM(hStream));
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    IN_CONTEXT;
    return stream_finish(STREAM(hStream));
}

CUresult cuStreamDestroy(CUstream hStream)
{
    IN_CONTEXT;
    return stream_destroy(CURRENT_GPU, STREAM(hStream));
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr addr, cuuint32_t value, unsigned flags)
{
    IN_CONTEXT;
    REQUIRE(flags == CU_STREAM_WAIT_VALUE_EQ, INVALID_VALUE);
    return stream_wait_word(CURRENT_GPU, STREAM(stream), addr, sizeof value, value, false);
}

CUresult cuStreamWaitValue64(CUstream stream, CUdeviceptr addr, cuuint64_t value, unsigned flags)
{
    IN_CONTEXT;
    REQUIRE(flags == CU_STREAM_WAIT_VALUE_EQ || flags == CU_STREAM_WAIT_VALUE_GEQ, INVALID_VALUE);
    return stream_wait_word(CURRENT_GPU, STREAM(stream), addr, sizeof value, value,
                            flags == CU_STREAM_WAIT_VALUE_GEQ);
}

CUresult cuStreamWriteValue64(CUstream stream, CUdeviceptr addr, cuuint64_t value, unsigned flags)
{
    IN_CONTEXT;
    REQUIRE(flags == CU_STREAM_WRITE_VALUE_DEFAULT, INVALID_VALUE);
    return stream_write_word(CURRENT_GPU, STREAM(stream), addr, value);
}

CUresult cuLaunchHostFunc(CUstream hStream, CUhostFn fn, void *userData)
{
    IN_CONTEXT;
    return stream_call_host(CURRENT_GPU, STREAM(hStream), fn, userData);
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    IN_CONTEXT;
    (void)Flags;
    return event_create(CURRENT_GPU, (struct event **)phEvent);
}

CUresult cuEventDestroy(CUevent hEvent)
{
    STARTED;
    return event_destroy(EVENT(hEvent));
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    IN_CONTEXT;
    return event_record(CURRENT_GPU, EVENT(hEvent), STREAM(hStream));
}

CUresult cuEventQuery(CUevent hEvent)
{
    STARTED;
    return event_query(EVENT(hEvent));
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    IN_CONTEXT;
    if (belongs_to_open_mpi(hStream))
        return memory_copy(dst, src, ByteCount);
    stand_in_submissions++;
    return stream_copy(CURRENT_GPU, STREAM(hStream), dst, src, ByteCount);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
    return cuMemcpyAsync(dstDevice, srcDevice, ByteCount, hStream);
}

#if CUDA_VERSION >= 12080
#include <cudaTypedefs.h>
#undef cuMemcpyBatchAsync /* this is the version of CUDA 12.8 */
__typeof__(*(PFN_cuMemcpyBatchAsync_v12080)NULL) cuMemcpyBatchAsync;

/* Backwards, since the copies have no order. */
CUresult cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
                            CUmemcpyAttributes *attrs, size_t *attrsIdxs, size_t numAttrs, size_t *failIdx,
                            CUstream hStream)
{
    IN_CONTEXT;
    int error = 0;
    *failIdx = SIZE_MAX;
    REQUIRE(numAttrs && numAttrs <= count && !attrsIdxs[0] && attrs->srcAccessOrder, INVALID_VALUE);
    stand_in_submissions++;
    while (count-- && !error)
        error = stream_copy(CURRENT_GPU, STREAM(hStream), dsts[count], srcs[count], sizes[count]);
    return error;
}
#endif

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    IN_CONTEXT;
    return stream_fill(CURRENT_GPU, STREAM(hStream), dstDevice, uc, N);
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    IN_CONTEXT;
    return kernel_load(CURRENT_GPU,
                       strstr(image, ".entry " COPY_KERNEL "(") && strstr(image, ".entry " SIGNAL_KERNEL "("),
                       (void **)module);
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    IN_CONTEXT;
    return kernel_find(hmod, name, (void **)hfunc);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ, unsigned sharedMemBytes,
                        CUstream hStream, void **kernelParams, void **extra)
{
    IN_CONTEXT;
    REQUIRE(!sharedMemBytes && !extra, INVALID_VALUE);
    return stream_launch(CURRENT_GPU, STREAM(hStream), f, (unsigned[]){gridDimX, gridDimY, gridDimZ},
                         (unsigned[]){blockDimX, blockDimY, blockDimZ}, kernelParams);
}
