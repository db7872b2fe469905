/* fi_getinfo: what the provider offers. It looks at no device, because that would make xfer call libfabric,
 * which would call this again. */
#include "gpu.h"
#include "job.h"

#define TRANSMIT_CAPS (MESSAGE_CAPS | MEMORY_CAPS | FI_SEND | FI_READ | FI_WRITE | FI_HMEM)
#define RECEIVE_CAPS                                                                                         \
    (MESSAGE_CAPS | MEMORY_CAPS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV |            \
     FI_MULTI_RECV | FI_HMEM)
#define DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define ALL_CAPS (TRANSMIT_CAPS | RECEIVE_CAPS | DOMAIN_CAPS)
#define MESSAGE_DIRECTIONS (FI_SEND | FI_RECV)
#define MEMORY_DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

#define MR_MODE (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define MR_BASIC 1 /* the old name of that mode, which libfabric 2 deprecates */
#define CQ_DATA_SIZE 4
/* xfer's limit on pending sends to one peer. Other operations have no limit. */
#define QUEUE_SIZE 65536
/* A private flag of libfabric's, which its utility providers (such as RxM) set to look for a core
 * provider. */
#define CORE_PROVIDERS_ONLY ((uint64_t)1 << 59)

static bool is_other_name(const char *name)
{
    return name && strcmp(name, PROVIDER_NAME) != 0;
}

static bool is_our_name(const char *name)
{
    return name && strcasecmp(name, PROVIDER_NAME) == 0;
}

static bool names_us(const struct fi_info *hints)
{
    return hints && ((hints->fabric_attr && (is_our_name(hints->fabric_attr->prov_name) ||
                                             is_our_name(hints->fabric_attr->name))) ||
                     (hints->domain_attr && is_our_name(hints->domain_attr->name)));
}

static bool fits_address(const void *address, size_t length)
{
    return !address || length == XFER_ADDRESS_SIZE;
}

static bool fits_transmit(const struct fi_tx_attr *wanted)
{
    return !wanted || (!(wanted->caps & ~ALL_CAPS) && !(wanted->msg_order & ~FI_ORDER_SAS) &&
                       !wanted->comp_order && wanted->inject_size <= INJECT_MAX &&
                       wanted->size <= QUEUE_SIZE && wanted->iov_limit <= 1 && wanted->rma_iov_limit <= 1);
}

static bool fits_receive(const struct fi_rx_attr *wanted)
{
    return !wanted || (!(wanted->caps & ~ALL_CAPS) && !(wanted->msg_order & ~FI_ORDER_SAS) &&
                       !wanted->comp_order && wanted->size <= QUEUE_SIZE && wanted->iov_limit <= 1);
}

static bool fits_endpoint(const struct fi_ep_attr *wanted)
{
    return !wanted ||
           ((wanted->type == FI_EP_UNSPEC || wanted->type == FI_EP_RDM) &&
            (!wanted->protocol || wanted->protocol == PROTOCOL_OF_OPEN_MPI) && !wanted->max_order_raw_size &&
            !wanted->max_order_war_size && !wanted->max_order_waw_size && wanted->tx_ctx_cnt <= 1 &&
            wanted->rx_ctx_cnt <= 1 && !wanted->auth_key_size);
}

static bool fits_domain(const struct fi_domain_attr *wanted)
{
    return !wanted || (!is_other_name(wanted->name) && !(wanted->caps & ~DOMAIN_CAPS) &&
                       wanted->cq_data_size <= CQ_DATA_SIZE && wanted->max_ep_tx_ctx <= 1 &&
                       wanted->max_ep_rx_ctx <= 1 && wanted->mr_iov_limit <= 1 && !wanted->auth_key_size);
}

static bool fits(const struct fi_info *hints)
{
    return !(hints->caps & ~ALL_CAPS) && hints->addr_format == FI_FORMAT_UNSPEC &&
           fits_address(hints->src_addr, hints->src_addrlen) &&
           fits_address(hints->dest_addr, hints->dest_addrlen) && fits_transmit(hints->tx_attr) &&
           fits_receive(hints->rx_attr) && fits_endpoint(hints->ep_attr) && fits_domain(hints->domain_attr) &&
           !(hints->fabric_attr && is_other_name(hints->fabric_attr->name));
}

/* Returns 0 if the hints cannot be met. */
static uint64_t choose_caps(const struct fi_info *hints)
{
    const struct fi_domain_attr *domain = hints->domain_attr;
    bool obeys_mr_mode = !domain || domain->mr_mode == MR_BASIC || !(MR_MODE & ~domain->mr_mode);
    uint64_t caps = hints->caps | (hints->tx_attr ? hints->tx_attr->caps & FI_HMEM : 0) |
                    (hints->rx_attr ? hints->rx_attr->caps & FI_HMEM : 0);
    /* An inject is copied by the CPU. */
    if (caps & FI_HMEM && hints->tx_attr && hints->tx_attr->inject_size)
        return 0;
    if (!(caps & (MESSAGE_CAPS | MEMORY_CAPS)))
        caps |= MESSAGE_CAPS | (obeys_mr_mode ? MEMORY_CAPS : 0);
    if (caps & MEMORY_CAPS && !obeys_mr_mode)
        return 0;
    if (caps & MESSAGE_CAPS && !(caps & MESSAGE_DIRECTIONS))
        caps |= MESSAGE_DIRECTIONS;
    if (caps & MEMORY_CAPS && !(caps & MEMORY_DIRECTIONS))
        caps |= MEMORY_DIRECTIONS;
    return caps | DOMAIN_CAPS | (caps & FI_MSG ? FI_MULTI_RECV : 0);
}

static void describe(struct fi_info *info, uint64_t caps)
{
    info->caps = caps;
    /* inject_size is 0 because an inject has no completion, so its caller may stop making progress before the
     * data has left. MPI then waits for each send's completion instead, and sends that are posted together
     * can share a packet. */
    *info->tx_attr = (struct fi_tx_attr){.caps = caps & TRANSMIT_CAPS,
                                         .msg_order = FI_ORDER_SAS,
                                         .inject_size = 0,
                                         .size = QUEUE_SIZE,
                                         .iov_limit = 1,
                                         .rma_iov_limit = 1};
    *info->rx_attr = (struct fi_rx_attr){
        .caps = caps & RECEIVE_CAPS, .msg_order = FI_ORDER_SAS, .size = QUEUE_SIZE, .iov_limit = 1};
    *info->ep_attr = (struct fi_ep_attr){.type = FI_EP_RDM,
                                         .max_msg_size = INT64_MAX,
                                         .mem_tag_format = 0xaaaaaaaaaaaaaaaa, /* 64 fields of one bit */
                                         .tx_ctx_cnt = 1,
                                         .rx_ctx_cnt = 1};
    *info->domain_attr = (struct fi_domain_attr){.name = strdup(PROVIDER_NAME),
                                                 .threading = FI_THREAD_SAFE,
                                                 .control_progress = FI_PROGRESS_AUTO,
                                                 .data_progress = FI_PROGRESS_MANUAL,
                                                 .resource_mgmt = FI_RM_ENABLED,
                                                 .av_type = FI_AV_UNSPEC,
                                                 .mr_mode = caps & MEMORY_CAPS ? MR_MODE : 0,
                                                 .mr_key_size = sizeof(uint64_t),
                                                 .cq_data_size = CQ_DATA_SIZE,
                                                 .cq_cnt = INT32_MAX,
                                                 .ep_cnt = AGENTS_MAX,
                                                 .tx_ctx_cnt = 1,
                                                 .rx_ctx_cnt = 1,
                                                 .max_ep_tx_ctx = 1,
                                                 .max_ep_rx_ctx = 1,
                                                 .cntr_cnt = INT32_MAX,
                                                 .mr_iov_limit = 1,
                                                 .caps = DOMAIN_CAPS,
                                                 .mr_cnt = INT32_MAX};
    info->fabric_attr->name = strdup(PROVIDER_NAME);
}

static void adopt_domain_hints(struct fi_info *info, const struct fi_domain_attr *wanted)
{
    struct fi_domain_attr *domain = info->domain_attr;
    domain->threading = wanted->threading ? wanted->threading : domain->threading;
    domain->control_progress = wanted->control_progress ? wanted->control_progress : domain->control_progress;
    domain->data_progress = wanted->data_progress ? wanted->data_progress : domain->data_progress;
    domain->av_type = wanted->av_type;
    if (wanted->mr_mode == MR_BASIC)
        domain->mr_mode = MR_BASIC;
    /* That tells us which buffers are the host's. But MPICH would register each message's, and close none. */
    if (info->caps & FI_HMEM && (mpi_is_open_mpi() || !mpi_is_loaded()))
        domain->mr_mode |= wanted->mr_mode & FI_MR_HMEM;
    /* For its windows, Open MPI 5 passes the domain of its messages as a hint, so both share connections. */
    if (wanted->domain && domain_can_share(wanted->domain, info)) {
        domain->domain = wanted->domain;
        info->fabric_attr->fabric = &((struct domain *)wanted->domain)->fabric->fid;
    }
}

static void adopt_hints(struct fi_info *info, const struct fi_info *hints)
{
    if (hints->tx_attr) {
        info->tx_attr->op_flags = hints->tx_attr->op_flags;
        info->tx_attr->inject_size = hints->tx_attr->inject_size;
    }
    if (hints->rx_attr)
        info->rx_attr->op_flags = hints->rx_attr->op_flags;
    if (hints->domain_attr)
        adopt_domain_hints(info, hints->domain_attr);
}

/* Takes the node and the service if there are any, and otherwise a copy of `hinted`. */
static int set_address(void **address, size_t *length, const char *node, const char *service, uint64_t flags,
                       const void *hinted)
{
    if (!(*address = malloc(XFER_ADDRESS_SIZE)))
        return -FI_ENOMEM;
    *length = XFER_ADDRESS_SIZE;
    if (node || service)
        return name_resolve(node, service, flags, *address);
    if (hinted)
        memcpy(*address, hinted, XFER_ADDRESS_SIZE);
    else
        name_nowhere(*address);
    return 0;
}

static int set_addresses(struct fi_info *info, const char *node, const char *service, uint64_t flags,
                         const struct fi_info *hints)
{
    bool of_source = flags & FI_SOURCE;
    const void *destination = hints ? hints->dest_addr : NULL;
    int status = set_address(&info->src_addr, &info->src_addrlen, of_source ? node : NULL,
                             of_source ? service : NULL, flags, hints ? hints->src_addr : NULL);
    if (of_source)
        node = service = NULL;
    if (status || !(node || service || destination))
        return status;
    return set_address(&info->dest_addr, &info->dest_addrlen, node, service, flags, destination);
}

/* An MPI takes whichever provider suits it best, so it sees this one only if the job has asked. Other
 * programs see it after the usual ones, unless they give an address, which is then meant for another
 * provider. */
static bool may_offer_unasked(const char *node, const char *service, const struct fi_info *hints)
{
    return !node && !service && !(hints && (hints->src_addr || hints->dest_addr)) && !mpi_is_loaded();
}

static int make_offer(uint64_t caps, const char *node, const char *service, uint64_t flags,
                      const struct fi_info *hints, struct fi_info **offered)
{
    struct fi_info *info = fi_allocinfo();
    if (!info)
        return -FI_ENOMEM;
    describe(info, caps);
    int status = info->domain_attr->name && info->fabric_attr->name
                     ? set_addresses(info, node, service, flags, hints)
                     : -FI_ENOMEM;
    if (status) {
        fi_freeinfo(info);
        return status;
    }
    if (hints)
        adopt_hints(info, hints);
    if (!names_us(hints) && mpi_is_open_mpi())
        info->ep_attr->protocol = PROTOCOL_OF_OPEN_MPI;
    *offered = info;
    return 0;
}

int info_get(uint32_t version, const char *node, const char *service, uint64_t flags,
             const struct fi_info *hints, struct fi_info **offered)
{
    uint64_t caps = !hints ? ALL_CAPS & ~FI_HMEM : fits(hints) ? choose_caps(hints) : 0;
    if (!caps || version < FI_VERSION(1, 5) || flags & CORE_PROVIDERS_ONLY)
        return -FI_ENODATA;
    bool is_asked_for = names_us(hints) || job_asks_for_provider();
    if (!is_asked_for && (caps & FI_HMEM || !may_offer_unasked(node, service, hints))) {
        FI_INFO(&provider, FI_LOG_FABRIC, "not offered, since nothing asks for it by name\n");
        return -FI_ENODATA;
    }
    if (caps & FI_HMEM && !gpu_memory_works())
        return -FI_ENODATA;
    int status = make_offer(caps, node, service, flags, hints, offered);
    /* MPICH gives no hints, and then asks for all that the best entry has. So GPU memory gets an entry of its
     * own, with no atomics, since MPICH would pass them operands on the GPU. */
    if (!status && !hints && is_asked_for && gpu_memory_works())
        make_offer(ALL_CAPS & ~FI_ATOMIC, node, service, flags, NULL, &(*offered)->next);
    return status;
}
