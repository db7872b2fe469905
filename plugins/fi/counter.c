/* Counters of ended operations. */
#include "progress.h"

static uint64_t poll_value(struct counter *counter, const uint64_t *value)
{
    guard_enter(&counter->domain->guard);
    bool found_work = progress_make(counter->domain);
    uint64_t seen = *value;
    progress_leave_poll(counter->domain, found_work);
    return seen;
}

static uint64_t read_successes(struct fid_cntr *fid)
{
    struct counter *counter = (struct counter *)fid;
    return poll_value(counter, &counter->successes);
}

static uint64_t read_errors(struct fid_cntr *fid)
{
    struct counter *counter = (struct counter *)fid;
    return poll_value(counter, &counter->errors);
}

static int change(struct fid_cntr *fid, bool of_errors, bool adds, uint64_t value)
{
    struct counter *counter = (struct counter *)fid;
    uint64_t *changed = of_errors ? &counter->errors : &counter->successes;
    guard_enter(&counter->domain->guard);
    *changed = value + (adds ? *changed : 0);
    guard_leave(&counter->domain->guard);
    return 0;
}

static int add_successes(struct fid_cntr *fid, uint64_t value)
{
    return change(fid, false, true, value);
}

static int set_successes(struct fid_cntr *fid, uint64_t value)
{
    return change(fid, false, false, value);
}

static int add_errors(struct fid_cntr *fid, uint64_t value)
{
    return change(fid, true, true, value);
}

static int set_errors(struct fid_cntr *fid, uint64_t value)
{
    return change(fid, true, false, value);
}

struct goal {
    const struct counter *counter;
    uint64_t threshold, errors_before;
    int status;
};

static bool is_decided(void *argument)
{
    struct goal *goal = argument;
    if (goal->counter->successes >= goal->threshold)
        goal->status = 0;
    else if (goal->counter->errors != goal->errors_before)
        goal->status = -FI_EAVAIL;
    return goal->status != -FI_ETIMEDOUT;
}

static int await_threshold(struct fid_cntr *fid, uint64_t threshold, int timeout_ms)
{
    struct counter *counter = (struct counter *)fid;
    guard_enter(&counter->domain->guard);
    struct goal goal = {counter, threshold, counter->errors, -FI_ETIMEDOUT};
    guard_leave(&counter->domain->guard);
    progress_until(counter->domain, is_decided, &goal, timeout_ms, false);
    return goal.status;
}

static int close_counter(struct fid *fid)
{
    struct counter *counter = (struct counter *)fid;
    if (counter->users)
        return -FI_EBUSY;
    counter->domain->users--;
    free(counter);
    return 0;
}

int counter_open(struct fid_domain *domain, struct fi_cntr_attr *attr, struct fid_cntr **opened,
                 void *context)
{
    static struct fi_ops fid_ops = FID_OPS(close_counter, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_cntr ops = {sizeof ops,    read_successes,  read_errors, add_successes,
                                     set_successes, await_threshold, add_errors,  set_errors};
    if (attr->events != FI_CNTR_EVENTS_COMP || !can_wait_by(attr->wait_obj) || attr->flags)
        return -FI_ENOSYS;
    struct counter *counter = calloc(1, sizeof *counter);
    if (!counter)
        return -FI_ENOMEM;
    counter->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &fid_ops}, &ops};
    counter->domain = (struct domain *)domain;
    counter->domain->users++;
    *opened = &counter->fid;
    return 0;
}
