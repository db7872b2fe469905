/* Streams, events, and the work on them. The kernel is not run: a C loop does what kernel.h says of it. */
#include "../../../plugins/cuda/kernel.h"
#include "module/memory.h"
#include "stand_in.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define QUERIES_UNTIL_DONE 3

struct work {
    struct work *next;
    enum { COPY, KERNEL, FILL, WAIT } kind;
    uint64_t to, from, length; /* a kernel's list is `from`; a fill or a wait has its value there */
};

struct CUstream_st {
    CUcontext context;
    struct work *first, **last;
    uint64_t added, done;
};

struct CUevent_st {
    CUcontext context;
    CUstream stream; /* NULL until it is recorded */
    uint64_t after;
    int queries;
};

struct CUfunc_st {
    CUcontext context;
};

static struct CUfunc_st kernels[GPUS];

static void add(CUstream stream, struct work work)
{
    struct work *added = malloc(sizeof *added);
    if (!added)
        undefined("out of host memory");
    *added = work;
    *stream->last = added;
    stream->last = &added->next;
    stream->added++;
}

/* Backwards, since the copies of a list have no order. */
static void run_kernel(const struct work *work, CUcontext context)
{
    for (uint64_t i = work->length; i--;) {
        struct memory_copy copy;
        if (!can_reach(work->from + i * sizeof copy, sizeof copy, context))
            undefined("a kernel cannot reach its list");
        copy_now((uintptr_t)&copy, work->from + i * sizeof copy, sizeof copy);
        if (!can_reach(copy.to, copy.length, context) || !can_reach(copy.from, copy.length, context))
            undefined("a kernel touched an illegal address");
        copy_now(copy.to, copy.from, copy.length);
    }
}

static void fill(const struct work *work)
{
    char chunk[16384];
    memset(chunk, (int)work->from, sizeof chunk);
    for (uint64_t done = 0; done < work->length; done += sizeof chunk)
        copy_now(work->to + done, (uintptr_t)chunk, MIN(sizeof chunk, work->length - done));
}

/* Returns whether it got that far. */
static bool run_until(CUstream stream, uint64_t count)
{
    for (struct work *work; stream->done < count && (work = stream->first); stream->done++) {
        if (work->kind == WAIT && *(_Atomic uint32_t *)(uintptr_t)work->to != work->from)
            return false;
        if (work->kind == COPY)
            copy_now(work->to, work->from, work->length);
        else if (work->kind == KERNEL)
            run_kernel(work, stream->context);
        else if (work->kind == FILL)
            fill(work);
        if (!(stream->first = work->next))
            stream->last = &stream->first;
        free(work);
    }
    return true;
}

static CUresult wait_until(CUstream stream, uint64_t count)
{
    while (stream && !run_until(stream, count)) {
        unlock_driver(NULL);
        usleep(100);
        lock_driver();
    }
    return CUDA_SUCCESS;
}

#define ON_STREAM(stream)                                                                                    \
    IN_CONTEXT;                                                                                              \
    if (!(stream))                                                                                           \
        undefined("work was put on the default stream, which waits for the program's");                      \
    REQUIRE((stream)->context == current_context(), INVALID_HANDLE)

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags, int priority)
{
    IN_CONTEXT;
    (void)priority;
    if (flags != CU_STREAM_NON_BLOCKING)
        undefined("a blocking stream was made, which waits for the program's default one");
    CUstream stream = *phStream = malloc(sizeof *stream);
    REQUIRE(stream, OUT_OF_MEMORY);
    *stream = (struct CUstream_st){current_context(), .last = &stream->first};
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    IN_CONTEXT;
    return wait_until(hStream, hStream ? hStream->added : 0);
}

CUresult cuStreamDestroy(CUstream hStream)
{
    ON_STREAM(hStream);
    wait_until(hStream, hStream->added);
    free(hStream);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr addr, cuuint32_t value, unsigned flags)
{
    ON_STREAM(stream);
    REQUIRE(flags == CU_STREAM_WAIT_VALUE_EQ && mapping_at(addr) && mapping_at(addr)->origin == PINNED,
            INVALID_VALUE);
    add(stream, (struct work){NULL, WAIT, addr, value, 0});
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    IN_CONTEXT;
    (void)Flags;
    REQUIRE(*phEvent = calloc(1, sizeof **phEvent), OUT_OF_MEMORY);
    (*phEvent)->context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent)
{
    STARTED;
    free(hEvent);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    ON_STREAM(hStream);
    REQUIRE(hEvent->context == hStream->context, INVALID_HANDLE);
    *hEvent = (struct CUevent_st){hEvent->context, hStream, hStream->added, 0};
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent hEvent)
{
    STARTED;
    REQUIRE(!hEvent->stream || hEvent->stream->done >= hEvent->after ||
                (++hEvent->queries >= QUERIES_UNTIL_DONE && run_until(hEvent->stream, hEvent->after)),
            NOT_READY);
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    STARTED;
    return wait_until(hEvent->stream, hEvent->after);
}

static bool is_valid_copy(CUdeviceptr to, CUdeviceptr from, size_t length)
{
    return can_reach(to, length, NULL) && can_reach(from, length, NULL);
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
    IN_CONTEXT;
    REQUIRE(is_valid_copy(dst, src, ByteCount), INVALID_VALUE);
    copy_now(dst, src, ByteCount);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    ON_STREAM(hStream);
    REQUIRE(!stand_in_refuses_copies && is_valid_copy(dst, src, ByteCount), INVALID_VALUE);
    if (!mapping_at(dst) || !mapping_at(src))
        undefined("an asynchronous copy has pageable memory, for which the real driver may block");
    add(hStream, (struct work){NULL, COPY, dst, src, ByteCount});
    stand_in_submissions++;
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 12080
#include <cudaTypedefs.h>
#undef cuMemcpyBatchAsync /* this is the version of CUDA 12.8 */
__typeof__(*(PFN_cuMemcpyBatchAsync_v12080)NULL) cuMemcpyBatchAsync;

CUresult cuMemcpyBatchAsync(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
                            CUmemcpyAttributes *attrs, size_t *attrsIdxs, size_t numAttrs, size_t *failIdx,
                            CUstream hStream)
{
    ON_STREAM(hStream);
    *failIdx = SIZE_MAX;
    REQUIRE(!stand_in_refuses_copies && numAttrs && numAttrs <= count && !attrsIdxs[0] &&
                attrs->srcAccessOrder,
            INVALID_VALUE);
    for (size_t i = 0; i < count; i++)
        REQUIRE(sizes[i] && is_valid_copy(dsts[i], srcs[i], sizes[i]), INVALID_VALUE);
    while (count--)
        add(hStream, (struct work){NULL, COPY, dsts[count], srcs[count], sizes[count]});
    stand_in_submissions++;
    return CUDA_SUCCESS;
}
#endif

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    ON_STREAM(hStream);
    REQUIRE(can_reach(dstDevice, N, hStream->context), INVALID_VALUE);
    add(hStream, (struct work){NULL, FILL, dstDevice, uc, N});
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    IN_CONTEXT;
    REQUIRE(strstr(image, ".entry " KERNEL_NAME "("), INVALID_PTX);
    *module = (CUmodule)current_context();
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    IN_CONTEXT;
    REQUIRE(strcmp(name, KERNEL_NAME) == 0, NOT_FOUND);
    *hfunc = &kernels[((CUcontext)hmod)->gpu];
    (*hfunc)->context = (CUcontext)hmod;
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ, unsigned sharedMemBytes,
                        CUstream hStream, void **kernelParams, void **extra)
{
    ON_STREAM(hStream);
    REQUIRE(f->context == hStream->context, INVALID_HANDLE);
    REQUIRE(gridDimX && gridDimY && gridDimY <= 65535 && gridDimZ == 1 && blockDimX && blockDimX <= 1024 &&
                blockDimY == 1 && blockDimZ == 1 && !sharedMemBytes && !extra,
            INVALID_VALUE);
    add(hStream, (struct work){NULL, KERNEL, 0, *(CUdeviceptr *)kernelParams[0], gridDimX});
    stand_in_submissions++;
    return CUDA_SUCCESS;
}
