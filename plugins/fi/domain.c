/* Domains, and the xfer agents that they own. */
#include "operation.h"
#include "progress.h"
#include <sys/param.h>
#include <sys/resource.h>

/* Enough for 64,000 peers. Not the hard limit itself, since some programs close every possible fd. */
#define OPEN_FILES_WANTED (1 << 18)

/* A peer takes about three fds, and the usual soft limit is 1,024. */
static void raise_file_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur >= MIN(limit.rlim_max, OPEN_FILES_WANTED))
        return;
    limit.rlim_cur = MIN(limit.rlim_max, OPEN_FILES_WANTED);
    setrlimit(RLIMIT_NOFILE, &limit);
}

int domain_add_agent(struct domain *domain)
{
    struct agent *agent = calloc(1, sizeof *agent);
    if (!agent)
        return -FI_ENOMEM;
    /* The guard admits one caller at a time. */
    xfer_config config = {.size = sizeof config,
                          .flags = XFER_SINGLE_THREAD | (domain->takes_gpu_memory ? 0 : XFER_HOST_MEMORY),
                          .on_event = peers_on_event,
                          .context = agent};
    int status = xfer_agent_open(&config, &agent->handle);
    if (status) {
        free(agent);
        return report(status, "open an agent");
    }
    if ((status = xfer_agent_address(agent->handle, agent->address)) ||
        (status = xfer_set_handler(agent->handle, CHANNEL_WRITE_DATA, rma_on_write_data, agent))) {
        report(status, "listen for peers");
        xfer_agent_close(agent->handle, XFER_FORCE | XFER_ABORT, 0);
        free(agent);
        return status;
    }
    domain->agents[domain->agent_count++] = agent;
    progress_wake_thread(domain);
    return 0;
}

/* The thread serves the other agents meanwhile, since a peer that is closing too may be waiting for those. */
static int close_last_agent(struct domain *domain)
{
    if (domain->agent_count == 1)
        progress_stop_thread(domain);
    guard_enter_control(&domain->guard);
    struct agent *agent = domain->agents[--domain->agent_count];
    guard_leave_control(&domain->guard);
    peers_report(agent);
    int status = xfer_agent_close(agent->handle, XFER_FORCE, CLOSE_TIMEOUT_MS);
    if (status)
        FI_WARN(&provider, FI_LOG_DOMAIN, "cannot close gracefully: %s\n", xfer_error());
    if (status && status != -ETIMEDOUT) {
        guard_enter_control(&domain->guard);
        domain->agent_count++;
        guard_leave_control(&domain->guard);
        return status;
    }
    peers_free(agent);
    free(agent);
    return 0;
}

static int close_domain(struct fid *fid)
{
    struct domain *domain = (struct domain *)fid;
    int status = domain->users ? -FI_EBUSY : 0;
    while (!status && domain->agent_count)
        status = close_last_agent(domain);
    if (status)
        return status;
    events_unbind(domain->events);
    operations_free(domain);
    guard_destroy(&domain->guard);
    domain->fabric->users--;
    free(domain);
    return 0;
}

static int bind_object(struct fid *fid, struct fid *object, uint64_t flags)
{
    return flags ? -FI_ENOSYS : events_bind(&((struct domain *)fid)->events, object);
}

static struct fi_ops fid_ops = FID_OPS(close_domain, bind_object, UNSUPPORTED);

static bool wants_thread(const struct fi_info *info)
{
    int wanted = true;
    fi_param_get_bool(&provider, "progress_thread", &wanted);
    return wanted || info->domain_attr->data_progress == FI_PROGRESS_AUTO;
}

int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened, void *context)
{
    static struct fi_ops_domain ops = {.size = sizeof ops,
                                       .av_open = addresses_open,
                                       .cq_open = queue_open,
                                       .endpoint = endpoint_open,
                                       .scalable_ep = UNSUPPORTED,
                                       .cntr_open = counter_open,
                                       .poll_open = poll_set_open,
                                       .stx_ctx = UNSUPPORTED,
                                       .srx_ctx = UNSUPPORTED,
                                       .query_atomic = atomic_query,
                                       .query_collective = UNSUPPORTED};
    struct domain *domain = calloc(1, sizeof *domain);
    if (!domain)
        return -FI_ENOMEM;
    domain->fid = (struct fid_domain){{FI_CLASS_DOMAIN, context, &fid_ops}, &ops, &registration_ops};
    domain->options.size = sizeof domain->options;
    domain->takes_gpu_memory = info->caps & FI_HMEM;
    domain->fabric = (struct fabric *)fabric;
    domain->fabric->users++;
    guard_init(&domain->guard, info->domain_attr->threading == FI_THREAD_DOMAIN);
    raise_file_limit();
    int status = domain_add_agent(domain);
    if (!status && wants_thread(info))
        status = progress_start_thread(domain);
    if (status)
        close_domain(&domain->fid.fid);
    else
        *opened = &domain->fid;
    return status;
}

bool domain_can_share(struct fid_domain *fid, const struct fi_info *info)
{
    if (fid->fid.ops != &fid_ops)
        return false;
    struct domain *domain = (struct domain *)fid;
    guard_enter_control(&domain->guard);
    bool has_room = !(info->caps & MESSAGE_CAPS && domain->agents[0]->receiver);
    guard_leave_control(&domain->guard);
    return has_room && (domain->takes_gpu_memory || !(info->caps & FI_HMEM)) &&
           (domain->guard.always_locks || info->domain_attr->threading == FI_THREAD_DOMAIN) &&
           (domain->progress.has_thread || info->domain_attr->data_progress != FI_PROGRESS_AUTO);
}
