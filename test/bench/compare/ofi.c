/* libfabric used directly, one read per block. Option: "shm" or "tcp". */
#include "driver.h"
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t peer;
static int other, pending;
static struct {
    char address[256];
    uint64_t key, pool;
} contact_info;

static void poll_once(void)
{
    struct fi_cq_entry done[64];
    ssize_t n = fi_cq_read(cq, done, 64);
    MUST(n >= 0 || n == -FI_EAGAIN);
    pending -= n > 0 ? n : 0;
}

#define POST(call)                                                                                           \
    do {                                                                                                     \
        ssize_t rc;                                                                                          \
        while ((rc = (call)) == -FI_EAGAIN)                                                                  \
            poll_once();                                                                                     \
        MUST(rc == 0);                                                                                       \
    } while (0)

static int peer_open(char *pool, const char *option)
{
    int me = fork_ranks(&other);
    struct fi_info *hints = fi_allocinfo(), *info;
    MUST(hints);
    hints->caps = FI_TAGGED | FI_RMA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ALLOCATED;
    /* Until 1.18 the faster TCP provider had a name of its own. */
    int is_net = strcmp(option, "tcp") == 0 && fi_version() < FI_VERSION(1, 18);
    hints->fabric_attr->prov_name = strdup(is_net ? "net" : option);
    setenv("FI_TCP_IFACE", "lo", 1);
    setenv("FI_NET_IFACE", "lo", 1);
    if (strcmp(option, "shm") == 0) /* shm reads by one copy only where nothing is ordered */
        hints->tx_attr->msg_order = hints->rx_attr->msg_order = 0;
    MUST(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) == 0);

    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_mr *mr;
    MUST(fi_fabric(info->fabric_attr, &fabric, NULL) == 0);
    MUST(fi_domain(fabric, info, &domain, NULL) == 0);
    MUST(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_CONTEXT, .size = 2048}, &cq, NULL) ==
         0);
    MUST(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL) == 0);
    MUST(fi_endpoint(domain, info, &ep, NULL) == 0);
    MUST(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV) == 0);
    MUST(fi_ep_bind(ep, &av->fid, 0) == 0);
    MUST(fi_enable(ep) == 0);
    MUST(fi_mr_reg(domain, pool, POOL, FI_READ | FI_REMOTE_READ, 0, 1, 0, &mr, NULL) == 0);

    size_t len = sizeof contact_info.address;
    MUST(fi_getname(&ep->fid, contact_info.address, &len) == 0);
    contact_info.key = fi_mr_key(mr);
    contact_info.pool = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)pool : 0;
    swap_with_other(other, &contact_info, sizeof contact_info);
    MUST(fi_av_insert(av, contact_info.address, 1, &peer, 0, NULL) == 1);
    return me;
}

static void peer_send(void *buf, size_t len)
{
    if (len <= 8) {
        POST(fi_tinject(ep, buf, len, peer, 1));
        return;
    }
    POST(fi_tsend(ep, buf, len, NULL, peer, 1, buf));
    pending++;
}

static void peer_recv(void *buf, size_t len)
{
    POST(fi_trecv(ep, buf, len, NULL, FI_ADDR_UNSPEC, 1, 0, buf));
    pending++;
}

static void peer_get(void *to, size_t remote_offset, size_t len)
{
    POST(fi_read(ep, to, len, NULL, peer, contact_info.pool + remote_offset, contact_info.key, to));
    pending++;
    while (pending > 256)
        poll_once();
}

static void peer_wait(void)
{
    while (pending)
        poll_once();
}

static void peer_close(void)
{
    for (double start = now(); now() - start < 0.02;)
        poll_once();
    fi_close(&ep->fid);
    wait(NULL);
}
