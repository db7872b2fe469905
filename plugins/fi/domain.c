/* Domains. Each owns one xfer agent, and makes progress on it. */
#include "operation.h"
#include <time.h>

#define WAIT_PAUSE_NS 50000

static int close_domain(struct fid *fid)
{
    struct domain *domain = (struct domain *)fid;
    if (domain->users)
        return -FI_EBUSY;
    guard_enter_control(&domain->guard);
    peers_report(domain);
    guard_leave_control(&domain->guard);
    int status = xfer_agent_close(domain->agent, XFER_FORCE, CLOSE_TIMEOUT_MS);
    if (status)
        warn_of(status, "close gracefully");
    if (status && status != -ETIMEDOUT)
        return status;
    peers_free(domain);
    operations_free(domain);
    guard_destroy(&domain->guard);
    domain->fabric->domains--;
    free(domain);
    return 0;
}

static struct fi_ops fid_ops = FID_OPS(close_domain, UNSUPPORTED, UNSUPPORTED);

static int open_agent(struct domain *domain)
{
    /* The guard admits one caller at a time. */
    xfer_config config = {.size = sizeof config,
                          .flags = domain->has_thread ? 0 : XFER_SINGLE_THREAD,
                          .on_event = peers_on_event,
                          .context = domain};
    int status = xfer_agent_open(&config, &domain->agent);
    if (status)
        return warn_of(status, "open an agent");
    status = xfer_agent_address(domain->agent, domain->address);
    if (status) {
        warn_of(status, "listen for peers");
        xfer_agent_close(domain->agent, XFER_FORCE | XFER_ABORT, 0);
    }
    return status;
}

int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened, void *context)
{
    static struct fi_ops_domain ops = {.size = sizeof ops,
                                       .av_open = addresses_open,
                                       .cq_open = queue_open,
                                       .endpoint = endpoint_open,
                                       .scalable_ep = UNSUPPORTED,
                                       .cntr_open = counter_open,
                                       .poll_open = UNSUPPORTED,
                                       .stx_ctx = UNSUPPORTED,
                                       .srx_ctx = UNSUPPORTED,
                                       .query_atomic = atomic_query,
                                       .query_collective = UNSUPPORTED};
    struct domain *domain = calloc(1, sizeof *domain);
    if (!domain)
        return -FI_ENOMEM;
    domain->fid = (struct fid_domain){{FI_CLASS_DOMAIN, context, &fid_ops}, &ops, &registration_ops};
    domain->options.size = sizeof domain->options;
    domain->fabric = (struct fabric *)fabric;
    domain->has_thread = info->domain_attr->data_progress == FI_PROGRESS_AUTO;
    guard_init(&domain->guard, info->domain_attr->threading == FI_THREAD_DOMAIN && !domain->has_thread);
    int status = open_agent(domain);
    if (status) {
        guard_destroy(&domain->guard);
        free(domain);
        return status;
    }
    domain->fabric->domains++;
    *opened = &domain->fid;
    return 0;
}

bool domain_can_share(struct fid_domain *fid, const struct fi_info *info)
{
    if (fid->fid.ops != &fid_ops)
        return false;
    struct domain *domain = (struct domain *)fid;
    guard_enter_control(&domain->guard);
    bool has_room = !(info->caps & MESSAGE_CAPS && domain->receiver);
    guard_leave_control(&domain->guard);
    return has_room && (domain->guard.always_locks || info->domain_attr->threading == FI_THREAD_DOMAIN) &&
           (domain->has_thread || info->domain_attr->data_progress != FI_PROGRESS_AUTO);
}

static int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* A sleep inside xfer would hold the guard and block other threads, so this polls and sleeps outside it. */
bool domain_wait(struct domain *domain, bool (*holds)(void *), void *argument, int timeout_ms,
                 bool is_control_call)
{
    int64_t deadline = timeout_ms < 0 ? INT64_MAX : now_ms() + timeout_ms;
    for (unsigned idle = 0;;) {
        (is_control_call ? guard_enter_control : guard_enter)(&domain->guard);
        idle = xfer_progress(domain->agent, 0) > 0 ? 0 : idle + 1;
        bool held = holds(argument);
        (is_control_call ? guard_leave_control : guard_leave)(&domain->guard);
        if (held || !timeout_ms || now_ms() > deadline)
            return held;
        if (idle >= IDLE_POLLS_PER_YIELD)
            nanosleep(&(struct timespec){.tv_nsec = WAIT_PAUSE_NS}, NULL);
    }
}
