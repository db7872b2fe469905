/* A port: its context and workers, progress and sleep. */
#include "../common/guest.h"
#include "base/clock.h"
#include "ucx.h"
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <ucs/async/async_fwd.h>
#include <unistd.h>

#define RMA_MAX ((size_t)1 << 30)
#define CLOSE_TIME (100 * MILLISECOND)
/* An idle initiator still has to notice lost peers, but each look at it is a system call. */
#define PASSES_PER_INITIATOR_LOOK 1024
#define BUSY_ARMS_MAX 16

static atomic_uint open_ports;
static _Atomic pid_t opener;

/* There UCX believes that its thread still runs, and would add its sockets to the parent's epoll set. */
int ucx_check_not_forked(void)
{
    if (open_ports && opener != getpid())
        return ucx_services->fail(-ENOTSUP,
                                  "UCX cannot work in a process that was forked while it was in use");
    return 0;
}

/* UCX lays a header out right after its data, but does not promise to. */
static void deliver(struct provider_port *port, const char *data, size_t length, const char *tail,
                    size_t tail_length)
{
    if (!tail_length || tail == data + length) {
        port->received(port->owner, data, length + tail_length);
        return;
    }
    char *whole = malloc(length + tail_length);
    if (!whole) /* the core notices a lost packet */
        return;
    memcpy(mempcpy(whole, data, length), tail, tail_length);
    port->received(port->owner, whole, length + tail_length);
    free(whole);
}

static ucs_status_t packet_arrived(void *argument, const void *header, size_t header_length, void *data,
                                   size_t length, const ucp_am_recv_param_t *about)
{
    struct provider_port *port = argument;
    port->receiving = true;
    if (length && !port->closing && !(about->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV))
        deliver(port, data, length, header, header_length);
    port->receiving = false;
    return UCS_OK;
}

static int create_context(struct provider_port *port, const struct provider_config *config)
{
    ucp_config_t *settings;
    ucs_status_t status = ucp_config_read(NULL, NULL, &settings);
    if (status != UCS_OK)
        return ucx_fail(status, "read the UCX_* variables");
    int error = ucx_configure(config, settings);
    if (!error) {
        ucp_params_t params = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                               .features = UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_WAKEUP};
        status = ucp_init(&params, settings, &port->context);
        if (status != UCS_OK)
            error = ucx_services->fail(ucx_errno(status), "UCX cannot open %s: %s", config->device.name,
                                       ucs_status_string(status));
    }
    if (!error)
        port->gpu_route = ucx_gpu_route(port->context, settings, &config->device);
    ucp_config_release(settings);
    return error;
}

static void ignore_event(int fd, ucs_event_set_types_t events, void *argument)
{
    (void)fd, (void)events, (void)argument;
}

/* Listening sockets are only in the epoll set of UCX's thread. That is the one in which a pipe that UCX is
 * asked to watch turns up. */
static int find_threads_set(void)
{
    int ends[2], set = -1;
    if (pipe2(ends, O_CLOEXEC))
        return -1;
    if (ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK, ends[0], UCS_EVENT_SET_EVREAD,
                                    ignore_event, NULL, NULL) == UCS_OK) {
        set = guest_find_watcher(ends[0]);
        ucs_async_remove_handler(ends[0], 1);
    }
    close(ends[0]);
    close(ends[1]);
    return set;
}

static int create_worker(struct provider_port *port, ucp_worker_h *worker)
{
    ucp_worker_params_t params = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE | UCP_WORKER_PARAM_FIELD_EVENT_FD,
        .thread_mode = UCS_THREAD_MODE_SERIALIZED,
        .event_fd = port->epoll_fd,
    };
    ucs_status_t status = ucp_worker_create(port->context, &params, worker);
    if (status != UCS_OK)
        return ucx_fail(status, "create a worker");
    if (port->tcp)
        guest_close_on_exec(find_threads_set());
    return 0;
}

static int listen_for(struct provider_port *port, ucp_worker_h worker, unsigned id, message_handler *handle)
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

static void close_sockets_on_exec(struct provider_port *port)
{
    port->new_sockets = false;
    guest_close_on_exec(port->epoll_fd);
}

int ucx_create_initiator(struct provider_port *port)
{
    int status = create_worker(port, &port->initiator);
    if (!status)
        status = listen_for(port, port->initiator, AM_GREETING, ucx_greeting_answered);
    if (status)
        ucx_destroy_initiator(port);
    return status;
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

static int describe(struct provider_port *port, struct provider_traits *traits)
{
    *traits = (struct provider_traits){.fd = port->epoll_fd,
                                       .registers_packets = !port->tcp,
                                       .hardware_rma = !port->tcp,
                                       .gpu_direct = port->gpu_route != GPU_UNREACHED,
                                       .packet_max = LARGE_PACKET,
                                       .rma_max = port->tcp ? TCP_RMA_MAX : RMA_MAX};
    ucp_worker_attr_t limits = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    if (port->tcp && ucp_worker_query(port->worker, &limits) == UCS_OK)
        traits->tail_max = limits.max_am_header;
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    snprintf(traits->version, sizeof traits->version, "%u.%u", major, minor);
    return ucx_get_address(port->worker, traits->address, &traits->address_length);
}

static int start_port(struct provider_port *port, const struct provider_config *config)
{
    port->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (port->epoll_fd < 0)
        return ucx_services->fail(-errno, "cannot create an epoll set for UCX: %s", strerror(errno));
    int status = create_context(port, config);
    if (!status)
        status = create_worker(port, &port->worker);
    if (!status && !port->tcp) /* a NIC's worker is sure to be used, and too slow to make on the data path */
        status = ucx_create_initiator(port);
    if (!status && port->tcp)
        status = listen_for(port, port->worker, AM_GREETING, ucx_greeted);
    return status ? status : listen_for(port, port->worker, AM_PACKET, packet_arrived);
}

int ucx_open(const struct provider_config *config, struct provider_traits *traits,
             struct provider_port **opened)
{
    int status = ucx_check_not_forked();
    if (status)
        return status;
    struct provider_port *port = malloc(sizeof *port);
    if (!port)
        return ucx_fail(UCS_ERR_NO_MEMORY, "open a port");
    opener = getpid();
    open_ports++;
    *port = (struct provider_port){.tcp = config->device.fabric == FABRIC_TCP,
                                   .new_sockets = true,
                                   .owner = config->owner,
                                   .received = config->received,
                                   .endpoint_failed = config->endpoint_failed};
    list_init(&port->remotes);
    list_init(&port->sending);
    list_init(&port->greeting);
    list_init(&port->heard);
    list_init(&port->failed);
    list_init(&port->attention);
    list_init(&port->ended);

    sigset_t mask = guest_block_signals();
    status = start_port(port, config);
    guest_restore_signals(&mask);
    if (!status)
        status = describe(port, traits);
    if (status)
        ucx_close(port);
    else
        *opened = port;
    return status;
}

/* Small packets end once the NIC has them, so it gets a moment to deliver the last. */
static void flush_briefly(ucp_worker_h worker, uint64_t deadline)
{
    ucs_status_ptr_t request = ucp_worker_flush_nbx(worker, &(ucp_request_param_t){0});
    if (!UCS_PTR_IS_PTR(request))
        return;
    while (ucp_request_check_status(request) == UCS_INPROGRESS && clock_now() < deadline)
        ucp_worker_progress(worker);
    ucp_request_free(request);
}

static void close_worker(struct provider_port *port)
{
    if (!port->tcp)
        flush_briefly(port->worker, clock_now() + CLOSE_TIME);
    /* The eps that answered greetings stay connected to the end, since a handshake may be on its way. */
    struct list greeters;
    list_init(&greeters);
    LIST_EACH (remote, &port->remotes, struct remote, node) {
        if (port->tcp && !remote->room.sent && list_empty(&remote->waiting) && !remote->rma_ep) {
            list_remove(&remote->node);
            list_append(&greeters, &remote->node);
        }
    }
    while (!list_empty(&port->remotes))
        ucx_retire(LIST_FIRST(&port->remotes, struct remote, node));
    while (!list_empty(&port->failed))
        ucx_retire(LIST_FIRST(&port->failed, struct remote, node));
    ucx_destroy_initiator(port);

    /* A closed ep gives its requests back on later passes. */
    for (uint64_t deadline = clock_now() + CLOSE_TIME; clock_now() < deadline;)
        if (!ucp_worker_progress(port->worker) && port->packets == 0)
            break;
    ucp_worker_destroy(port->worker);
    list_splice(&greeters, &port->failed);
    LIST_EACH (remote, &greeters, struct remote, node)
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
    if (!list_empty(&port->heard))
        ucx_connect_back(port);
    if (!list_empty(&port->sending))
        ucx_progress_sends(port);
    if (port->initiator &&
        (port->native_ops || port->initiator_due || ++port->passes % PASSES_PER_INITIATOR_LOOK == 0))
        events += ucx_progress_rma(port);
    for (; !list_empty(&port->failed); events++)
        ucx_retire(LIST_FIRST(&port->failed, struct remote, node));
    if (!list_empty(&port->ended)) {
        ucx_report_ended(port);
        events++;
    }
    if (port->new_sockets && ++port->unmarked_passes % GUEST_PASSES_PER_MARKING == 0)
        close_sockets_on_exec(port);
    if (events)
        port->busy_arms = 0;
    return events != 0;
}

int ucx_arm(struct provider_port *port)
{
    port->initiator_due = true; /* the fd does not say which worker woke it */
    if ((port->sends_due && !list_empty(&port->sending)) || !list_empty(&port->ended) ||
        !list_empty(&port->failed) || !list_empty(&port->attention))
        return -EAGAIN;
    if (port->new_sockets)
        close_sockets_on_exec(port);

    ucs_status_t status = ucp_worker_arm(port->worker);
    if (status == UCS_OK && port->initiator)
        status = ucp_worker_arm(port->initiator);
    if (status == UCS_OK) {
        port->busy_arms = 0;
        return 0;
    }
    /* A transport that is out of send resources can stay busy while progress finds nothing to do. */
    if (status != UCS_ERR_BUSY || port->busy_arms == BUSY_ARMS_MAX)
        return -EBUSY;
    port->busy_arms++;
    return -EAGAIN;
}
