/* Poll sets, which tell which of several queues and counters have news. */
#include "progress.h"

struct member {
    struct member *next;
    struct fid *object;
    uint64_t seen; /* of a counter: its successes and errors when it was last reported */
};

struct poll_set {
    struct fid_poll fid;
    struct domain *domain;
    struct member *members;
};

static bool has_news(struct member *member)
{
    if (member->object->fclass == FI_CLASS_CQ)
        return ((struct queue *)member->object)->ended.first;
    const struct counter *counter = (struct counter *)member->object;
    uint64_t before = member->seen;
    member->seen = counter->successes + counter->errors;
    return member->seen != before;
}

static int poll_members(struct fid_poll *fid, void **contexts, int most)
{
    struct poll_set *set = (struct poll_set *)fid;
    int count = 0;
    guard_enter(&set->domain->guard);
    bool found_work = progress_make(set->domain);
    for (struct member *member = set->members; member && count < most; member = member->next)
        if (has_news(member))
            contexts[count++] = member->object->context;
    progress_leave_poll(set->domain, found_work || count);
    return count;
}

/* NULL if the object cannot be a member. */
static atomic_uint *users_of(struct fid *object, const struct domain *domain)
{
    struct queue *queue = (struct queue *)object;
    struct counter *counter = (struct counter *)object;
    if (object->fclass == FI_CLASS_CQ && queue->domain == domain)
        return &queue->users;
    return object->fclass == FI_CLASS_CNTR && counter->domain == domain ? &counter->users : NULL;
}

/* The link that points to its member, or the last one. */
static struct member **find(struct poll_set *set, const struct fid *object)
{
    struct member **link = &set->members;
    while (*link && (*link)->object != object)
        link = &(*link)->next;
    return link;
}

static int add(struct fid_poll *fid, struct fid *object, uint64_t flags)
{
    struct poll_set *set = (struct poll_set *)fid;
    atomic_uint *users = users_of(object, set->domain);
    if (flags || !users)
        return -FI_EINVAL;
    guard_enter_control(&set->domain->guard);
    struct member **link = find(set, object);
    int status = *link ? -FI_EALREADY : (*link = calloc(1, sizeof **link)) ? 0 : -FI_ENOMEM;
    if (!status) {
        (*link)->object = object;
        ++*users;
    }
    guard_leave_control(&set->domain->guard);
    return status;
}

static int remove_member(struct fid_poll *fid, struct fid *object, uint64_t flags)
{
    struct poll_set *set = (struct poll_set *)fid;
    (void)flags;
    guard_enter_control(&set->domain->guard);
    struct member **link = find(set, object), *member = *link;
    if (member)
        *link = member->next;
    guard_leave_control(&set->domain->guard);
    if (!member)
        return -FI_EINVAL;
    --*users_of(object, set->domain);
    free(member);
    return 0;
}

static int close_set(struct fid *fid)
{
    struct poll_set *set = (struct poll_set *)fid;
    while (set->members)
        remove_member(&set->fid, set->members->object, 0);
    set->domain->users--;
    free(set);
    return 0;
}

int poll_set_open(struct fid_domain *domain, struct fi_poll_attr *attr, struct fid_poll **opened)
{
    static struct fi_ops fid_ops = FID_OPS(close_set, UNSUPPORTED, UNSUPPORTED);
    static struct fi_ops_poll ops = {sizeof ops, poll_members, add, remove_member};
    if (attr->flags)
        return -FI_EBADFLAGS;
    struct poll_set *set = malloc(sizeof *set);
    if (!set)
        return -FI_ENOMEM;
    *set = (struct poll_set){{{FI_CLASS_POLL, NULL, &fid_ops}, &ops}, (struct domain *)domain, NULL};
    set->domain->users++;
    *opened = &set->fid;
    return 0;
}
