/* A port: its context and workers, progress and sleep. */
#include "../common/guest.h"
#include "ucx.h"
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

/* An idle initiator still has to notice lost peers, but each look at it is a system call. */
#define PASSES_PER_INITIATOR_LOOK 1024
#define BUSY_ARMS_MAX 16

static atomic_uint open_ports;
static _Atomic pid_t opener;

/* In such a process UCX believes that its thread still runs, and would add its sockets to the parent's epoll
 * set. */
int ucx_check_not_forked(void)
{
    if (open_ports && opener != getpid())
        return ucx_services->fail(-ENOTSUP,
                                  "UCX cannot work in a process that was forked while it was in use");
    return 0;
}

static int create_context(struct provider_port *port, uint16_t tcp_port, ucp_context_h *context)
{
    const struct provider_config *config = port->picker.config;
    ucp_config_t *settings;
    ucs_status_t status = ucp_config_read(NULL, NULL, &settings);
    if (status != UCS_OK)
        return ucx_fail(status, "read the UCX_* variables");
    int error = ucx_configure(port->network, config, tcp_port, settings);
    if (!error) {
        ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
                               .features = UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP,
                               /* Other threads register memory with the context. */
                               .mt_workers_shared = port->network->pins_memory};
        ucx_refuse_hooks(config);
        status = ucp_init(&params, settings, context);
        ucx_allow_hooks();
        if (status != UCS_OK)
            error = ucx_services->fail(ucx_errno(status), "UCX cannot open %s: %s", config->device.name,
                                       ucs_status_string(status));
    }
    if (!error)
        port->gpu_routes = ucx_gpu_routes(*context, settings, &config->device);
    ucp_config_release(settings);
    return error;
}

static int create_worker(struct provider_port *port, ucp_context_h context, ucp_worker_h *worker)
{
    ucp_worker_params_t params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_EVENT_FD,
        .thread_mode = UCS_THREAD_MODE_SERIALIZED,
        .event_fd = port->epoll_fd,
    };
    ucs_status_t status = ucp_worker_create(context, &params, worker);
    if (status == UCS_ERR_BUSY)
        return ucx_services->fail(-EADDRINUSE, "UCX cannot create a worker: its TCP port is taken");
    return status == UCS_OK ? 0 : ucx_fail(status, "create a worker");
}

/* Creates the port's worker or, once it has that, its initiator, each with a new context. */
static int listen_on(void *argument, uint16_t tcp_port)
{
    struct provider_port *port = argument;
    ucp_context_h context = NULL, *kept = port->worker ? &port->initiator_context : &port->context;
    sigset_t mask = guest_block_signals();
    int status = create_context(port, tcp_port, &context);
    if (!status && (status = create_worker(port, context, port->worker ? &port->initiator : &port->worker)))
        ucp_cleanup(context);
    guest_restore_signals(&mask);
    if (!status)
        *kept = context;
    return status;
}

int ucx_create_initiator(struct provider_port *port)
{
    return ports_are_limited(port->picker.config) ? port_pick(&port->picker, listen_on, port)
                                                  : create_worker(port, port->context, &port->initiator);
}

int ucx_set_handler(struct provider_port *port, ucp_worker_h worker, unsigned id, message_handler *handle)
{
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = handle,
        .arg = port,
    };
    ucs_status_t status = ucp_worker_set_am_recv_handler(worker, &handler);
    return status == UCS_OK ? 0 : ucx_fail(status, "receive active messages");
}

int ucx_get_address(ucp_worker_h worker, unsigned char bytes[PROVIDER_ADDRESS_MAX], size_t *length)
{
    ucp_address_t *address;
    ucs_status_t status = ucp_worker_get_address(worker, &address, length);
    if (status != UCS_OK)
        return ucx_fail(status, "give its address");
    if (*length <= PROVIDER_ADDRESS_MAX)
        memcpy(bytes, address, *length);
    ucp_worker_release_address(worker, address);
    if (*length > PROVIDER_ADDRESS_MAX)
        return ucx_services->fail(-EOVERFLOW, "UCX's address has %zu bytes, and the limit is %d", *length,
                                  PROVIDER_ADDRESS_MAX);
    return 0;
}

int ucx_start_port(struct provider_port *port, const struct provider_config *config,
                   struct provider_traits *traits)
{
    port->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (port->epoll_fd < 0)
        return ucx_services->fail(-errno, "cannot create an epoll set for UCX: %s", strerror(errno));
    port->picker = (struct port_picker){.services = ucx_services, .config = config, .library = "UCX"};
    int status = port_pick(&port->picker, listen_on, port);
    if (status)
        return status;

    *traits = (struct provider_traits){.fd = port->epoll_fd, .packet_max = LARGE_PACKET};
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    snprintf(traits->version, sizeof traits->version, "%u.%u", major, minor);
    return ucx_get_address(port->worker, traits->address, &traits->address_length);
}

int ucx_open(const struct provider_config *config, struct provider_traits *traits,
             struct provider_port **opened)
{
    int status = ucx_check_not_forked();
    if (status)
        return status;
    const struct network *network = config->device.fabric == FABRIC_TCP ? &ucx_tcp : &ucx_rdma;
    struct provider_port *port = calloc(1, network->port_size);
    if (!port)
        return ucx_fail(UCS_ERR_NO_MEMORY, "open a port");
    opener = getpid();
    open_ports++;
    *port = (struct provider_port){.network = network,
                                   .epoll_fd = -1,
                                   .owner = config->owner,
                                   .received = config->received,
                                   .endpoint_failed = config->endpoint_failed};
    list_init(&port->remotes);
    list_init(&port->failed);
    list_init(&port->to_review);
    list_init(&port->ended);

    sigset_t mask = guest_block_signals();
    status = network->open(port, config, traits);
    guest_restore_signals(&mask);
    if (status)
        ucx_close(port);
    else
        *opened = port;
    return status;
}

static void close_worker(struct provider_port *port)
{
    port->network->begin_close(port);
    /* This is slow, so it comes first. Until the worker is destroyed, UCX answers a connection request for a
     * closed ep from a new one, and a peer that has heard from the old one fails an assertion. */
    LIST_EACH (remote, &port->remotes, struct remote, node)
        ucx_close_rma(remote, -ECONNRESET);
    LIST_EACH (remote, &port->failed, struct remote, node)
        ucx_close_rma(remote, -ECONNRESET);
    ucx_destroy_initiator(port);
    while (!list_empty(&port->remotes))
        ucx_retire(LIST_FIRST(&port->remotes, struct remote, node));
    while (!list_empty(&port->failed))
        ucx_retire(LIST_FIRST(&port->failed, struct remote, node));

    /* A closed ep gives its requests back on later passes. */
    for (uint64_t deadline = clock_now() + CLOSE_TIME; clock_now() < deadline;)
        if (!ucp_worker_progress(port->worker) && port->packets == 0)
            break;
    ucp_worker_destroy(port->worker);
    if (port->network->end_close)
        port->network->end_close(port);
    LIST_EACH (remote, &port->failed, struct remote, node)
        free(remote);
    ucx_report_ended(port);
}

void ucx_close(struct provider_port *port)
{
    port->closing = true;
    if (port->worker)
        close_worker(port);
    if (port->context)
        ucp_cleanup(port->context);
    if (port->epoll_fd >= 0)
        close(port->epoll_fd);
    free(port);
    open_ports--;
}

void ucx_report_ended(struct provider_port *port)
{
    while (!list_empty(&port->ended)) {
        struct op_state *state = LIST_POP(&port->ended, struct op_state, node);
        struct provider_op *op = CONTAINER(state, struct provider_op, scratch);
        if (state->held)
            ucx_deregister(port, state->held);
        if (!port->closing)
            op->ended(op, state->status);
    }
}

bool ucx_progress(struct provider_port *port)
{
    int events = (int)ucp_worker_progress(port->worker);
    if (port->network->progress)
        port->network->progress(port, !events);
    if (port->initiator &&
        (port->native_ops || port->initiator_due || ++port->passes % PASSES_PER_INITIATOR_LOOK == 0))
        events += ucx_progress_rma(port);
    for (; !list_empty(&port->failed); events++)
        ucx_retire(LIST_FIRST(&port->failed, struct remote, node));
    if (!list_empty(&port->ended)) {
        ucx_report_ended(port);
        events++;
    }
    if (events)
        port->busy_arms = 0;
    return events != 0;
}

int ucx_arm(struct provider_port *port)
{
    port->initiator_due = true; /* the fd does not say which worker woke it */
    int verdict = port->network->arm ? port->network->arm(port) : 0;
    if (!list_empty(&port->ended) || !list_empty(&port->failed) || !list_empty(&port->to_review) ||
        verdict == -EAGAIN)
        return -EAGAIN;

    ucs_status_t status = ucp_worker_arm(port->worker);
    if (status == UCS_OK && port->initiator)
        status = ucp_worker_arm(port->initiator);
    if (status == UCS_OK) {
        port->busy_arms = 0;
        return verdict;
    }
    /* A transport that is out of send resources can stay busy while progress finds nothing to do. */
    if (status != UCS_ERR_BUSY || port->busy_arms == BUSY_ARMS_MAX)
        return -EBUSY;
    port->busy_arms++;
    return -EAGAIN;
}
