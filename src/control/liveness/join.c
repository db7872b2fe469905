/* Dials a further control socket. It is not bound, so it takes the route that a provider's would. */
#include "control/liveness/join.h"
#include "control/handshake/connector.h"
#include <stdlib.h>

/* The peer's kernel completes the TCP handshake within this time plus a few round trips, however busy its
 * process is. An unreachable network therefore delays a connect by no more than that. */
#define CONNECT_TIME (200 * MILLISECOND)
#define CONNECT_ROUND_TRIPS 4
/* Once TCP has connected, the peer's process has this long to respond. */
#define RESPONSE_TIME (3 * SECOND)
#define REDIAL_TIME SECOND

struct join {
    struct join_config config;
    struct connector connector;
    struct timer timeout;
    uint64_t began;
    unsigned tries;
};

static void disconnect(struct join *join)
{
    connection_reset(join->connector.connection);
    join->connector.connection = NULL;
    connector_stop(&join->connector);
    timer_clear(&join->config.local->reactor->timers, &join->timeout);
}

void join_stop(struct join **join)
{
    if (*join)
        disconnect(*join);
    free(*join);
    *join = NULL;
}

static void time_out(struct timer *timer);

static void dial_at(struct join *join, uint64_t when)
{
    const struct join_config *config = &join->config;
    uint64_t timeout =
        (config->persistent ? REDIAL_TIME : CONNECT_TIME) + CONNECT_ROUND_TRIPS * config->round_trip;
    disconnect(join);
    connector_start(&join->connector, when);
    timer_set(&config->local->reactor->timers, &join->timeout, when + timeout, time_out);
}

static void retry_or_fail(struct join *join, int status)
{
    if (join->config.persistent)
        dial_at(join, clock_now() + (status == -ETIMEDOUT ? 0 : REDIAL_TIME));
    else if (status == -ECONNRESET && join->tries < CONNECTOR_RESETS_MAX)
        dial_at(join, connector_retry_time(join->tries++));
    else
        join->config.ended(join->config.owner, NULL);
}

static void time_out(struct timer *timer)
{
    struct join *join = CONTAINER(timer, struct join, timeout);
    const struct connection *connection =
        join->connector.connection ? join->connector.connection : join->connector.attempts[0];
    bool connected = connection && socket_peer_address(connection->watch.fd).any.sa_family;
    if (connected && (join->config.persistent || clock_now() - join->began <= RESPONSE_TIME))
        timer_set(&join->config.local->reactor->timers, timer, clock_now() + REDIAL_TIME, time_out);
    else
        retry_or_fail(join, fail(-ETIMEDOUT, "it does not respond"));
}

static void receive_response(struct connector *connector, const struct control_message *response, int status)
{
    struct join *join = CONTAINER(connector, struct join, connector);
    struct connection *connection = connector->connection;
    if (!response) {
        retry_or_fail(join, status);
    } else if (response->type != CTL_JOINED) {
        retry_or_fail(join,
                      fail(-EPROTO, "%s", response->type == CTL_ABORT ? response->reason.text : OUT_OF_TURN));
    } else {
        connector->connection = NULL;
        join->config.ended(join->config.owner, connection);
    }
}

static void send_request(struct connector *connector)
{
    const struct join *join = CONTAINER(connector, struct join, connector);
    connection_send(connector->connection, &(struct control_message){CTL_JOIN, .join = join->config.request},
                    NULL);
}

struct join *join_start(const struct join_config *config)
{
    struct join *join = calloc(1, sizeof *join);
    if (!join)
        return NULL;
    join->config = *config;
    join->began = clock_now();
    join->connector = (struct connector){config->local,
                                         {1, {ip_with_port(&config->target, config->agent->port)}},
                                         config->agent,
                                         .send_request = send_request,
                                         .ended = receive_response};
    dial_at(join, join->began);
    return join;
}
