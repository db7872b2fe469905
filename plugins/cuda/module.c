/* CUDA memory, through the driver API. */
#include "queue.h"
#include "share.h"

static int start(const struct module_services *services)
{
    cuda_services = services;
    return 0;
}

static const char *pci_of(unsigned device)
{
    return context_of(device)->pci;
}

static void free_memory(unsigned device, void *address)
{
    CUstreamCaptureMode saved;
    if (!context_enter(context_of(device), &saved))
        context_leave(saved, (int)driver.cuMemFree((uintptr_t)address));
}

static int allocate(uint64_t length, void **address, unsigned *device)
{
    CUstreamCaptureMode saved;
    CUdeviceptr memory;
    int status = context_default(device);
    if (status || (status = context_enter(context_of(*device), &saved)) ||
        (status = context_leave(saved, driver_check(driver.cuMemAlloc(&memory, length), "allocate memory"))))
        return status;
    *address = (void *)(uintptr_t)memory;
    status = queue_zero(*device, memory, length);
    if (status)
        free_memory(*device, *address);
    return status;
}

static int flush(unsigned device)
{
    const struct context *context = context_of(device);
    CUstreamCaptureMode saved;
    if (!context->needs_flush)
        return 0;
    if (!(context_attribute(context, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
          CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST))
        return cuda_services->fail(-EIO, "GPU %s cannot flush what NICs have written", context->pci);
    int status = context_enter(context, &saved);
    if (status)
        return status;
    CUresult result = driver.cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                                        CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
    return context_leave(saved, driver_check(result, "flush what NICs have written"));
}

static int enable_peer_access(unsigned device, unsigned owner)
{
    CUstreamCaptureMode saved;
    if (context_of(device)->gpu == context_of(owner)->gpu)
        return 0;
    int status = context_enter(context_of(device), &saved);
    if (status)
        return status;
    CUresult result = driver.cuCtxEnablePeerAccess(context_of(owner)->handle, 0);
    return context_leave(saved, result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED
                                    ? 0
                                    : driver_check(result, "let one GPU reach another"));
}

static int query_event(void *event)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    CUresult result = driver.cuEventQuery(event);
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    return result == CUDA_ERROR_NOT_READY ? -EINPROGRESS : driver_check(result, "query the caller's event");
}

const struct memory_kind xfer_module = {
    .module = {MODULE_ABI, "cuda", start},
    .find_driver = driver_find,
    .locate = context_locate,
    .pci = pci_of,
    .allocate = allocate,
    .free = free_memory,
    .flush = flush,
    .query_event = query_event,
    .open_queue = queue_open,
    .close_queue = queue_close,
    .submit = queue_submit,
    .wait = queue_wait,
    .enable_peer_access = enable_peer_access,
    .share = share_open,
    .unshare = share_close,
    .open_view = view_open,
    .close_view = view_close,
    .export_dmabuf = share_dmabuf,
};
