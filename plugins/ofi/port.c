/* Opening and closing a port. */
#include "../common/amd_gpu.h"
#include "../common/guest.h"
#include "../common/locked.h"
#include "base/keepalive.h"
#include "ofi.h"
#include <rdma/fi_cm.h>
#include <rdma/fi_ext.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define RMA_MAX ((size_t)1 << 30)
/* A NIC's completion queue, the fewest receive buffers and one connection of each kind. */
#define VERBS_PORT_BYTES ((size_t)3 << 20)

/* FI_OPT_EFA_EMULATED_READ and FI_OPT_EFA_EMULATED_WRITE, which the headers of 1.17 lack. */
enum { EFA_EMULATED_READ = FI_OPT_EFA_RNR_RETRY + 1, EFA_EMULATED_WRITE = FI_OPT_EFA_RNR_RETRY + 2 };

/* FI_OPT_CXI_SET_OPTIMIZED_MRS and FI_OPT_CXI_SET_PROV_KEY_CACHE, whose header comes only with cxi. */
enum { CXI_OPTIONS = -(0xccc << 16), CXI_OPTIMIZED_KEYS = CXI_OPTIONS + 5, CXI_KEY_CACHE = CXI_OPTIONS + 7 };

static bool provider_is(const struct provider_port *port, const char *name)
{
    return strcmp(port->info->fabric_attr->prov_name, name) == 0;
}

static int open_queue(struct provider_port *port)
{
    struct fi_cq_attr queue = {.size = CQ_SIZE, .format = FI_CQ_FORMAT_MSG, .wait_obj = FI_WAIT_FD};
    /* net's fi_trywait never clears the fd, which then stays readable. fi_wait on a wait set does. */
    if (provider_is(port, "net") &&
        !fi_wait_open(port->fabric, &(struct fi_wait_attr){.wait_obj = FI_WAIT_FD}, &port->wait_set)) {
        queue.wait_obj = FI_WAIT_SET;
        queue.wait_set = port->wait_set;
    }
    /* efa may offer an fd, but its fi_trywait does not ask the NIC to signal it. */
    if (port->kind != FABRIC_EFA && fi_cq_open(port->domain, &queue, &port->cq, NULL) == 0) {
        if (fi_control(port->wait_set ? &port->wait_set->fid : &port->cq->fid, FI_GETWAIT, &port->fd))
            port->fd = -1;
        return 0;
    }

    queue.wait_obj = FI_WAIT_NONE;
    port->cq = NULL;
    int status = fi_cq_open(port->domain, &queue, &port->cq, NULL);
    return status ? ofi_fail(status, "open a completion queue") : 0;
}

/* By default a key of cxi's still works once its region is closed, or comes to name another region. */
static void make_cxi_keys_expire(struct provider_port *port)
{
    static const struct {
        const char *variable;
        int command;
    } features[] = {{"FI_CXI_PROV_KEY_CACHE", CXI_KEY_CACHE}, {"FI_CXI_OPTIMIZED_MRS", CXI_OPTIMIZED_KEYS}};
    for (size_t i = 0; i < sizeof features / sizeof *features; i++)
        if (!getenv(features[i].variable) &&
            fi_control(&port->domain->fid, features[i].command, &(bool){false}))
            ofi_services->log(port->log, XFER_LOG_WARN, "a key may outlast its region on cxi: set %s=0",
                              features[i].variable);
}

static int start_port(struct provider_port *port)
{
    int mode = port->info->domain_attr->mr_mode;
    port->streams = provider_is(port, "net") || provider_is(port, "tcp");
    port->shuts_first = provider_is(port, "tcp;ofi_rxm") && fi_version() < FI_VERSION(1, 18);
    /* FI_MR_ENDPOINT ties a registration to the main lane. cxi, which asks for it, needs no descriptors. */
    bool needs_descriptors = mode & (FI_MR_LOCAL | FI_MR_HMEM);
    port->uses_descriptors = needs_descriptors || !(port->streams || (mode & FI_MR_ENDPOINT));
    port->has_lanes = !needs_descriptors || !(mode & FI_MR_ENDPOINT);
    if (port->info->caps & FI_HMEM)
        port->gpu_kinds = 1U << XFER_MEMORY_CUDA | (host_has_amd_gpu() ? 1U << XFER_MEMORY_ROCM : 0);
    /* Packets arrive in host memory. Unless cxi knows that, it calls CUDA for each of its receive buffers,
     * which takes a context on the first GPU and can wait for the program's kernels. */
    if (port->kind == FABRIC_SLINGSHOT)
        port->info->rx_attr->caps &= ~FI_HMEM;

    int status = fi_fabric(port->info->fabric_attr, &port->fabric, NULL);
    if (status)
        return ofi_fail(status, "open the fabric");
    status = fi_domain(port->fabric, port->info, &port->domain, NULL);
    if (status)
        return ofi_fail(status, "open the device");
    if (port->kind == FABRIC_SLINGSHOT)
        make_cxi_keys_expire(port);
    if (port->kind == FABRIC_EFA &&
        (status =
             fi_eq_open(port->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_NONE}, &port->errors, NULL)))
        return ofi_fail(status, "open an event queue");
    status = open_queue(port);
    if (!status)
        status = port->connected ? ofi_listen(port) : ofi_open_lane(port, LANE_MAIN);
    if (!status)
        status = ofi_open_receiver(port);
    if (!status && port->connected)
        ofi_find_verbs(port);
    /* Not at the first get, when kernels may be waiting for it. On efa it would pin much that may go unused.
     */
    if (!status && port->has_lanes && port->kind == FABRIC_SLINGSHOT)
        status = ofi_open_lane(port, LANE_RMA);
    if (!status && port->info->caps & FI_HMEM && !port->gpu_kinds)
        ofi_services->log(port->log, XFER_LOG_WARN,
                          "GPU memory will be staged on %s, where libfabric would need CUDA calls: %s",
                          port->info->domain_attr->name,
                          port->kind == FABRIC_SLINGSHOT ? "install GDRCopy"
                                                         : "the NIC cannot reach the GPU");
    return status;
}

static bool efa_emulates(const struct provider_port *port, int option)
{
    bool emulated = true;
    size_t length = sizeof emulated;
    return fi_getopt(&port->lanes[LANE_MAIN].ep->fid, FI_OPT_ENDPOINT, option, &emulated, &length) ||
           emulated;
}

static bool has_hardware_rma(const struct provider_port *port)
{
    return port->kind == FABRIC_EFA ? !efa_emulates(port, EFA_EMULATED_READ) : port->kind != FABRIC_TCP;
}

static int describe(struct provider_port *port, struct provider_traits *traits)
{
    size_t longest =
        port->info->ep_attr->max_msg_size < RMA_MAX ? port->info->ep_attr->max_msg_size : RMA_MAX;
    *traits = (struct provider_traits){
        .fd = port->fd,
        /* Registering is a control operation, and so is thread-safe. Binding to an endpoint may not be. */
        .registers_concurrently =
            port->kind != FABRIC_TCP && !(port->info->domain_attr->mr_mode & FI_MR_ENDPOINT),
        .packet_budget = port->info->domain_attr->mr_mode & FI_MR_LOCAL ? locked_packet_budget() : 0,
        .hardware_rma = port->has_lanes && has_hardware_rma(port),
        .reads_only = port->kind == FABRIC_EFA && efa_emulates(port, EFA_EMULATED_WRITE),
        .gpu_direct = port->gpu_kinds != 0,
        .packet_max = port->packet_max,
        .rma_max = port->has_lanes ? longest : 0,
        .address_length = sizeof traits->address,
    };
    snprintf(traits->version, sizeof traits->version, "%u.%u %s", FI_MAJOR(fi_version()),
             FI_MINOR(fi_version()), port->info->fabric_attr->prov_name);
    struct fid *named = port->connected ? &port->listener.pep->fid : &port->lanes[LANE_MAIN].ep->fid;
    int status = fi_getname(named, traits->address, &traits->address_length);
    port->address_length = traits->address_length;
    return status ? ofi_fail(status, "give its address") : 0;
}

/* librdmacm opens each device once and for good, and a child must not use the descriptor that it inherits. */
static int check_not_forked(void)
{
    static _Atomic pid_t user;
    pid_t first = 0;
    if (atomic_compare_exchange_strong(&user, &first, getpid()) || first == getpid())
        return 0;
    return ofi_services->fail(-ENOTSUP,
                              "libfabric's verbs cannot work in a process that was forked after it was used");
}

int ofi_open(const struct provider_config *config, struct provider_traits *traits,
             struct provider_port **opened)
{
    bool verbs = config->device.fabric == FABRIC_INFINIBAND || config->device.fabric == FABRIC_ROCE;
    if (verbs && check_not_forked())
        return -ENOTSUP;
    if (verbs && locked_check(ofi_services, VERBS_PORT_BYTES, "a libfabric port"))
        return -ENOMEM;
    struct provider_port *port = malloc(sizeof *port);
    if (!port)
        return ofi_fail(-FI_ENOMEM, "open a port");
    *port = (struct provider_port){.kind = config->device.fabric,
                                   .connected = verbs,
                                   .packet_max = ofi_packet_max(config->device.fabric),
                                   .listener = {.epoll_fd = -1, .timer_fd = -1},
                                   .picker = {ofi_services, config, "libfabric", .reuses_addresses = true},
                                   .fd = -1,
                                   .log = config->log,
                                   .owner = config->owner,
                                   .received = config->received,
                                   .endpoint_failed = config->endpoint_failed};
    list_init(&port->remotes);
    list_init(&port->unproven);
    list_init(&port->ended);
    list_init(&port->failed);
    list_init(&port->arrived);
    list_init(&port->listener.connections);
    ofi_init_receiver(&port->receiver);
    for (int kind = 0; kind < LANES; kind++)
        list_init(&port->lanes[kind].posts);

    sigset_t mask = guest_block_signals();
    int status = ofi_choose(config, &port->info, &port->queue_pairs);
    if (!status)
        status = start_port(port);
    guest_restore_signals(&mask);
    if (!status)
        status = describe(port, traits);
    if (status) {
        ofi_close(port);
        return status;
    }
    if (port->fd >= 0)
        guest_close_on_exec(port->fd);
    /* Every connection, of any lane, is accepted by a port's main lane. */
    if (port->kind == FABRIC_TCP && config->keepalive_seconds)
        keepalive_enable(guest_find_listener((const struct sockaddr *)(void *)traits->address),
                         config->keepalive_seconds);
    *opened = port;
    return 0;
}

void ofi_close(struct provider_port *port)
{
    if (port->connected)
        ofi_close_connections(port);
    for (int kind = LANES - 1; kind >= 0; kind--)
        ofi_close_lane(port, kind);
    list_splice(&port->ended, &port->unproven);
    LIST_EACH (post, &port->ended, struct post, node)
        if (post->held)
            ofi_deregister(port, post->held);
    LIST_EACH (remote, &port->remotes, struct remote, node)
        ofi_free_remote(remote);
    ofi_close_receiver(port, &port->receiver);

    if (port->cq)
        fi_close(&port->cq->fid);
    if (port->errors)
        fi_close(&port->errors->fid);
    if (port->wait_set)
        fi_close(&port->wait_set->fid);
    int status = port->domain ? fi_close(&port->domain->fid) : 0;
    if (status)
        ofi_services->log(port->log, XFER_LOG_WARN, "libfabric cannot close the device: %s",
                          fi_strerror(-status));
    if (port->fabric)
        fi_close(&port->fabric->fid);
    fi_freeinfo(port->info);
    free(port);
}
