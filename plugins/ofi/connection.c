/* Connected endpoints, for verbs. libfabric's RxM would manage them, but it pins 34 MiB for each lane when
 * that is first used, goes on posting to a queue pair that has failed, and crashes if a message arrives
 * while it closes a connection.
 *
 * A connection carries work one way, from the port that dialled it, so two ports that dial each other at once
 * have nothing to settle. A port dials each remote once for packets, and apart from that for native RMA. */
#include "../common/locked.h"
#include "ofi.h"
#include <netinet/in.h>
#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/param.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define PACKET_QUEUE 64
#define RMA_QUEUE 256
/* Each look at the connection manager's events is a system call. */
#define EVENT_INTERVAL (200 * MICROSECOND)
/* Destroying a queue pair may discard its completions, so the NIC first gets time to flush its receives. */
#define FLUSH_TIME (100 * MILLISECOND)
/* A host that vanishes never disconnects. Its connections go this long after our last endpoint to it. */
#define ABANDONED_TIME (5 * SECOND)
#define RMA_RETRY_TIME SECOND

/* The private data of a connection request. */
struct request {
    unsigned char lane;
    unsigned char address[48]; /* of the dialling port; the longest is a struct sockaddr_ib */
};

enum connection_state {
    DIALLING,
    OPEN,
    BROKEN,    /* ours, and to be closed in this pass */
    ABANDONED, /* a peer's, which goes at its deadline unless we have an endpoint to that peer again */
    FLUSHING,  /* a peer's, disconnected, and to be closed at its deadline */
};

struct connection {
    struct list node;
    struct fid_ep *ep;
    enum connection_state state;
    uint64_t deadline;
    struct remote *remote; /* NULL if the peer dialled */
    struct request request;
    struct receiver receiver; /* used only if the device has no shared receive queue */
};

static int watch(int set, struct fid *source)
{
    int fd, status = fi_control(source, FI_GETWAIT, &fd);
    if (status)
        return status;
    return epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}) ? -errno : 0;
}

int ofi_listen(struct provider_port *port)
{
    struct listener *listener = &port->listener;
    int status = fi_eq_open(port->fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_FD}, &listener->eq, NULL);
    if (!status)
        status = fi_passive_ep(port->fabric, port->info, &listener->pep, NULL);
    if (!status)
        status = fi_pep_bind(listener->pep, &listener->eq->fid, 0);
    if (!status)
        status = fi_listen(listener->pep);
    if (!status && (listener->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0)
        status = -errno;
    if (!status)
        status = watch(listener->epoll_fd, &port->cq->fid);
    if (!status)
        status = watch(listener->epoll_fd, &listener->eq->fid);
    if (!status && ((listener->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC)) < 0 ||
                    epoll_ctl(listener->epoll_fd, EPOLL_CTL_ADD, listener->timer_fd,
                              &(struct epoll_event){.events = EPOLLIN})))
        status = -errno;
    port->fd = listener->epoll_fd;
    return status ? ofi_fail(status, "listen for connections") : 0;
}

static struct connection *new_connection(struct provider_port *port, enum connection_state state)
{
    struct connection *connection = calloc(1, sizeof *connection);
    if (!connection)
        return NULL;
    connection->state = state;
    ofi_init_receiver(&connection->receiver);
    list_append(&port->listener.connections, &connection->node);
    return connection;
}

static void free_connection(struct provider_port *port, struct connection *connection)
{
    ofi_close_receiver(port, &connection->receiver);
    list_remove(&connection->node);
    free(connection);
}

static int open_ep(struct provider_port *port, struct connection *connection, struct fi_info *info,
                   struct fid_ep *shared_receives)
{
    info->tx_attr->iov_limit = info->rx_attr->iov_limit = 1;
    int status = fi_endpoint(port->domain, info, &connection->ep, NULL);
    if (!status)
        status = fi_ep_bind(connection->ep, &port->listener.eq->fid, 0);
    if (!status && shared_receives)
        status = fi_ep_bind(connection->ep, &shared_receives->fid, 0);
    if (!status)
        status = fi_ep_bind(connection->ep, &port->cq->fid, FI_TRANSMIT | FI_RECV);
    return status ? status : fi_enable(connection->ep);
}

static int fail_to_connect(int status)
{
    if (status == -FI_ENOMEM && locked_check(ofi_services, CONNECTION_BYTES, "a connection"))
        return -ENOMEM;
    return ofi_fail(status, "connect");
}

static void collect_all(struct provider_port *port)
{
    while (ofi_collect(port, &port->lanes[LANE_MAIN]))
        continue;
}

/* libfabric completes whatever was still posted, with an error. */
static void close_ep(struct provider_port *port, struct connection *connection)
{
    if (connection->ep)
        fi_close(&connection->ep->fid);
    connection->ep = connection->receiver.ep = NULL;
    collect_all(port);
}

void ofi_hang_up(struct remote *remote, enum lane_kind kind)
{
    struct connection *connection = remote->connections[kind];
    if (!connection)
        return;
    remote->connections[kind] = NULL;
    remote->eps[kind] = NULL;
    close_ep(remote->port, connection);
    free_connection(remote->port, connection);
}

static int dial(struct remote *remote, enum lane_kind kind)
{
    struct provider_port *port = remote->port;
    struct connection *connection = new_connection(port, DIALLING);
    if (!connection)
        return -FI_ENOMEM;
    connection->remote = remote;
    connection->request.lane = (unsigned char)kind;
    remote->connections[kind] = connection;

    struct fi_tx_attr sends = *port->info->tx_attr;
    struct fi_rx_attr receives = *port->info->rx_attr;
    struct fi_info info = *port->info;
    sends.size = MIN(sends.size, kind >= LANE_RMA ? RMA_QUEUE : PACKET_QUEUE);
    receives.size = 1;
    info.tx_attr = &sends;
    info.rx_attr = &receives;
    info.dest_addr = remote->address;
    info.dest_addrlen = port->address_length;
    size_t length = sizeof connection->request.address;
    int status = fi_getname(&port->listener.pep->fid, connection->request.address, &length);
    if (!status)
        status = open_ep(port, connection, &info, NULL);
    if (!status)
        status =
            fi_connect(connection->ep, remote->address, &connection->request, sizeof connection->request);
    if (status)
        ofi_hang_up(remote, kind);
    return status;
}

static void note_rma_failure(struct remote *remote, int status)
{
    remote->rma_failure = status;
    remote->rma_retry_at = clock_now() + RMA_RETRY_TIME;
}

int ofi_dial(struct remote *remote, enum lane_kind kind)
{
    if (kind >= LANE_RMA && clock_now() < remote->rma_retry_at)
        return ofi_fail(remote->rma_failure, "connect");
    int status = remote->connections[kind] ? 0 : dial(remote, kind);
    if (status && kind >= LANE_RMA)
        note_rma_failure(remote, status);
    return status ? fail_to_connect(status) : ofi_posted(remote, kind, -FI_EAGAIN);
}

struct fid_ep *ofi_packet_ep(const struct remote *remote)
{
    return remote->connections[LANE_MAIN] ? remote->connections[LANE_MAIN]->ep : NULL;
}

void ofi_break(struct remote *remote, enum lane_kind kind)
{
    if (!remote->connections[kind])
        return;
    remote->connections[kind]->state = BROKEN;
    remote->eps[kind] = NULL;
    remote->port->listener.next_look = remote->port->listener.next_sweep = 0;
}

static void retire_at(struct provider_port *port, struct connection *connection, enum connection_state state,
                      uint64_t delay)
{
    connection->state = state;
    connection->deadline = clock_now() + delay;
    port->listener.next_sweep = MIN(port->listener.next_sweep, connection->deadline);
}

static void disconnect(struct provider_port *port, struct connection *connection)
{
    if (connection->state == FLUSHING)
        return;
    connection->receiver.ep = NULL;
    fi_shutdown(connection->ep, 0);
    retire_at(port, connection, FLUSHING, FLUSH_TIME);
}

static bool is_from(const struct provider_port *port, const struct connection *connection,
                    const void *address)
{
    return !connection->remote && memcmp(connection->request.address, address, port->address_length) == 0;
}

void ofi_abandon(struct remote *remote)
{
    for (int kind = 0; kind < LANES; kind++)
        ofi_hang_up(remote, kind);
    LIST_EACH (connection, &remote->port->listener.connections, struct connection, node)
        if (connection->state != FLUSHING && is_from(remote->port, connection, remote->address))
            retire_at(remote->port, connection, ABANDONED, ABANDONED_TIME);
}

static int accept_request(struct provider_port *port, struct connection *connection, struct fi_info *info)
{
    bool receives = connection->request.lane == LANE_MAIN;
    bool own_receives = receives && !port->receiver.ep;
    info->tx_attr->size = 1;
    info->rx_attr->size = own_receives ? CONNECTION_RECEIVES : 1;
    int status = open_ep(port, connection, info, receives ? port->receiver.ep : NULL);
    if (status)
        return fail_to_connect(status);
    if (own_receives && (status = ofi_open_connection_receiver(port, &connection->receiver, connection->ep)))
        return status;
    status = fi_accept(connection->ep, NULL, 0);
    return status ? fail_to_connect(status) : 0;
}

static void requested(struct provider_port *port, struct fi_info *info, const struct request *given)
{
    struct request request = *given;
    struct sockaddr_in6 copy;
    memmove(request.address, ofi_in_our_scope(port, given->address, &copy), port->address_length);
    /* A port dials again only after it has given up the last connection, which we may not have heard. */
    LIST_EACH (old, &port->listener.connections, struct connection, node)
        if (old->request.lane == request.lane && is_from(port, old, request.address))
            disconnect(port, old);

    struct connection *connection = new_connection(port, OPEN);
    if (connection)
        connection->request = request;
    int status = connection ? accept_request(port, connection, info) : ofi_fail(-FI_ENOMEM, "connect");
    if (!status)
        return;
    fi_reject(port->listener.pep, info->handle, NULL, 0);
    if (connection)
        retire_at(port, connection, FLUSHING, 0);
    /* Without the peer's packets our endpoints to it are of no use. */
    struct remote *remote = ofi_known_remote(port, request.address);
    if (remote && request.lane == LANE_MAIN)
        ofi_mark_failed(remote, status);
}

/* An event may name an endpoint that has been closed since, so its fid is only compared. */
static struct connection *connection_of(struct provider_port *port, const struct fid *fid)
{
    LIST_EACH (connection, &port->listener.connections, struct connection, node)
        if (connection->ep && &connection->ep->fid == fid)
            return connection;
    return NULL;
}

static void lost(struct provider_port *port, struct connection *connection, int status)
{
    struct remote *remote = connection->remote;
    if (!remote) {
        disconnect(port, connection);
        return;
    }
    enum lane_kind kind = connection->request.lane;
    if (connection->state == DIALLING && kind >= LANE_RMA)
        note_rma_failure(remote, status);
    else if (connection->state == DIALLING)
        ofi_mark_failed(remote, status);
    ofi_break(remote, kind);
}

static bool take_error(struct provider_port *port)
{
    struct fi_eq_err_entry error = {0};
    if (fi_eq_readerr(port->listener.eq, &error, 0) <= 0)
        return false;
    struct connection *connection = connection_of(port, error.fid);
    if (connection)
        lost(port, connection, -abs(error.err));
    return true;
}

static bool take_event(struct provider_port *port)
{
    union {
        struct fi_eq_cm_entry entry;
        char room[sizeof(struct fi_eq_cm_entry) + sizeof(struct request)];
    } event = {.room = {0}};
    uint32_t type;
    ssize_t length = fi_eq_read(port->listener.eq, &type, &event, sizeof event, 0);
    if (length < 0)
        return length == -FI_EAVAIL && take_error(port);

    struct connection *connection = connection_of(port, event.entry.fid);
    if (type == FI_CONNREQ) {
        requested(port, event.entry.info, (const struct request *)(void *)event.entry.data);
        fi_freeinfo(event.entry.info);
    } else if (connection && type == FI_SHUTDOWN) {
        lost(port, connection, -FI_ECONNRESET);
    } else if (connection && type == FI_CONNECTED && connection->state == DIALLING) {
        connection->state = OPEN;
        connection->remote->eps[connection->request.lane] = connection->ep;
    }
    return true;
}

/* Closes the connections whose time has come, and returns how many. */
static int sweep(struct provider_port *port, uint64_t now)
{
    int closed = 0;
    struct list flushed;
    list_init(&flushed);
    port->listener.next_sweep = NEVER;
    LIST_EACH (connection, &port->listener.connections, struct connection, node) {
        if (connection->state == BROKEN) {
            ofi_hang_up(connection->remote, connection->request.lane);
            closed++;
        } else if (connection->state != ABANDONED && connection->state != FLUSHING) {
            continue;
        } else if (now < connection->deadline) {
            port->listener.next_sweep = MIN(port->listener.next_sweep, connection->deadline);
        } else if (connection->state == FLUSHING) {
            list_remove(&connection->node);
            list_append(&flushed, &connection->node);
        } else if (ofi_known_remote(port, connection->request.address)) {
            connection->state = OPEN;
        } else {
            disconnect(port, connection);
        }
    }
    LIST_EACH (connection, &flushed, struct connection, node) {
        collect_all(port);
        close_ep(port, connection);
        ofi_deliver(port); /* packets may still lie in its buffers */
        free_connection(port, connection);
        closed++;
    }
    return closed;
}

int ofi_progress_connections(struct provider_port *port)
{
    struct listener *listener = &port->listener;
    uint64_t now = clock_now();
    int events = 0;
    if (now < listener->next_look)
        return 0;
    listener->next_look = now + EVENT_INTERVAL;
    while (take_event(port))
        events++;
    now = events ? clock_now() : now;
    return now < listener->next_sweep ? events : events + sweep(port, now);
}

void ofi_arm_connections(struct provider_port *port)
{
    struct listener *listener = &port->listener;
    listener->next_look = 0; /* the fd does not say which queue woke it */
    if (listener->timer_due == listener->next_sweep)
        return;
    listener->timer_due = listener->next_sweep;
    /* A time of 0 stops the timer. Setting it also clears the fd. */
    uint64_t due = listener->next_sweep == NEVER ? 0 : MAX(listener->next_sweep, 1);
    timerfd_settime(listener->timer_fd, TFD_TIMER_ABSTIME,
                    &(struct itimerspec){.it_value = clock_timespec(due)}, NULL);
}

void ofi_close_connections(struct provider_port *port)
{
    struct listener *listener = &port->listener;
    if (listener->pep)
        fi_close(&listener->pep->fid);
    LIST_EACH (remote, &port->remotes, struct remote, node)
        ofi_abandon(remote);
    LIST_EACH (connection, &listener->connections, struct connection, node)
        close_ep(port, connection);
    list_init(&port->arrived);
    LIST_EACH (connection, &listener->connections, struct connection, node)
        free_connection(port, connection);
    if (port->receiver.ep)
        fi_close(&port->receiver.ep->fid);
    if (listener->eq)
        fi_close(&listener->eq->fid);
    if (listener->timer_fd >= 0)
        close(listener->timer_fd);
    if (listener->epoll_fd >= 0)
        close(listener->epoll_fd);
}
