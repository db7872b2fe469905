/* Completion queues. A queue is a list of ended operations, so it cannot overflow. */
#include "operation.h"

static inline ssize_t take(struct queue *queue, char *entries, size_t most)
{
    size_t count = 0;
    for (; count < most && queue->ended.first && !queue->ended.first->error; count++) {
        struct operation *operation = list_pop(&queue->ended);
        /* Each entry format is a prefix of the next larger one. */
        if (queue->entry_size == sizeof operation->entry)
            ((struct fi_cq_tagged_entry *)entries)[count] = operation->entry;
        else
            memcpy(entries + count * queue->entry_size, &operation->entry, queue->entry_size);
        operation_recycle(queue->domain, operation);
    }
    if (count || !queue->ended.first)
        return count ? (ssize_t)count : -FI_EAGAIN;
    return queue->ended.first->error ? -FI_EAVAIL : 0;
}

static ssize_t read_entries(struct fid_cq *fid, void *entries, size_t most)
{
    struct queue *queue = (struct queue *)fid;
    struct domain *domain = queue->domain;
    guard_enter(&domain->guard);
    /* MPI reads until the queue is empty, and only then returns to its caller. So the read that follows a
     * successful one makes no progress, which would only delay that return. */
    bool found_work = (most && (queue->ended.first || queue->had_entries)) || progress_make(domain);
    ssize_t count = take(queue, entries, most);
    queue->had_entries = count > 0;
    progress_leave_poll(domain, found_work);
    return count;
}

static ssize_t without_sources(ssize_t count, fi_addr_t *sources)
{
    for (ssize_t i = 0; i < count; i++)
        sources[i] = FI_ADDR_NOTAVAIL;
    return count;
}

static ssize_t read_from(struct fid_cq *fid, void *entries, size_t most, fi_addr_t *sources)
{
    return without_sources(read_entries(fid, entries, most), sources);
}

struct reading {
    struct queue *queue;
    void *entries;
    size_t most;
    ssize_t count;
};

static bool has_read(void *argument)
{
    struct reading *reading = argument;
    reading->count = take(reading->queue, reading->entries, reading->most);
    return reading->count != -FI_EAGAIN || atomic_exchange(&reading->queue->signalled, false);
}

static ssize_t await_entries(struct fid_cq *fid, void *entries, size_t most, const void *condition,
                             int timeout_ms)
{
    struct reading reading = {(struct queue *)fid, entries, most, 0};
    (void)condition;
    progress_until(reading.queue->domain, has_read, &reading, timeout_ms, false);
    return reading.count;
}

static ssize_t await_from(struct fid_cq *fid, void *entries, size_t most, fi_addr_t *sources,
                          const void *condition, int timeout_ms)
{
    return without_sources(await_entries(fid, entries, most, condition, timeout_ms), sources);
}

static int wake(struct fid_cq *fid)
{
    ((struct queue *)fid)->signalled = true;
    return 0;
}

/* Writes field by field, since the caller's struct may come from another libfabric release than our
 * header. */
static void describe_error(struct queue *queue, struct operation *operation, struct fi_cq_err_entry *entry)
{
    memcpy(entry, &operation->entry, sizeof operation->entry);
    entry->olen = operation->overflow;
    entry->err = entry->prov_errno = operation->error;
    if (!operation->cause) {
        entry->err_data_size = 0;
        return;
    }
    free(queue->last_cause);
    queue->last_cause = operation->cause;
    operation->cause = NULL;
    if (entry->err_data_size && entry->err_data)
        entry->err_data_size =
            strlen(give_text(queue->last_cause, entry->err_data, entry->err_data_size)) + 1;
    else
        entry->err_data = queue->last_cause;
}

static ssize_t read_error(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
    struct queue *queue = (struct queue *)fid;
    (void)flags;
    guard_enter(&queue->domain->guard);
    bool has_error = queue->ended.first && queue->ended.first->error;
    if (has_error) {
        struct operation *operation = list_pop(&queue->ended);
        describe_error(queue, operation, entry);
        operation_recycle(queue->domain, operation);
    }
    guard_leave(&queue->domain->guard);
    return has_error ? 1 : -FI_EAGAIN;
}

/* If the error has no cause, err_data is whatever the caller had there. */
static const char *explain(struct fid_cq *fid, int error, const void *cause, char *text, size_t length)
{
    (void)fid;
    return give_text(error_has_cause(error) && cause && *(const char *)cause ? cause : fi_strerror(error),
                     text, length);
}

static int close_queue(struct fid *fid)
{
    struct queue *queue = (struct queue *)fid;
    if (queue->users)
        return -FI_EBUSY;
    guard_enter_control(&queue->domain->guard);
    while (queue->ended.first)
        operation_recycle(queue->domain, list_pop(&queue->ended));
    guard_leave_control(&queue->domain->guard);
    queue->domain->users--;
    free(queue->last_cause);
    free(queue);
    return 0;
}

int queue_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened, void *context)
{
    static const size_t entry_sizes[] = {[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
                                         [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
                                         [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
                                         [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry)};
    static struct fi_ops fid_ops = FID_OPS(close_queue, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_cq ops = {sizeof ops,    read_entries, read_from, read_error,
                                   await_entries, await_from,   wake,      explain};
    if (attr->format > FI_CQ_FORMAT_TAGGED || !can_wait_by(attr->wait_obj) || attr->flags & ~FI_AFFINITY)
        return -FI_ENOSYS;
    struct queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return -FI_ENOMEM;
    if (attr->format == FI_CQ_FORMAT_UNSPEC)
        attr->format = FI_CQ_FORMAT_CONTEXT;
    queue->fid = (struct fid_cq){{FI_CLASS_CQ, context, &fid_ops}, &ops};
    queue->domain = (struct domain *)domain;
    queue->entry_size = entry_sizes[attr->format];
    queue->domain->users++;
    *opened = &queue->fid;
    return 0;
}
