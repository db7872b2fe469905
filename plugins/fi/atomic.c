/* Posting atomics. An operation that xfer lacks is emulated by a compare-and-swap loop. That is needed
 * because Open MPI posts minima and maxima without asking whether they are supported. */
#include "atomic.h"
#include "gpu.h"
#include "operation.h"

static size_t width_of(enum fi_datatype type)
{
    return type == FI_INT32 || type == FI_UINT32 ? 4 : type == FI_INT64 || type == FI_UINT64 ? 8 : 0;
}

size_t atomic_width(enum atomic_form form, enum fi_datatype type, enum fi_op op)
{
    bool exists = form == ATOMIC_COMPARING
                      ? op == FI_CSWAP
                      : op <= FI_ATOMIC_WRITE && (op != FI_ATOMIC_READ || form == ATOMIC_FETCHING);
    return exists ? width_of(type) : 0;
}

static uint64_t load(const void *bytes, enum fi_datatype type)
{
    uint64_t value = 0;
    memcpy(&value, bytes, width_of(type));
    return value;
}

static bool is_less(uint64_t left, uint64_t right, enum fi_datatype type)
{
    return type == FI_INT32   ? (int32_t)left < (int32_t)right
           : type == FI_INT64 ? (int64_t)left < (int64_t)right
                              : left < right;
}

static uint64_t combine(enum fi_op op, enum fi_datatype type, uint64_t word, uint64_t operand)
{
    switch (op) {
    case FI_MIN:
        return is_less(operand, word, type) ? operand : word;
    case FI_MAX:
        return is_less(word, operand, type) ? operand : word;
    case FI_LOR:
        return word || operand;
    case FI_LAND:
        return word && operand;
    case FI_LXOR:
        return !word != !operand;
    default: /* FI_PROD */
        return width_of(type) == 4 ? (uint32_t)(word * operand) : word * operand;
    }
}

/* xfer's operation for each of libfabric's, or 0 if it has none. An atomic read is an OR with 0. */
static const xfer_op counterparts[FI_CSWAP + 1] = {
    [FI_SUM] = XFER_SUM,           [FI_BOR] = XFER_OR,         [FI_BAND] = XFER_AND,
    [FI_BXOR] = XFER_XOR,          [FI_ATOMIC_READ] = XFER_OR, [FI_ATOMIC_WRITE] = XFER_SWAP,
    [FI_CSWAP] = XFER_COMPARE_SWAP};

/* Open MPI calls every integer unsigned. That changes a minimum or a maximum only if the top bits differ. */
static bool needs_unknown_sign(const struct operation *operation)
{
    return operation->endpoint->serves_open_mpi &&
           (operation->atomic.op == FI_MIN || operation->atomic.op == FI_MAX) &&
           (operation->atomic.type == FI_UINT32 || operation->atomic.type == FI_UINT64) &&
           (operation->atomic.operand ^ operation->atomic.expected) >>
               (8 * width_of(operation->atomic.type) - 1);
}

static void attempt_ended(void *context, const xfer_result *result);

static int attempt(struct operation *operation)
{
    xfer_options options = {.size = sizeof options, .on_end = attempt_ended, .context = operation};
    xfer_op op = counterparts[operation->atomic.op];
    uint64_t operand = operation->atomic.operand, expected = operation->atomic.expected;
    if (!op)
        operand = needs_unknown_sign(operation)
                      ? expected
                      : combine(operation->atomic.op, operation->atomic.type, expected, operand);
    return xfer_atomic(operation->atomic.memory, operation->atomic.address,
                       width_of(operation->atomic.type) == 4 ? XFER_UINT32 : XFER_UINT64,
                       op ? op : XFER_COMPARE_SWAP, operand, expected, &options, &operation->request);
}

static void attempt_ended(void *context, const xfer_result *result)
{
    struct operation *operation = context;
    operation_resume(operation);
    int status = result->status;
    bool repeats =
        !status && !counterparts[operation->atomic.op] && result->previous != operation->atomic.expected;
    if (repeats) {
        operation->atomic.expected = result->previous;
        status = operation->cancelled ? -ECANCELED : attempt(operation);
        progress_note_frame(operation->endpoint->agent, NULL);
    }
    if (status)
        operation_fail(operation, status);
    else if (!repeats && needs_unknown_sign(operation))
        operation_fail_because(
            operation, -EOPNOTSUPP,
            "this MPI_MIN or MPI_MAX depends on whether its integers are signed, which Open "
            "MPI does not tell libfabric: run with --mca osc_rdma_acc_use_amo 0");
    else if (!repeats && operation->atomic.result)
        memcpy(operation->atomic.result, &result->previous, width_of(operation->atomic.type));
    if (status || !repeats)
        operation_end(operation, operation->activity);
}

static int start(struct endpoint *endpoint, const struct atomic_call *call, uint64_t flags)
{
    bool fetches = call->form != ATOMIC_PLAIN;
    struct route *route;
    if (gpu_holds(endpoint, call->operand) || gpu_holds(endpoint, call->expected) ||
        gpu_holds(endpoint, call->result))
        return report_cause(-FI_EOPNOTSUPP, "post an atomic",
                            "its operands and its result must be in host memory");
    int status = route_find(endpoint, call->peer, &route);
    if (status || (status = route_find_memory(route)))
        return status;
    struct operation *operation =
        operation_create(endpoint, fetches ? READING : WRITING, FI_ATOMIC | (fetches ? FI_READ : FI_WRITE),
                         flags, call->context);
    if (!operation)
        return -FI_ENOMEM;
    operation->atomic.memory = route->memory;
    operation->atomic.address = call->address;
    operation->atomic.operand = call->op == FI_ATOMIC_READ ? 0 : load(call->operand, call->type);
    operation->atomic.expected = call->form == ATOMIC_COMPARING ? load(call->expected, call->type) : 0;
    operation->atomic.result = call->result;
    operation->atomic.type = call->type;
    operation->atomic.op = call->op;
    status = attempt(operation);
    if (status)
        return operation_reject(operation, status);
    progress_after_post(endpoint, route, 0, 0);
    return 0;
}

ssize_t atomic_post(struct fid_ep *fid, const struct atomic_call *call, uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (flags & (UNSUPPORTED_FLAGS | FI_REMOTE_CQ_DATA | FI_TAGGED))
        return -FI_EBADFLAGS;
    if (!atomic_width(call->form, call->type, call->op))
        return -FI_EOPNOTSUPP;
    if (call->count != 1)
        return -FI_EMSGSIZE;
    guard_enter(&endpoint->domain->guard);
    int status = start(endpoint, call, flags);
    guard_leave(&endpoint->domain->guard);
    return status;
}
