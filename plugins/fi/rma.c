/* Reads and writes. */
#include "operation.h"

struct transfer {
    enum activity activity;
    struct iovec local;
    const struct registration *descriptor;
    fi_addr_t peer;
    uint64_t address;
    void *context;
    uint64_t data; /* with FI_REMOTE_CQ_DATA */
};

static void release_buffers(struct operation *operation)
{
    if (operation->temporary)
        xfer_region_close(operation->temporary, 0);
    free(operation->copy);
    operation->copy = NULL;
}

static void transfer_ended(void *context, const xfer_result *result)
{
    struct operation *operation = context;
    operation_resume(operation);
    if (result->status)
        operation_fail(operation, result->status);
    release_buffers(operation);
    operation_end(operation, operation->activity);
}

static bool covers(const struct registration *registration, const struct domain *domain, struct iovec local)
{
    return registration && registration->domain == domain && registration->region &&
           local.iov_len <= registration->length &&
           (uintptr_t)local.iov_base - registration->start <= registration->length - local.iov_len;
}

/* xfer needs the local buffer to be registered, but MPI does not let a provider demand that. So a buffer that
 * its descriptor does not cover is registered for this one transfer. */
static int locate(struct operation *operation, const struct transfer *transfer, xfer_entry *entry)
{
    const struct registration *registration = transfer->descriptor;
    const xfer_access access = {.size = sizeof access, .flags = XFER_LOCAL | XFER_RMA_ONLY};
    if (covers(registration, operation->domain, transfer->local)) {
        entry->local = registration->region;
        entry->local_offset = (uintptr_t)transfer->local.iov_base - registration->start;
        return 0;
    }
    int status = xfer_register(operation->endpoint->agent->handle, transfer->local.iov_base,
                               transfer->local.iov_len, &access, &operation->temporary);
    entry->local = operation->temporary;
    return status;
}

static int start(struct endpoint *endpoint, struct transfer transfer, uint64_t flags)
{
    bool writes = transfer.activity == WRITING;
    struct route *route;
    if (endpoint->agent != endpoint->domain->agents[0])
        return -FI_EOPNOTSUPP;
    int status = flags & (UNSUPPORTED_FLAGS | (writes ? 0 : FI_REMOTE_CQ_DATA))
                     ? -FI_EBADFLAGS
                     : route_find(endpoint, transfer.peer, &route);
    if (status || (status = route_find_memory(route)))
        return status;
    struct operation *operation = operation_create(
        endpoint, transfer.activity, FI_RMA | (writes ? FI_WRITE : FI_READ), flags, transfer.context);
    if (!operation)
        return -FI_ENOMEM;
    if (writes && flags & FI_INJECT) {
        if ((status = operation_copy(operation, transfer.local.iov_base, transfer.local.iov_len)))
            return status;
        transfer.local.iov_base = operation->copy;
    }
    operation->temporary = NULL;
    xfer_entry entry = {
        .remote = route->memory, .remote_offset = transfer.address, .length = transfer.local.iov_len};
    xfer_options options = {
        .size = sizeof options, .flags = XFER_UNCANCELLABLE, .on_end = transfer_ended, .context = operation};
    if (flags & FI_REMOTE_CQ_DATA) {
        options.channel = CHANNEL_WRITE_DATA;
        options.immediate = (uint32_t)transfer.data;
        options.notice = "";
        options.notice_tag = entry.length;
    }
    status = locate(operation, &transfer, &entry);
    if (!status)
        status = xfer_batch(writes ? XFER_WRITE : XFER_READ, &entry, 1, &options, &operation->request);
    if (status) {
        release_buffers(operation);
        return operation_reject(operation, status);
    }
    progress_after_post(endpoint, route, entry.length, 0);
    return 0;
}

/* A write's CQ data arrives as its notice, whose tag is the length of the write. */
void rma_on_write_data(void *agent, const xfer_result *result)
{
    struct endpoint *endpoint = ((struct agent *)agent)->written;
    struct operation *operation =
        endpoint && !result->status
            ? operation_create(endpoint, RECEIVING, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, 0, NULL)
            : NULL;
    if (!operation)
        return;
    operation->entry.len = result->tag;
    operation->entry.data = (uint32_t)result->immediate;
    operation->endpoint = NULL;
    list_append(&endpoint->receive.queue->ended, operation);
}

static ssize_t post(struct fid_ep *fid, struct transfer transfer, uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    guard_enter(&endpoint->domain->guard);
    int status = start(endpoint, transfer, flags);
    guard_leave(&endpoint->domain->guard);
    return status;
}

static ssize_t post_message(struct fid_ep *fid, enum activity activity, const struct fi_msg_rma *message,
                            uint64_t flags)
{
    struct iovec local;
    if (only_buffer(message->msg_iov, message->iov_count, &local) || message->rma_iov_count != 1 ||
        message->rma_iov->len < local.iov_len)
        return -FI_EINVAL;
    void *descriptor = message->desc && message->iov_count ? *message->desc : NULL;
    return post(fid,
                (struct transfer){activity, local, descriptor, message->addr, message->rma_iov->addr,
                                  message->context, message->data},
                flags);
}

static ssize_t read_one(struct fid_ep *fid, void *data, size_t length, void *descriptor, fi_addr_t from,
                        uint64_t address, uint64_t key, void *context)
{
    (void)key;
    return post(fid, (struct transfer){READING, {data, length}, descriptor, from, address, context, 0},
                transmit_flags(fid));
}

static ssize_t read_vector(struct fid_ep *fid, const struct iovec *buffers, void **descriptors, size_t count,
                           fi_addr_t from, uint64_t address, uint64_t key, void *context)
{
    struct fi_rma_iov remote = {address, SIZE_MAX, key};
    return post_message(fid, READING,
                        &(struct fi_msg_rma){buffers, descriptors, count, from, &remote, 1, context, 0},
                        transmit_flags(fid));
}

static ssize_t read_message(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
    return post_message(fid, READING, message, flags);
}

static ssize_t write_one(struct fid_ep *fid, const void *data, size_t length, void *descriptor, fi_addr_t to,
                         uint64_t address, uint64_t key, void *context)
{
    (void)key;
    return post(fid, (struct transfer){WRITING, {(void *)data, length}, descriptor, to, address, context, 0},
                transmit_flags(fid));
}

static ssize_t write_vector(struct fid_ep *fid, const struct iovec *buffers, void **descriptors, size_t count,
                            fi_addr_t to, uint64_t address, uint64_t key, void *context)
{
    struct fi_rma_iov remote = {address, SIZE_MAX, key};
    return post_message(fid, WRITING,
                        &(struct fi_msg_rma){buffers, descriptors, count, to, &remote, 1, context, 0},
                        transmit_flags(fid));
}

static ssize_t write_message(struct fid_ep *fid, const struct fi_msg_rma *message, uint64_t flags)
{
    return post_message(fid, WRITING, message, flags);
}

static ssize_t inject(struct fid_ep *fid, const void *data, size_t length, fi_addr_t to, uint64_t address,
                      uint64_t key)
{
    (void)key;
    return post(fid, (struct transfer){WRITING, {(void *)data, length}, NULL, to, address, NULL, 0},
                INJECT_FLAGS);
}

static ssize_t write_data(struct fid_ep *fid, const void *data, size_t length, void *descriptor,
                          uint64_t cq_data, fi_addr_t to, uint64_t address, uint64_t key, void *context)
{
    (void)key;
    return post(fid,
                (struct transfer){WRITING, {(void *)data, length}, descriptor, to, address, context, cq_data},
                transmit_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t inject_data(struct fid_ep *fid, const void *data, size_t length, uint64_t cq_data,
                           fi_addr_t to, uint64_t address, uint64_t key)
{
    (void)key;
    return post(fid, (struct transfer){WRITING, {(void *)data, length}, NULL, to, address, NULL, cq_data},
                INJECT_FLAGS | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma rma_ops = {.size = sizeof rma_ops,
                             .read = read_one,
                             .readv = read_vector,
                             .readmsg = read_message,
                             .write = write_one,
                             .writev = write_vector,
                             .writemsg = write_message,
                             .inject = inject,
                             .writedata = write_data,
                             .injectdata = inject_data};
