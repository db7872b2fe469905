/* The server side of the greeting, and the limits on unauthenticated connections. */
#include "control/handshake/pending.h"
#include <stdlib.h>
#include <sys/param.h>

#define TIMEOUT_MIN_MS 2000
#define HANDSHAKE_TIME (200 * MILLISECOND)

struct pending {
    struct list node;
    struct pending_set *set;
    const struct service *service;
    struct connection *connection;
    uint64_t arrived;
    struct timer expiry;
};

static void destroy(struct pending *pending)
{
    timer_clear(&pending->set->local->reactor->timers, &pending->expiry);
    connection_close(pending->connection);
    list_remove(&pending->node);
    pending->set->count--;
    free(pending);
}

/* Health checks and port scans are routine. An agent that is set up wrongly deserves a warning. */
static void drop(struct pending *pending, int status)
{
    bool routine = status == -EBADMSG || status == -ECONNRESET || status == -ETIMEDOUT;
    log_line(pending->set->local->reactor->log, routine ? XFER_LOG_DEBUG : XFER_LOG_WARN,
             "refused a connection from %s: %s", pending->connection->remote, xfer_error());
    destroy(pending);
}

static void expire(struct timer *timer)
{
    drop(CONTAINER(timer, struct pending, expiry),
         fail(-ETIMEDOUT, "it did not finish the handshake in time"));
}

static void read_request(struct connection *connection)
{
    struct pending *pending = connection->owner;
    bool resolving = connection->greeting.purpose == PURPOSE_RESOLVE;
    struct control_message message;
    int status = connection_read(connection, &message);
    if (status == -EAGAIN)
        return;
    if (status == -EACCES)
        error_set(resolving ? "it has another key (XFER_KEY)"
                  : connection->uses_key
                      ? "it has another key (XFER_KEY), or does not hold this agent's address"
                      : "it does not hold this agent's address");
    bool dials = !status && (message.type == CTL_HELLO || message.type == CTL_JOIN ||
                             message.type == CTL_STREAM || message.type == CTL_FOLDERS);
    if (!status && !(resolving ? message.type == CTL_RESOLVE : dials))
        status = fail_out_of_turn();
    if (status) {
        drop(pending, status);
        return;
    }
    struct pending_set *set = pending->set;
    const struct service *service = pending->service;
    pending->connection = NULL;
    destroy(pending);
    set->authenticated(set, service, connection, &message);
}

static void read_greeting(struct connection *connection)
{
    struct pending *pending = connection->owner;
    const struct local_agent *local = pending->set->local;
    connection->resolves = pending->service->purpose == PURPOSE_RESOLVE;
    int status = connection_read_greeting(connection, local->settings, &local->address, false);
    if (!status)
        connection->ready = read_request;
    else if (status != -EAGAIN)
        drop(pending, status);
}

static void evict_oldest(struct pending_set *set)
{
    drop(LIST_FIRST(&set->connections, struct pending, node),
         fail(-ETIMEDOUT, "it was the oldest of too many unfinished handshakes"));
}

void pending_add(struct pending_set *set, const struct service *service, int fd,
                 const struct socket_address *from)
{
    const struct local_agent *local = set->local;
    struct connection *connection;
    if (connection_open(local->reactor, fd, from, read_greeting, NULL, &connection) != 0)
        return;
    struct pending *pending = connection->owner = malloc(sizeof *pending);
    if (!pending) {
        connection_close(connection);
        return;
    }
    if (set->count == PENDING_MAX)
        evict_oldest(set);
    *pending =
        (struct pending){.set = set, .service = service, .connection = connection, .arrived = clock_now()};
    list_append(&set->connections, &pending->node);
    set->count++;
    timer_set(&local->reactor->timers, &pending->expiry,
              clock_deadline(MAX(local->settings->peer_timeout_ms, TIMEOUT_MIN_MS)), expire);
}

bool pending_evict_idle(struct pending_set *set)
{
    if (!set->count ||
        clock_now() - LIST_FIRST(&set->connections, struct pending, node)->arrived < HANDSHAKE_TIME)
        return false;
    evict_oldest(set);
    return true;
}

void pending_drop_all(struct pending_set *set, const struct service *service)
{
    LIST_EACH (pending, &set->connections, struct pending, node)
        if (pending->service == service)
            destroy(pending);
}
