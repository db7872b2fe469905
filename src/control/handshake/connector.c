/* The client side of the greeting, and of the first request. */
#include "control/handshake/connector.h"
#include "base/text.h"
#include <sys/param.h>

/* The pause between two attempts, and the longest that the last one waits for its turn. */
#define STAGGER (200 * MILLISECOND)
#define ALL_STARTED (800 * MILLISECOND)
#define RETRY_FIRST (2 * MILLISECOND)
#define RETRY_DOUBLINGS 6U

uint64_t connector_retry_time(unsigned tries)
{
    return clock_now() + (RETRY_FIRST << MIN(tries, RETRY_DOUBLINGS));
}

void connector_stop(struct connector *connector)
{
    timer_clear(&connector->local->reactor->timers, &connector->timer);
    for (size_t i = 0; i < connector->tried; i++) {
        connection_close(connector->attempts[i]);
        connector->attempts[i] = NULL;
    }
    connector->tried = 0;
    connection_close(connector->connection);
    connector->connection = NULL;
}

bool connector_has_connected(const struct connector *connector)
{
    for (size_t i = 0; i < connector->tried; i++)
        if (connector->attempts[i] && socket_peer_address(connector->attempts[i]->watch.fd).any.sa_family)
            return true;
    return connector->connection;
}

/* If the addresses fail in different ways, the status of the one that got furthest is reported. */
static int progress_of(int status)
{
    static const int order[] = {-EBADMSG, -ECONNREFUSED, -ECONNRESET, -EACCES, -EPROTO};
    for (int i = 0; i < (int)(sizeof order / sizeof *order); i++)
        if (order[i] == status)
            return i + 1;
    return 0;
}

static void note_failure(struct connector *connector, int status)
{
    /* A unix socket gives -EAGAIN when its backlog is full, which is worth a retry. */
    if (status == -EAGAIN)
        status = -ECONNRESET;
    if (!connector->status || progress_of(status) > progress_of(connector->status))
        connector->status = status;
    text_append(connector->reasons, sizeof connector->reasons, "; ", "%s", xfer_error());
}

static void read_response(struct connection *connection)
{
    struct connector *connector = connection->owner;
    struct control_message response;
    int status = connection_read(connection, &response);
    if (status == -EAGAIN)
        return;
    if (status == -EACCES && !connector->agent)
        error_set("the listener has another key (XFER_KEY)");
    else if (status == -EACCES && connection->uses_key)
        error_set("it has another key (XFER_KEY), or this is not its address");
    if (status)
        error_set("cannot connect to %s: %s", connection->remote, xfer_error());
    connector->ended(connector, status ? NULL : &response, status);
}

static int attempt(struct connector *connector, size_t index);
static void try_next(struct timer *timer);

static void read_greeting(struct connection *connection)
{
    struct connector *connector = connection->owner;
    int status = connection_read_greeting(connection, connector->local->settings, connector->agent, true);
    if (status == -EAGAIN)
        return;
    size_t index = 0;
    while (connector->attempts[index] != connection)
        index++;
    connector->attempts[index] = NULL;
    if (status == -EBADMSG && connection->state == CONNECTION_MISDIRECTED &&
        connector->balanced >> index & 1 && connector->detours++ < CONNECTOR_DETOURS_MAX &&
        attempt(connector, index) == 0) {
        connection_close(connection);
        return;
    }
    if (status) {
        note_failure(connector, fail(status, "cannot connect to %s: %s", connection->remote, xfer_error()));
        connection_close(connection);
        try_next(&connector->timer);
        return;
    }
    connector_stop(connector);
    connector->connection = connection;
    connection->ready = read_response;
    connector->send_request(connector);
}

static int attempt(struct connector *connector, size_t index)
{
    const struct local_agent *local = connector->local;
    const struct socket_address *target = &connector->targets.at[index];
    int fd = socket_connect(target, local->settings->peer_timeout_ms);
    int status = fd < 0 ? fd
                        : connection_open(local->reactor, fd, target, read_greeting, connector,
                                          &connector->attempts[index]);
    if (!status)
        connection_greet(connector->attempts[index], local->settings, connector->agent);
    return status;
}

static void try_next(struct timer *timer)
{
    struct connector *connector = CONTAINER(timer, struct connector, timer);
    while (connector->tried < connector->targets.count) {
        int status = attempt(connector, connector->tried++);
        if (!status) {
            size_t count = connector->targets.count;
            if (connector->tried < count)
                timer_set(&connector->local->reactor->timers, timer,
                          clock_now() + MIN(STAGGER, ALL_STARTED / (count - 1)), try_next);
            return;
        }
        note_failure(connector, status);
    }
    for (size_t i = 0; i < connector->tried; i++)
        if (connector->attempts[i])
            return;
    connector_stop(connector);
    connector->ended(connector, NULL, fail(connector->status, "%s", connector->reasons));
}

void connector_start(struct connector *connector, uint64_t when)
{
    connector_stop(connector);
    connector->status = 0;
    connector->detours = 0;
    connector->reasons[0] = '\0';
    timer_set(&connector->local->reactor->timers, &connector->timer, when, try_next);
}
