/* A port on TCP: its settings, its sockets and its table. */
#include "../../common/guest.h"
#include "base/keepalive.h"
#include "tcp.h"
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <ucs/async/async_fwd.h>
#include <unistd.h>

/* The largest payload, with room for UCX's headers. */
#define SEGMENT_SIZE (MAX(LARGE_PACKET, TCP_RMA_MAX) + 1024)

static int tune(const struct editor *editor, const struct provider_config *config)
{
    char segment[32], pause[16], probes[16];
    snprintf(pause, sizeof pause, "%ds", MAX(config->keepalive_seconds, 1));
    snprintf(probes, sizeof probes, "%d", KEEPALIVE_PROBES);
    snprintf(segment, sizeof segment, "%zu", SEGMENT_SIZE);
    const struct tuning tuning[] = {
        {"TLS", "tcp"},
        {"TCP_TX_SEG_SIZE", segment},
        {"TCP_RX_SEG_SIZE", segment},
        {"TCP_CONN_NB", "y"},
        {"TCP_KEEPIDLE", pause},
        {"TCP_KEEPINTVL", pause},
        {"TCP_KEEPCNT", probes},
        {"RCACHE_ENABLE", "n"}, /* TCP registers nothing */
        {"TCP_AF_PRIO", config->ip && strchr(config->ip, ':') ? "inet6,inet" : "inet,inet6"},
        /* UCX completes a half-sent zero-copy message twice if its peer dies, which can be fatal. Its short
         * protocol costs no more, since it copies only what the socket has no room for. */
        {"ZCOPY_THRESH", "inf"},
        /* Packets are always eager, but newer versions also end the short protocol at this threshold. */
        {"RNDV_THRESH", "inf"},
        {"TCP_PUT_ENABLE", "n"},         /* with no rendezvous, newer versions would make puts zero-copy */
        {"RESOLVE_REMOTE_EP_ID", "off"}, /* no handshake until RMA needs one; send.c says why */
    };
    return ucx_tune(editor, tuning, sizeof tuning / sizeof *tuning);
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
    struct tcp_port *port = tcp_port_of(argument);
    port->receiving = true;
    if (ucx_is_packet(&port->base, length, about))
        deliver(&port->base, data, length, header, header_length);
    port->receiving = false;
    return UCS_OK;
}

static void ignore_event(int fd, ucs_event_set_types_t events, void *argument)
{
    (void)fd, (void)events, (void)argument;
}

/* Listening sockets are only in the epoll set of UCX's thread. To find that set, UCX is asked to watch a
 * pipe. */
void tcp_close_listeners_on_exec(void)
{
    int ends[2], set = -1;
    if (pipe2(ends, O_CLOEXEC))
        return;
    if (ucs_async_set_event_handler(UCS_ASYNC_MODE_THREAD_SPINLOCK, ends[0], UCS_EVENT_SET_EVREAD,
                                    ignore_event, NULL, NULL) == UCS_OK) {
        set = guest_find_watcher(ends[0]);
        ucs_async_remove_handler(ends[0], 1);
    }
    close(ends[0]);
    close(ends[1]);
    guest_close_on_exec(set);
}

static void close_sockets_on_exec(struct tcp_port *port)
{
    port->new_sockets = false;
    guest_close_on_exec(port->base.epoll_fd);
}

static int open_port(struct provider_port *base, const struct provider_config *config,
                     struct provider_traits *traits)
{
    struct tcp_port *port = tcp_port_of(base);
    port->new_sockets = true;
    list_init(&port->sending);
    list_init(&port->handshaking);
    list_init(&port->pings_heard);
    list_init(&port->kept_to_last);
    int status = ucx_start_port(base, config, traits);
    if (status)
        return status;
    tcp_close_listeners_on_exec();

    ucp_worker_attr_t limits = {.field_mask = UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER};
    if (ucp_worker_query(base->worker, &limits) == UCS_OK)
        traits->tail_max = limits.max_am_header;
    traits->rma_max = TCP_RMA_MAX;
    status = ucx_set_handler(base, base->worker, AM_PING, tcp_ping_or_pong_arrived);
    return status ? status : ucx_set_handler(base, base->worker, AM_PACKET, packet_arrived);
}

/* An ep that only answered a ping stays connected to the end, since UCX's handshake may be on its way. */
static void begin_close(struct provider_port *port)
{
    LIST_EACH (each, &port->remotes, struct remote, node) {
        const struct tcp_remote *remote = tcp_remote_of(each);
        if (!remote->room.sent && list_empty(&remote->waiting) && !each->rma_ep) {
            list_remove(&each->node);
            list_append(&tcp_port_of(port)->kept_to_last, &each->node);
        }
    }
}

static void end_close(struct provider_port *port)
{
    list_splice(&port->failed, &tcp_port_of(port)->kept_to_last);
}

static void progress(struct provider_port *base, bool idle)
{
    struct tcp_port *port = tcp_port_of(base);
    if (idle)
        port->idle_at = clock_now();
    if (!list_empty(&port->pings_heard))
        tcp_connect_back(port);
    if (!list_empty(&port->sending))
        tcp_progress_sends(port);
    if (port->new_sockets && ++port->unmarked_passes % GUEST_PASSES_PER_MARKING == 0)
        close_sockets_on_exec(port);
}

static int arm(struct provider_port *base)
{
    struct tcp_port *port = tcp_port_of(base);
    if (port->sends_due && !list_empty(&port->sending))
        return -EAGAIN;
    if (port->new_sockets)
        close_sockets_on_exec(port);
    return tcp_awaits_probe_time(port) ? -EBUSY : 0;
}

static void init_remote(struct remote *base)
{
    struct tcp_remote *remote = tcp_remote_of(base);
    remote->socket = -1;
    list_init(&remote->sending_node);
    list_init(&remote->handshake_node);
    list_init(&remote->waiting);
    list_init(&remote->unconfirmed);
    tcp_port_of(base->port)->new_sockets = true;
}

static void remote_failed(struct remote *remote)
{
    tcp_fail_packets(remote);
    tcp_note_departure(tcp_remote_of(remote));
}

const struct network ucx_tcp = {
    .port_size = sizeof(struct tcp_port),
    .remote_size = sizeof(struct tcp_remote),
    .tune = tune,
    .open = open_port,
    .begin_close = begin_close,
    .send = tcp_send,
    .connect_rma = tcp_connect_rma,
    .end_close = end_close,
    .progress = progress,
    .arm = arm,
    .socket = tcp_socket,
    .init_remote = init_remote,
    .remote_failed = remote_failed,
    .rma_must_wait = tcp_rma_must_wait,
    .rma_closed = tcp_rma_closed,
    .progress_rma = tcp_progress_rma,
};
