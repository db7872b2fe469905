/* The life of an operation, from its post to its completion queue. These are called inside the guard. */
#pragma once
#include "progress.h"

/* A flag of ours, for the inject calls: no completion, however the queue is bound. */
#define UNREPORTED ((uint64_t)1 << 63)
#define UNSUPPORTED_FLAGS (FI_FENCE | FI_TRIGGER | FI_COMMIT_COMPLETE)
#define INJECT_FLAGS (FI_INJECT | UNREPORTED)

RARE bool operations_grow(struct domain *domain);
void operations_free(struct domain *domain);
/* Records the operation's error, with xfer_error() as the cause. */
RARE void operation_fail(struct operation *operation, int status);
RARE void operation_fail_because(struct operation *operation, int status, const char *cause);
/* Asks for a cancel. The operation may still succeed. */
void operation_cancel(struct operation *operation);
/* Copies an inject's bytes to operation->copy. On failure it recycles the operation. */
RARE int operation_copy(struct operation *operation, const void *data, size_t length);

static inline bool error_has_cause(int error)
{
    return error != FI_ENOMSG && error != FI_ECANCELED;
}

static inline void list_append(struct operation_list *list, struct operation *operation)
{
    operation->next = NULL;
    *(list->first ? &list->last->next : &list->first) = operation;
    list->last = operation;
}

static inline struct operation *list_pop(struct operation_list *list)
{
    struct operation *first = list->first;
    list->first = first->next;
    return first;
}

static inline struct direction *direction_of(struct endpoint *endpoint, enum activity activity)
{
    return activity == RECEIVING ? &endpoint->receive : &endpoint->transmit;
}

static inline bool is_reported(const struct direction *direction, uint64_t flags)
{
    return (flags | direction->forced_flags) & FI_COMPLETION && !(flags & UNREPORTED);
}

/* `kind` is the flags of its completion. Returns NULL if memory has run out. */
static inline struct operation *operation_create(struct endpoint *endpoint, enum activity activity,
                                                 uint64_t kind, uint64_t flags, void *context)
{
    struct domain *domain = endpoint->domain;
    if (!domain->spare_operations && !operations_grow(domain))
        return NULL;
    struct operation *operation = domain->spare_operations;
    domain->spare_operations = operation->next;
    operation->entry = (struct fi_cq_tagged_entry){.op_context = context, .flags = kind};
    operation->endpoint = endpoint;
    operation->activity = activity;
    operation->reported = is_reported(direction_of(endpoint, activity), flags);
    operation->cancelled = operation->discards = false;
    operation->error = 0;
    operation->copy = NULL;
    return operation;
}

static inline void operation_recycle(struct domain *domain, struct operation *operation)
{
    operation->endpoint = NULL;
    operation->next = domain->spare_operations;
    domain->spare_operations = operation;
}

/* Recycles an operation that xfer has refused to post. Returns the status. */
RARE int operation_reject(struct operation *operation, int status);

static inline void operation_end(struct operation *operation, enum activity activity)
{
    struct endpoint *endpoint = operation->endpoint;
    struct counter *counter = endpoint->counters[activity];
    if (counter)
        ++*(operation->error ? &counter->errors : &counter->successes);
    struct queue *queue = direction_of(endpoint, activity)->queue;
    operation->endpoint = NULL;
    if (queue && (operation->reported || operation->error))
        list_append(&queue->ended, operation);
    else
        operation_recycle(endpoint->domain, operation);
}

/* The first thing that a request's callback does. */
static inline void operation_resume(struct operation *operation)
{
    xfer_release(operation->request);
    operation->request = NULL;
}
