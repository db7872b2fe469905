/* The baseline: a step is one tagged message of libfabric, over TCP on loopback. FI_PROVIDER picks which. */
#include "bench/nccl.h"
#include <err.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_tagged.h>
#include <stdlib.h>
#include <string.h>

static struct fid_ep *endpoint;
static struct fid_cq *completions;
static fi_addr_t other;
static struct step {
    struct fi_context2 context;
    long length;
} steps[STEPS];

static void must(long status)
{
    if (status < 0)
        errx(1, "libfabric: %s", fi_strerror((int)-status));
}

static void open_endpoint(const struct run *run)
{
    struct fi_info *hints = fi_allocinfo(), *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    char name[FI_NAME_MAX] = {0};
    if (!hints)
        errx(1, "out of memory");
    hints->caps = FI_TAGGED;
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->fabric_attr->prov_name = getenv("FI_PROVIDER") ? NULL : strdup("tcp");
    must(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
    must(fi_fabric(info->fabric_attr, &fabric, NULL));
    must(fi_domain(fabric, info, &domain, NULL));
    must(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_MSG}, &completions, NULL));
    must(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &addresses, NULL));
    must(fi_endpoint(domain, info, &endpoint, NULL));
    must(fi_ep_bind(endpoint, &completions->fid, FI_TRANSMIT | FI_RECV));
    must(fi_ep_bind(endpoint, &addresses->fid, 0));
    must(fi_enable(endpoint));
    must(fi_getname(&endpoint->fid, name, &(size_t){sizeof name}));
    swap_with_other(run, name, sizeof name);
    must(fi_av_insert(addresses, name, 1, &other, 0, NULL));
}

static void collect(void)
{
    struct fi_cq_msg_entry entries[STEPS];
    ssize_t count = fi_cq_read(completions, entries, STEPS);
    must(count == -FI_EAGAIN ? 0 : count);
    for (ssize_t i = 0; i < count; i++)
        ((struct step *)entries[i].op_context)->length =
            entries[i].flags & FI_RECV ? (long)entries[i].len : 0;
}

static bool post(const struct run *run, size_t slot, size_t size)
{
    char *data = slot_data(run, slot);
    steps[slot].length = -1;
    ssize_t status = run->sends ? fi_tsend(endpoint, data, size, NULL, other, 0, &steps[slot])
                                : fi_trecv(endpoint, data, size, NULL, FI_ADDR_UNSPEC, 0, 0, &steps[slot]);
    if (status == -FI_EAGAIN)
        collect();
    else
        must(status);
    return !status;
}

static long test(size_t slot)
{
    if (steps[slot].length < 0)
        collect();
    return steps[slot].length;
}

const struct carrier libfabric = {open_endpoint, post, test};
