/* Opening, binding and closing endpoints. */
#include "operation.h"

#define DEFAULT_MIN_MULTI_RECEIVE 64

static int bind_queue(struct endpoint *endpoint, struct queue *queue, uint64_t flags)
{
    struct direction *directions[] = {flags & FI_TRANSMIT ? &endpoint->transmit : NULL,
                                      flags & FI_RECV ? &endpoint->receive : NULL};
    if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
        return -FI_EBADFLAGS;
    if (queue->domain != endpoint->domain || (directions[0] && directions[0]->queue) ||
        (directions[1] && directions[1]->queue))
        return -FI_EINVAL;
    for (size_t i = 0; i < 2; i++) {
        if (!directions[i])
            continue;
        directions[i]->queue = queue;
        directions[i]->forced_flags = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
        queue->users++;
    }
    return 0;
}

static int bind_counter(struct endpoint *endpoint, struct counter *counter, uint64_t flags)
{
    static const uint64_t flag_of[ACTIVITIES] = {
        [SENDING] = FI_SEND, [RECEIVING] = FI_RECV, [READING] = FI_READ, [WRITING] = FI_WRITE};
    if (flags & ~(FI_SEND | FI_RECV | FI_READ | FI_WRITE))
        return -FI_EBADFLAGS;
    for (size_t i = 0; i < ACTIVITIES; i++)
        if (counter->domain != endpoint->domain || (flags & flag_of[i] && endpoint->counters[i]))
            return -FI_EINVAL;
    for (size_t i = 0; i < ACTIVITIES; i++) {
        if (flags & flag_of[i]) {
            endpoint->counters[i] = counter;
            counter->users++;
        }
    }
    return 0;
}

static int bind_addresses(struct endpoint *endpoint, struct address_vector *addresses)
{
    if (addresses->domain != endpoint->domain || endpoint->addresses)
        return -FI_EINVAL;
    endpoint->addresses = addresses;
    addresses->users++;
    return 0;
}

static int bind_object(struct fid *fid, struct fid *object, uint64_t flags)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (endpoint->enabled)
        return -FI_EOPBADSTATE;
    switch (object->fclass) {
    case FI_CLASS_AV:
        return bind_addresses(endpoint, (struct address_vector *)object);
    case FI_CLASS_CQ:
        return bind_queue(endpoint, (struct queue *)object, flags);
    case FI_CLASS_CNTR:
        return bind_counter(endpoint, (struct counter *)object, flags);
    default:
        return events_bind(&endpoint->events, object);
    }
}

static int control(struct fid *fid, int command, void *argument)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    (void)argument;
    if (command != FI_ENABLE)
        return -FI_ENOSYS;
    if (!endpoint->addresses)
        return -FI_ENOAV;
    if ((endpoint->caps & (FI_SEND | FI_READ | FI_WRITE) && !endpoint->transmit.queue) ||
        (endpoint->caps & FI_RECV && !endpoint->receive.queue))
        return -FI_ENOCQ;
    guard_enter_control(&endpoint->domain->guard);
    endpoint->enabled = true;
    struct agent *agent = endpoint->agent;
    if (endpoint->receive.queue && (!agent->written || agent->receiver == endpoint))
        agent->written = endpoint;
    guard_leave_control(&endpoint->domain->guard);
    return 0;
}

static int get_name(fid_t fid, void *address, size_t *length)
{
    size_t room = *length;
    *length = XFER_ADDRESS_SIZE;
    if (room < XFER_ADDRESS_SIZE)
        return -FI_ETOOSMALL;
    memcpy(address, ((struct endpoint *)fid)->agent->address, XFER_ADDRESS_SIZE);
    return 0;
}

static int get_option(fid_t fid, int level, int name, void *value, size_t *length)
{
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    size_t room = *length;
    *length = sizeof(size_t);
    if (room < sizeof(size_t))
        return -FI_ETOOSMALL;
    *(size_t *)value = ((struct endpoint *)fid)->min_multi_receive;
    return 0;
}

static int set_option(fid_t fid, int level, int name, const void *value, size_t length)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
        return -FI_ENOPROTOOPT;
    if (length != sizeof(size_t))
        return -FI_EINVAL;
    guard_enter_control(&endpoint->domain->guard);
    endpoint->min_multi_receive = *(const size_t *)value;
    guard_leave_control(&endpoint->domain->guard);
    return 0;
}

/* Only receives can be cancelled. They are found by a search, so that posting one keeps no list. */
static ssize_t cancel(fid_t fid, void *context)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    guard_enter(&endpoint->domain->guard);
    struct operation *found = endpoint->domain->all_operations;
    while (found && !(found->endpoint == endpoint && found->activity == RECEIVING &&
                      found->entry.op_context == context && !found->cancelled))
        found = found->next_of_all;
    if (found)
        operation_cancel(found);
    guard_leave(&endpoint->domain->guard);
    return 0;
}

/* Cancels the endpoint's operations, and returns whether all have ended. One that reports no completion is
 * left to finish, since its caller already takes it as done. */
static bool has_drained(void *argument)
{
    struct endpoint *endpoint = argument;
    bool idle = true;
    for (struct operation *one = endpoint->domain->all_operations; one; one = one->next_of_all) {
        if (one->endpoint == endpoint && (one->reported || one->activity == RECEIVING || endpoint->aborts))
            operation_cancel(one);
        idle &= one->endpoint != endpoint;
    }
    return idle;
}

static int close_endpoint(struct fid *fid)
{
    struct endpoint *endpoint = (struct endpoint *)fid;
    struct domain *domain = endpoint->domain;
    endpoint->aborts = !progress_until(domain, has_drained, endpoint, CLOSE_TIMEOUT_MS, true);
    if (endpoint->aborts && !progress_until(domain, has_drained, endpoint, CLOSE_TIMEOUT_MS, true))
        return -FI_EBUSY;
    guard_enter_control(&domain->guard);
    if (endpoint->agent->receiver == endpoint)
        endpoint->agent->receiver = NULL;
    if (endpoint->agent->written == endpoint)
        endpoint->agent->written = NULL;
    if (endpoint->listener)
        xfer_listener_close(endpoint->listener);
    routes_free(endpoint);
    guard_leave_control(&domain->guard);
    events_unbind(endpoint->events);
    for (size_t i = 0; i < ACTIVITIES; i++)
        if (endpoint->counters[i])
            endpoint->counters[i]->users--;
    if (endpoint->transmit.queue)
        endpoint->transmit.queue->users--;
    if (endpoint->receive.queue)
        endpoint->receive.queue->users--;
    if (endpoint->addresses)
        endpoint->addresses->users--;
    domain->users--;
    free(endpoint);
    return 0;
}

/* An agent stays until the domain closes, and a later endpoint may take it again. */
static int choose_agent(struct endpoint *endpoint)
{
    struct domain *domain = endpoint->domain;
    size_t i = 0;
    while (endpoint->caps & MESSAGE_CAPS && i < domain->agent_count && domain->agents[i]->receiver)
        i++;
    if (i && endpoint->caps & MEMORY_CAPS)
        return report_cause(
            -FI_EBUSY, "open an endpoint",
            "only a domain's first endpoint for messages can do RMA too: open another domain");
    if (i == AGENTS_MAX)
        return report_cause(-FI_EBUSY, "open an endpoint", "the domain has all that it can: open another");
    int status = i < domain->agent_count ? 0 : domain_add_agent(domain);
    endpoint->agent = domain->agents[i];
    return status;
}

static int attach(struct endpoint *endpoint, const struct fi_info *info)
{
    guard_enter_control(&endpoint->domain->guard);
    int status = choose_agent(endpoint);
    if (!status && info->src_addr)
        status = name_listen(endpoint->agent, info->src_addr, &endpoint->listener);
    if (!status && endpoint->caps & MESSAGE_CAPS)
        endpoint->agent->receiver = endpoint;
    guard_leave_control(&endpoint->domain->guard);
    return status;
}

int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened, void *context)
{
    static struct fi_ops fid_ops = FID_OPS(close_endpoint, bind_object, control);
    static struct fi_ops_ep ops = {sizeof ops,  cancel,      get_option,  set_option,
                                   UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED};
    static struct fi_ops_cm cm_ops = {sizeof cm_ops, UNSUPPORTED, get_name,    UNSUPPORTED, UNSUPPORTED,
                                      UNSUPPORTED,   UNSUPPORTED, UNSUPPORTED, UNSUPPORTED, UNSUPPORTED};
    if (info->ep_attr->type != FI_EP_RDM || info->ep_attr->tx_ctx_cnt > 1 || info->ep_attr->rx_ctx_cnt > 1)
        return -FI_ENOSYS;
    if ((info->tx_attr->op_flags | info->rx_attr->op_flags) & UNSUPPORTED_FLAGS)
        return -FI_EBADFLAGS;
    if ((info->src_addr && info->src_addrlen != XFER_ADDRESS_SIZE) ||
        (info->caps & FI_HMEM && !((struct domain *)domain)->takes_gpu_memory))
        return -FI_EINVAL;
    struct endpoint *endpoint = malloc(sizeof *endpoint);
    if (!endpoint)
        return -FI_ENOMEM;
    *endpoint = (struct endpoint){
        .fid = {.fid = {FI_CLASS_EP, context, &fid_ops},
                .ops = &ops,
                .cm = &cm_ops,
                .msg = &untagged_ops,
                .rma = &rma_ops,
                .tagged = &tagged_ops,
                .atomic = &atomic_ops},
        .domain = (struct domain *)domain,
        .transmit.default_flags = info->tx_attr->op_flags,
        .receive.default_flags = info->rx_attr->op_flags,
        .caps = info->caps,
        .serves_open_mpi = info->ep_attr->protocol == PROTOCOL_OF_OPEN_MPI,
        .flags_without_descriptor =
            info->caps & FI_HMEM && !(info->domain_attr->mr_mode & FI_MR_HMEM) ? 0 : XFER_HOST_MEMORY,
        .min_multi_receive = DEFAULT_MIN_MULTI_RECEIVE};
    int status = attach(endpoint, info);
    if (status) {
        free(endpoint);
        return status;
    }
    endpoint->domain->users++;
    *opened = &endpoint->fid;
    return 0;
}
