/* Memory registration. A libfabric key is too short to hold an xfer key, so peers reach memory by address. */
#include "progress.h"

static bool has_closed(void *argument)
{
    struct registration *registration = argument;
    return xfer_region_close(registration->region, 0) == 0;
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

static int register_range(struct fid *fid, const void *start, size_t length, uint64_t access, uint64_t offset,
                          uint64_t requested_key, uint64_t flags, struct fid_mr **opened, void *context)
{
    static struct fi_ops fid_ops = FID_OPS(close_registration, UNSUPPORTED, UNSUPPORTED);
    struct domain *domain = (struct domain *)fid;
    unsigned rights = (access & FI_REMOTE_READ ? XFER_READ : 0) | (access & FI_REMOTE_WRITE ? XFER_WRITE : 0);
    xfer_access allowed = {.size = sizeof allowed, .flags = rights ? rights | XFER_BY_ADDRESS : XFER_LOCAL};
    /* Open MPI closes the registration of freed memory only when it next registers some for a window. */
    allowed.flags |= access & (FI_SEND | FI_RECV) ? 0 : XFER_RMA_ONLY;
    (void)requested_key;
    if (flags & ~(FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC))
        return -FI_EBADFLAGS;
    if (offset)
        return -FI_EINVAL;
    struct registration *registration = malloc(sizeof *registration);
    if (!registration)
        return -FI_ENOMEM;

    *registration = (struct registration){
        .fid = {{FI_CLASS_MR, context, &fid_ops}, .mem_desc = registration, .key = ++domain->last_key},
        .domain = domain,
        .start = (uintptr_t)start,
        .length = length};
    guard_enter_control(&domain->guard);
    int status =
        xfer_register(domain->agents[0]->handle, (void *)start, length, &allowed, &registration->region);
    guard_leave_control(&domain->guard);
    if (status) {
        free(registration);
        return report(status, "register memory");
    }
    domain->users++;
    *opened = &registration->fid;
    return 0;
}

static int register_vector(struct fid *fid, const struct iovec *buffers, size_t count, uint64_t access,
                           uint64_t offset, uint64_t requested_key, uint64_t flags, struct fid_mr **opened,
                           void *context)
{
    struct iovec buffer;
    int status = only_buffer(buffers, count, &buffer);
    return status ? status
                  : register_range(fid, buffer.iov_base, buffer.iov_len, access, offset, requested_key, flags,
                                   opened, context);
}

static int register_described(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
                              struct fid_mr **opened)
{
    return register_vector(fid, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
                           attr->requested_key, flags, opened, attr->context);
}

struct fi_ops_mr registration_ops = {sizeof registration_ops, register_range, register_vector,
                                     register_described};
