/* The variants of fi_send and fi_recv, which all end in send_post or receive_post. */
#include "message.h"

typedef int poster(struct endpoint *endpoint, void *data, size_t length, const struct envelope *envelope,
                   uint64_t flags);

static inline ssize_t post(poster *start, struct fid_ep *fid, const struct iovec *buffers, size_t count,
                           const struct envelope *envelope, uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    struct iovec buffer;
    int status = only_buffer(buffers, count, &buffer);
    if (status)
        return status;
    guard_enter(&endpoint->domain->guard);
    status = start(endpoint, buffer.iov_base, buffer.iov_len, envelope, flags);
    guard_leave(&endpoint->domain->guard);
    return status;
}

static uint64_t receive_flags(const struct fid_ep *fid)
{
    return ((const struct endpoint *)fid)->receive.default_flags & (FI_COMPLETION | FI_MULTI_RECV);
}

/* ---- Tagged */

ON_HOT_PATH static ssize_t tagged_recv(struct fid_ep *fid, void *data, size_t length, void *descriptor,
                                       fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
    return post(receive_post, fid, &(struct iovec){data, length}, 1,
                &(struct envelope){FI_TAGGED, from, .tag = tag, .ignore = ignore, .context = context,
                                   .descriptor = descriptor},
                receive_flags(fid) & ~FI_MULTI_RECV);
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *buffers, void **descriptors, size_t count,
                            fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
    return post(receive_post, fid, buffers, count,
                &(struct envelope){FI_TAGGED, from, .tag = tag, .ignore = ignore, .context = context,
                                   .descriptor = descriptors},
                receive_flags(fid) & ~FI_MULTI_RECV);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t flags)
{
    struct envelope envelope = {FI_TAGGED,
                                message->addr,
                                .tag = message->tag,
                                .ignore = message->ignore,
                                .context = message->context,
                                .descriptor = message->desc};
    return post(receive_post, fid, message->msg_iov, message->iov_count, &envelope, flags);
}

ON_HOT_PATH static ssize_t tagged_send(struct fid_ep *fid, const void *data, size_t length, void *descriptor,
                                       fi_addr_t to, uint64_t tag, void *context)
{
    return post(send_post, fid, &(struct iovec){(void *)data, length}, 1,
                &(struct envelope){FI_TAGGED, to, .tag = tag, .context = context, .descriptor = descriptor},
                transmit_flags(fid));
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *buffers, void **descriptors, size_t count,
                            fi_addr_t to, uint64_t tag, void *context)
{
    return post(send_post, fid, buffers, count,
                &(struct envelope){FI_TAGGED, to, .tag = tag, .context = context, .descriptor = descriptors},
                transmit_flags(fid));
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *message, uint64_t flags)
{
    struct envelope envelope = {FI_TAGGED,
                                message->addr,
                                .tag = message->tag,
                                .data = flags & FI_REMOTE_CQ_DATA ? message->data : 0,
                                .context = message->context,
                                .descriptor = message->desc};
    return post(send_post, fid, message->msg_iov, message->iov_count, &envelope, flags);
}

static ssize_t tagged_inject(struct fid_ep *fid, const void *data, size_t length, fi_addr_t to, uint64_t tag)
{
    return post(send_post, fid, &(struct iovec){(void *)data, length}, 1,
                &(struct envelope){.kind = FI_TAGGED, .address = to, .tag = tag}, INJECT_FLAGS);
}

ON_HOT_PATH static ssize_t tagged_senddata(struct fid_ep *fid, const void *data, size_t length,
                                           void *descriptor, uint64_t cq_data, fi_addr_t to, uint64_t tag,
                                           void *context)
{
    return post(send_post, fid, &(struct iovec){(void *)data, length}, 1,
                &(struct envelope){FI_TAGGED, to, .tag = tag, .data = cq_data, .context = context,
                                   .descriptor = descriptor},
                transmit_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t tagged_injectdata(struct fid_ep *fid, const void *data, size_t length, uint64_t cq_data,
                                 fi_addr_t to, uint64_t tag)
{
    return post(send_post, fid, &(struct iovec){(void *)data, length}, 1,
                &(struct envelope){FI_TAGGED, to, .tag = tag, .data = cq_data},
                INJECT_FLAGS | FI_REMOTE_CQ_DATA);
}

struct fi_ops_tagged tagged_ops = {sizeof tagged_ops, tagged_recv,      tagged_recvv,   tagged_recvmsg,
                                   tagged_send,       tagged_sendv,     tagged_sendmsg, tagged_inject,
                                   tagged_senddata,   tagged_injectdata};

/* ---- Untagged */

static ssize_t untagged_recv(struct fid_ep *fid, void *data, size_t length, void *descriptor, fi_addr_t from,
                             void *context)
{
    return post(receive_post, fid, &(struct iovec){data, length}, 1,
                &(struct envelope){FI_MSG, from, .context = context, .descriptor = descriptor},
                receive_flags(fid));
}

static ssize_t untagged_recvv(struct fid_ep *fid, const struct iovec *buffers, void **descriptors,
                              size_t count, fi_addr_t from, void *context)
{
    return post(receive_post, fid, buffers, count,
                &(struct envelope){FI_MSG, from, .context = context, .descriptor = descriptors},
                receive_flags(fid));
}

static ssize_t untagged_recvmsg(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
    struct envelope envelope = {FI_MSG, message->addr, .context = message->context,
                                .descriptor = message->desc};
    return post(receive_post, fid, message->msg_iov, message->iov_count, &envelope, flags);
}

static ssize_t untagged_send(struct fid_ep *fid, const void *data, size_t length, void *descriptor,
                             fi_addr_t to, void *context)
{
    return post(send_post, fid, &(struct iovec){(void *)data, length}, 1,
                &(struct envelope){FI_MSG, to, .context = context, .descriptor = descriptor},
                transmit_flags(fid));
}

static ssize_t untagged_sendv(struct fid_ep *fid, const struct iovec *buffers, void **descriptors,
                              size_t count, fi_addr_t to, void *context)
{
    return post(send_post, fid, buffers, count,
                &(struct envelope){FI_MSG, to, .context = context, .descriptor = descriptors},
                transmit_flags(fid));
}

static ssize_t untagged_sendmsg(struct fid_ep *fid, const struct fi_msg *message, uint64_t flags)
{
    struct envelope envelope = {FI_MSG, message->addr, .data = flags & FI_REMOTE_CQ_DATA ? message->data : 0,
                                .context = message->context, .descriptor = message->desc};
    return post(send_post, fid, message->msg_iov, message->iov_count, &envelope, flags);
}

static ssize_t untagged_inject(struct fid_ep *fid, const void *data, size_t length, fi_addr_t to)
{
    return post(send_post, fid, &(struct iovec){(void *)data, length}, 1,
                &(struct envelope){.kind = FI_MSG, .address = to}, INJECT_FLAGS);
}

static ssize_t untagged_senddata(struct fid_ep *fid, const void *data, size_t length, void *descriptor,
                                 uint64_t cq_data, fi_addr_t to, void *context)
{
    return post(send_post, fid, &(struct iovec){(void *)data, length}, 1,
                &(struct envelope){FI_MSG, to, .data = cq_data, .context = context, .descriptor = descriptor},
                transmit_flags(fid) | FI_REMOTE_CQ_DATA);
}

static ssize_t untagged_injectdata(struct fid_ep *fid, const void *data, size_t length, uint64_t cq_data,
                                   fi_addr_t to)
{
    return post(send_post, fid, &(struct iovec){(void *)data, length}, 1,
                &(struct envelope){FI_MSG, to, .data = cq_data}, INJECT_FLAGS | FI_REMOTE_CQ_DATA);
}

struct fi_ops_msg untagged_ops = {sizeof untagged_ops, untagged_recv,      untagged_recvv,   untagged_recvmsg,
                                  untagged_send,       untagged_sendv,     untagged_sendmsg, untagged_inject,
                                  untagged_senddata,   untagged_injectdata};
