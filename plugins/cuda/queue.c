#include "queue.h"
#include "kernel.h"
#include <stdlib.h>
#include <sys/param.h>

#define BLOCK_THREADS 256
#define BLOCK_BYTES ((uint64_t)32 * 1024)
#define GRID_BLOCKS_MAX ((size_t)1 << 18)
#define GRID_ROWS_MAX 65535
/* Copy engines leave the multiprocessors to the program, but each copy has a fixed cost. So they get only
 * lists of large or few copies, and the kernel gets the rest. Both thresholds are estimates. */
#define ENGINE_COPY_MIN ((uint64_t)1024 * 1024)
#define ENGINE_FEW_COPIES 8

struct queue {
    struct memory_queue shared;
    struct context *context;
    struct queue *next_spare;
    CUstream stream;
    CUevent done[QUEUE_SLOTS];
    CUdeviceptr list; /* the kernel's list, on the GPU: in host memory each warp would read it over the bus */
    CUdeviceptr to[SLOT_COPIES], from[SLOT_COPIES];
    size_t lengths[SLOT_COPIES];
};

static void load_kernel(struct context *context)
{
    CUmodule module;
    CUresult result = driver.cuModuleLoadData(&module, kernel_ptx);
    if (!result)
        result = driver.cuModuleGetFunction(&context->kernel, module, KERNEL_NAME);
    context->tried_kernel = true;
    if (!result)
        return;
    context->kernel = NULL;
    cuda_services->log(NULL, XFER_LOG_WARN,
                       "CUDA cannot compile xfer's kernel (error %d): small pieces will be slow",
                       (int)result);
}

static void destroy(struct queue *queue)
{
    for (int slot = 0; slot < QUEUE_SLOTS && queue->done[slot]; slot++)
        driver.cuEventDestroy(queue->done[slot]);
    if (queue->stream)
        driver.cuStreamDestroy(queue->stream);
    if (queue->shared.slots)
        driver.cuMemFreeHost(queue->shared.slots);
    free(queue);
}

static int create(struct context *context, struct queue **created)
{
    int least, greatest;
    void *slots = NULL;
    struct queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return cuda_services->fail(-ENOMEM, "out of memory");
    queue->context = context;
    CUresult result = driver.cuCtxGetStreamPriorityRange(&least, &greatest);
    if (!result)
        result = driver.cuStreamCreateWithPriority(&queue->stream, CU_STREAM_NON_BLOCKING, greatest);
    for (int slot = 0; slot < QUEUE_SLOTS && !result; slot++)
        result = driver.cuEventCreate(&queue->done[slot], CU_EVENT_DISABLE_TIMING);
    if (!result)
        result = driver.cuMemHostAlloc(&slots, QUEUE_SLOTS * sizeof *queue->shared.slots,
                                       CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    queue->shared.slots = slots;
    if (!result)
        result = driver.cuMemAlloc(&queue->list, sizeof queue->shared.slots->copies);
    if (result) {
        destroy(queue);
        return driver_check(result, "make a stream and its pinned buffers");
    }
    if (!context->tried_kernel)
        load_kernel(context);
    *created = queue;
    return 0;
}

int queue_open(unsigned device, struct memory_queue **opened)
{
    struct context *context = context_of(device);
    CUstreamCaptureMode saved;
    int status = 0;
    pthread_mutex_lock(&context->lock);
    struct queue *queue = context->spare_queues;
    if (queue)
        context->spare_queues = queue->next_spare;
    else if (!(status = context_enter(context, &saved)))
        status = context_leave(saved, create(context, &queue));
    pthread_mutex_unlock(&context->lock);
    *opened = (struct memory_queue *)queue;
    return status;
}

/* The queue is kept for reuse, since freeing its memory would wait for all work on the GPU. */
void queue_close(struct memory_queue *closed)
{
    struct queue *queue = (struct queue *)closed;
    pthread_mutex_lock(&queue->context->lock);
    queue->next_spare = queue->context->spare_queues;
    queue->context->spare_queues = queue;
    pthread_mutex_unlock(&queue->context->lock);
}

static CUresult copy_by_kernel(struct queue *queue, const struct memory_copy *copies, size_t count,
                               uint64_t longest)
{
    uint64_t rows = MIN(howmany(longest, BLOCK_BYTES), MIN(GRID_BLOCKS_MAX / count, GRID_ROWS_MAX));
    CUresult result =
        driver.cuMemcpyAsync(queue->list, (uintptr_t)copies, count * sizeof *copies, queue->stream);
    return result
               ? result
               : driver.cuLaunchKernel(queue->context->kernel, (unsigned)count, (unsigned)rows, 1,
                                       BLOCK_THREADS, 1, 1, 0, queue->stream, (void *[]){&queue->list}, NULL);
}

static bool engines_take_lists(void)
{
#if CUDA_VERSION >= 12080
    return driver.copy_batch;
#else
    return false;
#endif
}

static CUresult copy_by_engine(struct queue *queue, const struct memory_copy *copies, size_t count)
{
#if CUDA_VERSION >= 12080
    if (count > 1 && driver.copy_batch) {
        CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};
        for (size_t i = 0; i < count; i++) {
            queue->to[i] = copies[i].to;
            queue->from[i] = copies[i].from;
            queue->lengths[i] = copies[i].length;
        }
        return driver.copy_batch(queue->to, queue->from, queue->lengths, count, &attributes, &(size_t){0}, 1,
                                 &(size_t){0}, queue->stream);
    }
#endif
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < count && !result; i++)
        result = driver.cuMemcpyAsync(copies[i].to, copies[i].from, copies[i].length, queue->stream);
    return result;
}

static CUresult start_copies(struct queue *queue, const struct memory_copy *copies, size_t count,
                             bool foreign)
{
    uint64_t total = 0, longest = 0;
    if (count == 1 || foreign || !queue->context->kernel)
        return copy_by_engine(queue, copies, count);
    for (size_t i = 0; i < count; i++) {
        total += copies[i].length;
        longest = MAX(longest, copies[i].length);
    }
    return engines_take_lists() && (count <= ENGINE_FEW_COPIES || total / count >= ENGINE_COPY_MIN)
               ? copy_by_engine(queue, copies, count)
               : copy_by_kernel(queue, copies, count, longest);
}

int queue_submit(struct memory_queue *given, unsigned slot, size_t count, bool foreign)
{
    struct queue *queue = (struct queue *)given;
    CUstreamCaptureMode saved;
    int status = context_enter(queue->context, &saved);
    if (status)
        return status;
    CUresult result = start_copies(queue, given->slots[slot].copies, count, foreign);
    if (!result)
        result = driver.cuEventRecord(queue->done[slot], queue->stream);
    if (result) /* some of them may have started */
        driver.cuStreamSynchronize(queue->stream);
    return context_leave(saved, driver_check(result, "start a copy"));
}

int queue_wait(struct memory_queue *given, unsigned slot)
{
    struct queue *queue = (struct queue *)given;
    CUstreamCaptureMode saved;
    int status = context_enter(queue->context, &saved);
    if (status)
        return status;
    return context_leave(saved, driver_check(driver.cuEventSynchronize(queue->done[slot]), "finish a copy"));
}

int queue_zero(unsigned device, CUdeviceptr address, size_t length)
{
    struct memory_queue *opened;
    CUstreamCaptureMode saved;
    int status = queue_open(device, &opened);
    if (status)
        return status;
    struct queue *queue = (struct queue *)opened;
    status = context_enter(queue->context, &saved);
    if (!status) {
        CUresult result = driver.cuMemsetD8Async(address, 0, length, queue->stream);
        if (!result)
            result = driver.cuStreamSynchronize(queue->stream);
        status = context_leave(saved, driver_check(result, "clear memory"));
    }
    queue_close(opened);
    return status;
}
