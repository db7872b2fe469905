#include "operation.h"
#include "message.h"

bool operations_grow(struct domain *domain)
{
    struct operation *operation = calloc(1, sizeof *operation);
    if (!operation)
        return false;
    operation->domain = domain;
    operation->next_of_all = domain->all_operations;
    domain->all_operations = operation;
    operation_recycle(domain, operation);
    return true;
}

void operations_free(struct domain *domain)
{
    for (struct operation *operation = domain->all_operations, *next; operation; operation = next) {
        next = operation->next_of_all;
        free(operation->cause);
        free(operation);
    }
}

static int error_of(const struct operation *operation, int status)
{
    switch (status) {
    case -EMSGSIZE:
        return FI_ETRUNC;
    case -ERANGE:
    case -ESTALE:
        return FI_EACCES;
    case -ECANCELED: /* MPI would take a peer's cancel for its own, and report no error */
        return operation->cancelled ? FI_ECANCELED : FI_ECONNABORTED;
    default:
        return -status;
    }
}

void operation_fail_because(struct operation *operation, int status, const char *cause)
{
    operation->error = error_of(operation, status);
    operation->overflow = 0;
    free(operation->cause);
    operation->cause = NULL;
    if (!error_has_cause(operation->error))
        return;
    operation->cause = strdup(cause);
    report_cause(status, "finish an operation", cause);
}

void operation_fail(struct operation *operation, int status)
{
    operation_fail_because(operation, status, xfer_error());
}

int operation_reject(struct operation *operation, int status)
{
    struct domain *domain = operation->domain;
    free(operation->copy);
    operation_recycle(domain, operation);
    /* Warn of a full queue only once: MPI retries in a tight loop for as long as the peer receives
     * nothing. */
    if (status == -EAGAIN && domain->warned_of_backlog)
        return status;
    domain->warned_of_backlog |= status == -EAGAIN;
    return report(status, "post an operation");
}

void operation_cancel(struct operation *operation)
{
    operation->cancelled = true;
    if (operation->request)
        xfer_cancel(operation->request);
    else
        multi_receive_cancel_waiting(operation);
}

int operation_copy(struct operation *operation, const void *data, size_t length)
{
    if (!length)
        return 0;
    operation->copy = length <= INJECT_MAX ? malloc(length) : NULL;
    if (!operation->copy) {
        operation_recycle(operation->domain, operation);
        return length <= INJECT_MAX ? -FI_ENOMEM : -FI_EMSGSIZE;
    }
    memcpy(operation->copy, data, length);
    return 0;
}
