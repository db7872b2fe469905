/* Memory registration. A libfabric key is too short to hold an xfer key, so peers reach memory by address. */
#include "gpu.h"
#include "progress.h"

static bool has_closed(void *argument)
{
    struct registration *registration = argument;
    gpu_cache_remove(registration);
    return !registration->region || xfer_region_close(registration->region, 0) == 0;
}

static int close_registration(struct fid *fid)
{
    struct registration *registration = (struct registration *)fid;
    if (!progress_until(registration->domain, has_closed, registration, CLOSE_TIMEOUT_MS, true))
        return report(-FI_EBUSY, "deregister memory");
    registration->domain->users--;
    free(registration);
    return 0;
}

static unsigned flags_for(uint64_t access)
{
    unsigned rights = (access & FI_REMOTE_READ ? XFER_READ : 0) | (access & FI_REMOTE_WRITE ? XFER_WRITE : 0);
    /* The receiver of a long message reads it, with a key that only the message gives. */
    unsigned flags = rights ? rights | XFER_BY_ADDRESS : access & FI_SEND ? XFER_READ : XFER_LOCAL;
    /* Open MPI closes the registration of freed memory only when it next registers some for a window. */
    return flags | (access & (FI_SEND | FI_RECV) ? 0 : XFER_RMA_ONLY);
}

static int register_as(struct domain *domain, xfer_memory kind, const struct fi_mr_attr *attr, uint64_t flags,
                       struct fid_mr **opened)
{
    static struct fi_ops fid_ops = FID_OPS(close_registration, UNSUPPORTED, UNSUPPORTED);
    struct iovec buffer;
    if (flags & ~(FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC))
        return -FI_EBADFLAGS;
    if (attr->offset || only_buffer(attr->mr_iov, attr->iov_count, &buffer))
        return -FI_EINVAL;
    struct registration *registration = malloc(sizeof *registration);
    if (!registration)
        return -FI_ENOMEM;

    *registration = (struct registration){
        .fid = {{FI_CLASS_MR, attr->context, &fid_ops}, .mem_desc = registration, .key = ++domain->last_key},
        .domain = domain,
        .start = (uintptr_t)buffer.iov_base,
        .length = buffer.iov_len};
    xfer_access allowed = {.size = sizeof allowed,
                           .flags = flags_for(attr->access),
                           .memory =
                               buffer.iov_len && !(flags & FI_HMEM_HOST_ALLOC) ? kind : XFER_MEMORY_HOST};
    guard_enter_control(&domain->guard);
    int status = xfer_register(domain->agents[0]->handle, buffer.iov_base, buffer.iov_len, &allowed,
                               &registration->region);
    if (!status && allowed.memory != XFER_MEMORY_HOST && !(attr->access & ~(FI_SEND | FI_RECV)))
        gpu_cache_add(registration);
    guard_leave_control(&domain->guard);
    if (status) {
        free(registration);
        return report(status, "register memory");
    }
    if (allowed.memory != XFER_MEMORY_HOST)
        FI_INFO(&provider, FI_LOG_MR, "registered gpu_bytes=%zu\n", buffer.iov_len);
    domain->users++;
    *opened = &registration->fid;
    return 0;
}

/* Without FI_HMEM the caller need not have set `iface`. */
static int register_described(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                              struct fid_mr **opened)
{
    struct domain *domain = (struct domain *)fid;
    xfer_memory kind;
    int status = gpu_kind_of(domain->takes_gpu_memory ? attr->iface : FI_HMEM_SYSTEM, &kind);
    return status ? status : register_as(domain, kind, attr, flags, opened);
}

static int register_vector(struct fid *fid, const struct iovec *buffers, size_t count, uint64_t access,
                           uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **opened,
                           void *context)
{
    struct fi_mr_attr attr = {buffers, count, access, offset, requested_key, .context = context};
    return register_described(fid, &attr, flags, opened);
}

static int register_range(struct fid *fid, const void *start, size_t length, uint64_t access, uint64_t offset,
                          uint64_t requested_key, uint64_t flags, struct fid_mr **opened, void *context)
{
    return register_vector(fid, &(struct iovec){(void *)start, length}, 1, access, offset, requested_key,
                           flags, opened, context);
}

struct fi_ops_mr registration_ops = {sizeof registration_ops, register_range, register_vector,
                                     register_described};
