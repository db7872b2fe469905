/* The variants of fi_atomic, which all end in atomic_post. */
#include "atomic.h"
#include "operation.h"

static ssize_t plain(struct fid_ep *fid, const void *operand, size_t count, void *descriptor, fi_addr_t peer,
                     uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op, void *context)
{
    (void)descriptor, (void)key;
    return atomic_post(
        fid,
        &(struct atomic_call){ATOMIC_PLAIN, operand, NULL, NULL, count, peer, address, type, op, context},
        transmit_flags(fid));
}

static ssize_t inject(struct fid_ep *fid, const void *operand, size_t count, fi_addr_t peer, uint64_t address,
                      uint64_t key, enum fi_datatype type, enum fi_op op)
{
    (void)key;
    return atomic_post(
        fid, &(struct atomic_call){ATOMIC_PLAIN, operand, NULL, NULL, count, peer, address, type, op, NULL},
        INJECT_FLAGS);
}

static ssize_t fetch(struct fid_ep *fid, const void *operand, size_t count, void *descriptor, void *result,
                     void *result_descriptor, fi_addr_t peer, uint64_t address, uint64_t key,
                     enum fi_datatype type, enum fi_op op, void *context)
{
    (void)descriptor, (void)result_descriptor, (void)key;
    return atomic_post(fid,
                       &(struct atomic_call){ATOMIC_FETCHING, operand, NULL, result, count, peer, address,
                                             type, op, context},
                       transmit_flags(fid));
}

static ssize_t compare(struct fid_ep *fid, const void *operand, size_t count, void *descriptor,
                       const void *expected, void *expected_descriptor, void *result, void *result_descriptor,
                       fi_addr_t peer, uint64_t address, uint64_t key, enum fi_datatype type, enum fi_op op,
                       void *context)
{
    (void)descriptor, (void)expected_descriptor, (void)result_descriptor, (void)key;
    return atomic_post(fid,
                       &(struct atomic_call){ATOMIC_COMPARING, operand, expected, result, count, peer,
                                             address, type, op, context},
                       transmit_flags(fid));
}

/* The caller has filled in the form of `call`, and the buffers that `message` does not hold. */
static ssize_t post_message(struct fid_ep *fid, const struct fi_msg_atomic *message, struct atomic_call call,
                            uint64_t flags)
{
    bool has_operand = message->op != FI_ATOMIC_READ;
    if ((has_operand && message->iov_count != 1) || message->rma_iov_count != 1)
        return -FI_EINVAL;
    call.operand = has_operand ? message->msg_iov->addr : NULL;
    call.count = has_operand ? message->msg_iov->count : call.count;
    call.peer = message->addr;
    call.address = message->rma_iov->addr;
    call.type = message->datatype;
    call.op = message->op;
    call.context = message->context;
    return atomic_post(fid, &call, flags);
}

static ssize_t plain_message(struct fid_ep *fid, const struct fi_msg_atomic *message, uint64_t flags)
{
    return post_message(fid, message, (struct atomic_call){.form = ATOMIC_PLAIN}, flags);
}

static ssize_t fetch_message(struct fid_ep *fid, const struct fi_msg_atomic *message, struct fi_ioc *results,
                             void **result_descriptors, size_t result_count, uint64_t flags)
{
    (void)result_descriptors;
    if (result_count != 1)
        return -FI_EINVAL;
    return post_message(
        fid, message, (struct atomic_call){ATOMIC_FETCHING, .result = results->addr, .count = results->count},
        flags);
}

static ssize_t compare_message(struct fid_ep *fid, const struct fi_msg_atomic *message,
                               const struct fi_ioc *expected, void **expected_descriptors,
                               size_t expected_count, struct fi_ioc *results, void **result_descriptors,
                               size_t result_count, uint64_t flags)
{
    (void)expected_descriptors, (void)result_descriptors;
    if (expected_count != 1 || result_count != 1)
        return -FI_EINVAL;
    return post_message(
        fid, message,
        (struct atomic_call){ATOMIC_COMPARING, .expected = expected->addr, .result = results->addr}, flags);
}

static ssize_t plain_vector(struct fid_ep *fid, const struct fi_ioc *operands, void **descriptors,
                            size_t count, fi_addr_t peer, uint64_t address, uint64_t key,
                            enum fi_datatype type, enum fi_op op, void *context)
{
    struct fi_rma_ioc word = {address, 1, key};
    struct fi_msg_atomic message = {operands, descriptors, count, peer, &word, 1, type, op, context, 0};
    return plain_message(fid, &message, transmit_flags(fid));
}

static ssize_t fetch_vector(struct fid_ep *fid, const struct fi_ioc *operands, void **descriptors,
                            size_t count, struct fi_ioc *results, void **result_descriptors,
                            size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key,
                            enum fi_datatype type, enum fi_op op, void *context)
{
    struct fi_rma_ioc word = {address, 1, key};
    struct fi_msg_atomic message = {operands, descriptors, count, peer, &word, 1, type, op, context, 0};
    return fetch_message(fid, &message, results, result_descriptors, result_count, transmit_flags(fid));
}

static ssize_t compare_vector(struct fid_ep *fid, const struct fi_ioc *operands, void **descriptors,
                              size_t count, const struct fi_ioc *expected, void **expected_descriptors,
                              size_t expected_count, struct fi_ioc *results, void **result_descriptors,
                              size_t result_count, fi_addr_t peer, uint64_t address, uint64_t key,
                              enum fi_datatype type, enum fi_op op, void *context)
{
    struct fi_rma_ioc word = {address, 1, key};
    struct fi_msg_atomic message = {operands, descriptors, count, peer, &word, 1, type, op, context, 0};
    return compare_message(fid, &message, expected, expected_descriptors, expected_count, results,
                           result_descriptors, result_count, transmit_flags(fid));
}

static int check_valid(enum atomic_form form, enum fi_datatype type, enum fi_op op, size_t *count)
{
    *count = atomic_width(form, type, op) ? 1 : 0;
    return *count ? 0 : -FI_EOPNOTSUPP;
}

static int plain_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
    (void)fid;
    return check_valid(ATOMIC_PLAIN, type, op, count);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
    (void)fid;
    return check_valid(ATOMIC_FETCHING, type, op, count);
}

static int compare_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
    (void)fid;
    return check_valid(ATOMIC_COMPARING, type, op, count);
}

int atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op op, struct fi_atomic_attr *attr,
                 uint64_t flags)
{
    enum atomic_form form = flags == FI_COMPARE_ATOMIC ? ATOMIC_COMPARING
                            : flags                    ? ATOMIC_FETCHING
                                                       : ATOMIC_PLAIN;
    (void)domain;
    if (form == ATOMIC_FETCHING && flags != FI_FETCH_ATOMIC)
        return -FI_EBADFLAGS;
    attr->size = atomic_width(form, type, op);
    return check_valid(form, type, op, &attr->count);
}

struct fi_ops_atomic atomic_ops = {.size = sizeof atomic_ops,
                                   .write = plain,
                                   .writev = plain_vector,
                                   .writemsg = plain_message,
                                   .inject = inject,
                                   .readwrite = fetch,
                                   .readwritev = fetch_vector,
                                   .readwritemsg = fetch_message,
                                   .compwrite = compare,
                                   .compwritev = compare_vector,
                                   .compwritemsg = compare_message,
                                   .writevalid = plain_valid,
                                   .readwritevalid = fetch_valid,
                                   .compwritevalid = compare_valid};
