/* Checks the routes between two hosts, and keeps a control socket open on each route that works. */
#include "control/liveness/control_sockets.h"
#include "control/control.h"
#include "control/liveness/silence.h"
#include <stdlib.h>
#include <string.h>

/* The peer's kernel completes the TCP handshake within this time plus a few round trips, however busy its
 * process is. An unreachable network therefore delays a connect by no more than that. */
#define CONNECT_TIME (200 * MILLISECOND)
#define CONNECT_ROUND_TRIPS 4
/* A route that fails the check is lost to the session, and TCP repeats a SYN only after a second. So a few
 * brief tries come first, with half the round trips. */
#define BRIEF_TRIES 3
#define BRIEF_TIME (20 * MILLISECOND)
/* Nothing can hasten the second ARP request. Once that wait has been in vain, there is none for a while. */
#define NEIGHBOUR_TIME (1200 * MILLISECOND)
#define NEIGHBOUR_PAUSE (60 * SECOND)
/* Once TCP has connected, the peer's process has this long to respond. */
#define RESPONSE_TIME (3 * SECOND)
#define REDIAL_TIME SECOND

/* In the order in which they are reached. */
enum sockets_state {
    SOCKETS_NEW,      /* the acceptor's interfaces have not been sent, or have not arrived */
    SOCKETS_CHECKING, /* the dialer is trying the routes */
    SOCKETS_ACTIVE,   /* the dialer redials a socket that is lost */
    SOCKETS_ENDING,   /* the session is over, so nothing is redialed */
};

/* A pair of interfaces, and its socket. */
struct route {
    struct control_sockets *sockets;
    struct ip ours, theirs;
    uint16_t port;                 /* that the dialer connects to */
    struct connection *connection; /* or NULL */
    struct join *join;             /* while it is being dialed */
    struct silence silence;
};

/* Dials a route's socket, and requests that the peer add it to the session (CTL_JOIN). The socket is not
 * bound, so it takes the route that a provider's would. */
struct join {
    struct route *route;
    struct connector connector;
    struct timer timeout;
    uint64_t began, round_trip;
    unsigned tries, unanswered;
};

struct control_sockets {
    struct local_agent *local;
    const char *peer_name;
    void (*ready)(struct connection *connection);
    void (*checked)(void *owner, int status);
    void *owner;
    enum sockets_state state;
    bool dialed;
    bool translated;            /* the first route passes NAT, a published port or a tunnel */
    struct agent_address peer;  /* if this side dialed */
    uint16_t peer_port;         /* its own, which the first route may not use */
    uint64_t token;             /* shows that a joining socket belongs to this session */
    uint32_t working, required; /* a bit for each route: it passed the check; it counts for liveness */
    struct route *primary, routes[LINKS_MAX];
};

#define EACH_ROUTE(each, sockets)                                                                            \
    for (struct route *each = (sockets)->routes; each < (sockets)->routes + LINKS_MAX; each++)

static uint8_t index_of(const struct route *route)
{
    return (uint8_t)(route - route->sockets->routes);
}

static uint32_t bit_of(const struct route *route)
{
    return (uint32_t)1 << index_of(route);
}

static void log_route(const struct route *route, const char *what, const char *why)
{
    char ours[INET6_ADDRSTRLEN], theirs[INET6_ADDRSTRLEN];
    log_line(route->sockets->local->reactor->log, XFER_LOG_INFO, "with %s, the route from %s to %s %s%s",
             route->sockets->peer_name, ip_text(&route->ours, ours), ip_text(&route->theirs, theirs), what,
             why);
}

static void read_addresses(struct route *route, const struct connection *connection)
{
    struct socket_address ours = socket_own_address(connection->watch.fd),
                          theirs = socket_peer_address(connection->watch.fd);
    route->ours = ip_of(&ours.any);
    route->theirs = ip_of(&theirs.any);
    route->port = ntohs(theirs.v4.sin_port);
}

static struct ctl_ends ends_of(const struct control_sockets *sockets)
{
    int fd = sockets->routes->connection->watch.fd;
    struct socket_address dialer = sockets->dialed ? socket_own_address(fd) : socket_peer_address(fd),
                          acceptor = sockets->dialed ? socket_peer_address(fd) : socket_own_address(fd);
    return (struct ctl_ends){ip_of(&dialer.any), ip_of(&acceptor.any), dialer.v4.sin_port,
                             acceptor.v4.sin_port};
}

/* Resets the socket that the route had. `connection` may be NULL. */
static void replace_socket(struct route *route, struct connection *connection)
{
    silence_watch(&route->silence, connection, route->sockets->local->settings->peer_timeout_ms);
    connection_reset(route->connection);
    route->connection = connection;
    if (connection) {
        connection->ready = route->sockets->ready;
        connection->owner = route->sockets->owner;
    }
}

static uint32_t direct_routes(const struct control_sockets *sockets)
{
    return sockets->working & ~(uint32_t)sockets->translated;
}

void control_sockets_mark(struct control_sockets *sockets, struct candidates *candidates, bool only_direct)
{
    EACH_ROUTE (route, sockets)
        if ((only_direct ? direct_routes(sockets) : sockets->working) & bit_of(route))
            candidates_mark_reached(candidates, &route->ours, (uint8_t)(index_of(route) + 1));
}

bool control_sockets_have_direct_route(const struct control_sockets *sockets)
{
    return direct_routes(sockets);
}

void control_sockets_aim(const struct control_sockets *sockets, uint8_t number, struct connector *connector)
{
    const struct route *route = &sockets->routes[number - 1];
    connector->local = sockets->local;
    connector->agent = &sockets->peer;
    connector->targets = (struct targets){1, {ip_with_port(&route->theirs, route->port)}};
    connector->balanced = route == sockets->routes && sockets->translated;
    /* The first route may lead to a listener that has closed since. */
    if (route->port != sockets->peer_port && !sockets->translated)
        connector->targets.at[connector->targets.count++] = ip_with_port(&route->theirs, sockets->peer_port);
}

struct control_sockets *control_sockets_open(struct local_agent *local, struct connection *first,
                                             const char *peer_name, const struct agent_address *dialed,
                                             void (*checked)(void *owner, int status))
{
    struct control_sockets *sockets = calloc(1, sizeof *sockets);
    if (!sockets)
        return NULL;
    *sockets = (struct control_sockets){local,
                                        peer_name,
                                        first->ready,
                                        checked,
                                        first->owner,
                                        .dialed = dialed,
                                        .working = 1,
                                        .required = UINT32_MAX,
                                        .primary = sockets->routes};
    EACH_ROUTE (route, sockets)
        route->sockets = sockets;
    replace_socket(sockets->primary, first);
    read_addresses(sockets->primary, first);
    if (dialed) {
        sockets->peer = *dialed;
        return sockets;
    }
    randombytes_buf(&sockets->token, sizeof sockets->token);
    struct control_message message = {
        CTL_INTERFACES, .interfaces = {sockets->token, ends_of(sockets), .port = local->address.port}};
    candidates_interfaces(&message.interfaces.candidates, NULL, &local->exported);
    control_sockets_mark(sockets, &message.interfaces.candidates, false);
    connection_send(first, &message, NULL);
    sockets->state = SOCKETS_CHECKING;
    return sockets;
}

static void end_check(struct control_sockets *sockets, uint32_t working)
{
    sockets->working = working | 1;
    sockets->state = SOCKETS_ACTIVE;
    EACH_ROUTE (route, sockets)
        if (!(sockets->working & bit_of(route)))
            replace_socket(route, NULL);
    sockets->checked(sockets->owner, 0);
}

/* The dialer ends the check once every route has either connected or failed. */
static void end_check_if_done(struct control_sockets *sockets)
{
    struct control_message message = {CTL_CHECKED, .checked.translated = sockets->translated};
    EACH_ROUTE (route, sockets) {
        if (route->join)
            return;
        message.checked.working |= route->connection ? bit_of(route) : 0;
    }
    connection_send(sockets->primary->connection, &message, NULL);
    end_check(sockets, message.checked.working);
}

static void disconnect(struct join *join)
{
    connection_reset(join->connector.connection);
    join->connector.connection = NULL;
    connector_stop(&join->connector);
    timer_clear(&join->connector.local->reactor->timers, &join->timeout);
}

static void stop_join(struct route *route)
{
    if (route->join)
        disconnect(route->join);
    free(route->join);
    route->join = NULL;
}

/* `connection` is NULL after a failure, which this thread's error describes. */
static void end_join(struct route *route, struct connection *connection)
{
    log_route(route, connection ? "works" : "is not taken: ", connection ? "" : xfer_error());
    stop_join(route);
    if (connection)
        replace_socket(route, connection);
    if (route->sockets->state == SOCKETS_CHECKING)
        end_check_if_done(route->sockets);
}

/* A route that has passed the check is redialed until it works again. */
static bool is_redial(const struct join *join)
{
    return join->route->sockets->state == SOCKETS_ACTIVE;
}

static void time_out(struct timer *timer);

static void dial_at(struct join *join, uint64_t when)
{
    uint64_t timeout =
        (is_redial(join) ? REDIAL_TIME : CONNECT_TIME) + CONNECT_ROUND_TRIPS * join->round_trip;
    if (!is_redial(join) && join->unanswered < BRIEF_TRIES)
        timeout = BRIEF_TIME + CONNECT_ROUND_TRIPS / 2 * join->round_trip;
    disconnect(join);
    connector_start(&join->connector, when);
    timer_set(&join->connector.local->reactor->timers, &join->timeout, when + timeout, time_out);
}

static void retry_or_fail(struct join *join, int status)
{
    if (is_redial(join))
        dial_at(join, clock_now() + (status == -ETIMEDOUT ? 0 : REDIAL_TIME));
    else if (status == -ECONNRESET && join->tries < CONNECTOR_RESETS_MAX)
        dial_at(join, connector_retry_time(join->tries++));
    else
        end_join(join->route, NULL);
}

/* Whether to wait on, for a SYN that this host holds until it has the next hop's link address. */
static bool await_neighbour(struct join *join, const struct connection *connection)
{
    struct local_agent *local = join->connector.local;
    uint64_t now = clock_now();
    bool held = now >= local->neighbour_waits_resume && socket_holds_packets(connection->watch.fd);
    if (held && now - join->began > NEIGHBOUR_TIME) {
        local->neighbour_waits_resume = now + NEIGHBOUR_PAUSE;
        return false;
    }
    return held;
}

static void time_out(struct timer *timer)
{
    struct join *join = CONTAINER(timer, struct join, timeout);
    const struct connection *connection = join->connector.connection;
    for (size_t i = 0; i < join->connector.tried && !connection; i++)
        connection = join->connector.attempts[i];
    bool connected = connection && socket_peer_address(connection->watch.fd).any.sa_family;
    bool connecting = connection && !connected && !is_redial(join);
    if (connected && (is_redial(join) || clock_now() - join->began <= RESPONSE_TIME))
        timer_set(&join->connector.local->reactor->timers, timer, clock_now() + REDIAL_TIME, time_out);
    else if (connecting && await_neighbour(join, connection))
        timer_set(&join->connector.local->reactor->timers, timer, clock_now() + BRIEF_TIME, time_out);
    else if (!connected && !is_redial(join) && join->unanswered++ < BRIEF_TRIES)
        dial_at(join, clock_now());
    else
        retry_or_fail(join, fail(-ETIMEDOUT, "it does not answer"));
}

static void receive_joined(struct connector *connector, const struct control_message *response, int status)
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
        end_join(join->route, connection);
    }
}

static void send_join(struct connector *connector)
{
    const struct route *route = CONTAINER(connector, struct join, connector)->route;
    const struct ctl_join request = {connector->local->address.incarnation, route->sockets->token,
                                     index_of(route), route->ours};
    connection_send(connector->connection, &(struct control_message){CTL_JOIN, .join = request}, NULL);
}

static int dial(struct route *route)
{
    const struct control_sockets *sockets = route->sockets;
    struct join *join = route->join = malloc(sizeof *join);
    if (!join)
        return fail_memory();
    *join = (struct join){route, .began = clock_now(),
                          .round_trip = socket_round_trip(sockets->primary->connection->watch.fd)};
    join->connector = (struct connector){.send_request = send_join, .ended = receive_joined};
    control_sockets_aim(sockets, (uint8_t)(index_of(route) + 1), &join->connector);
    dial_at(join, join->began);
    return 0;
}

static int begin_check(struct control_sockets *sockets, const struct ctl_interfaces *theirs)
{
    const struct interfaces *interfaces;
    int status = local_interfaces(sockets->local, &interfaces);
    if (status)
        return status;
    struct candidates ours;
    struct ip sources[CANDIDATES_MAX];
    struct pair pairs[LINKS_MAX - 1];
    struct ctl_ends ends = ends_of(sockets);
    sockets->translated = memcmp(&ends, &theirs->ends, sizeof ends) != 0;
    candidates_interfaces(&ours, NULL, interfaces);
    control_sockets_mark(sockets, &ours, true);
    for (size_t i = 0; i < theirs->candidates.count; i++)
        sources[i] = socket_source_for(&theirs->candidates.devices[i].ip);
    size_t count = pair_interfaces(&ours, &theirs->candidates, sources, pairs, LINKS_MAX - 1);
    sockets->token = theirs->token;
    sockets->peer_port = theirs->port;
    sockets->state = SOCKETS_CHECKING;
    for (size_t i = 0; i < count && !status; i++) {
        struct route *route = &sockets->routes[i + 1];
        route->ours = ours.devices[pairs[i].dialer].ip;
        route->theirs = theirs->candidates.devices[pairs[i].acceptor].ip;
        route->port = theirs->port;
        status = dial(route);
    }
    return status;
}

void control_sockets_receive(struct control_sockets *sockets, const struct control_message *message)
{
    if (!sockets->dialed && message->type == CTL_CHECKED) {
        sockets->translated = message->checked.translated;
        end_check(sockets, message->checked.working);
        return;
    }
    int status = sockets->state == SOCKETS_NEW && message->type == CTL_INTERFACES
                     ? begin_check(sockets, &message->interfaces)
                     : fail_out_of_turn();
    if (status)
        sockets->checked(sockets->owner, status);
    else
        end_check_if_done(sockets);
}

static const char *interface_of(const struct interfaces *interfaces, const struct ip *ip)
{
    for (size_t i = 0; i < interfaces->count; i++)
        if (ip_equal(&interfaces->at[i].ip, ip))
            return interfaces->at[i].name;
    return "";
}

/* Providers connect in both directions, so a route must also work from the acceptor to the dialer. */
static int check_reverse_route(const struct route *route, const struct ip *claimed)
{
    const struct interfaces *exported = &route->sockets->local->exported;
    struct ip source = socket_source_for(&route->theirs);
    if (!ip_equal(&route->theirs, claimed))
        return fail(-EHOSTUNREACH, "its address is translated on the way");
    if (strcmp(interface_of(exported, &source), interface_of(exported, &route->ours)) != 0)
        return fail(-EHOSTUNREACH, "the way back leaves by another interface");
    return 0;
}

int control_sockets_admit(struct control_sockets *sockets, struct connection *connection,
                          const struct ctl_join *request)
{
    if (!sockets || sockets->dialed || connection->local || sockets->token != request->token)
        return fail(-ENOENT, "it has no such session");
    struct route *route = &sockets->routes[request->index];
    bool checking = sockets->state == SOCKETS_CHECKING;
    if (checking ? route == sockets->primary : !(sockets->working & bit_of(route)))
        return fail(-ETIMEDOUT, "it came out of turn");
    if (checking) {
        read_addresses(route, connection);
        int status = check_reverse_route(route, &request->source);
        if (status)
            return status;
    }
    connection_send(connection, &(struct control_message){.type = CTL_JOINED}, NULL);
    replace_socket(route, connection);
    return 0;
}

struct connection *control_sockets_primary(const struct control_sockets *sockets)
{
    return sockets->primary->connection;
}

bool control_sockets_are_in_doubt(const struct control_sockets *sockets)
{
    return silence_has_begun(&sockets->primary->silence);
}

void control_sockets_send_on_all(struct control_sockets *sockets, const struct control_message *message)
{
    struct connection *spared =
        control_sockets_are_in_doubt(sockets) ? control_sockets_primary(sockets) : NULL;
    bool sent = false;
    EACH_ROUTE (route, sockets) {
        if (route->connection && route->connection != spared) {
            connection_send(route->connection, message, NULL);
            sent = true;
        }
    }
    if (!sent && spared)
        connection_send(spared, message, NULL);
}

void control_sockets_each(struct control_sockets *sockets, void (*act)(struct connection *))
{
    EACH_ROUTE (route, sockets)
        if (route->connection)
            act(route->connection);
}

void control_sockets_require(struct control_sockets *sockets, uint32_t required)
{
    sockets->required = required;
}

bool control_sockets_survive(struct control_sockets *sockets, struct connection *lost, bool negotiating)
{
    struct route *route = sockets->routes, *other = NULL;
    while (route->connection != lost)
        route++;
    EACH_ROUTE (each, sockets)
        if (each != route && each->connection && sockets->required & bit_of(each))
            other = each;
    if (negotiating ? route == sockets->primary : lost->state == CONNECTION_ENDED || !other)
        return false;
    log_route(route, "is lost: ", xfer_error());
    if (route == sockets->primary)
        sockets->primary = other;
    replace_socket(route, NULL);
    /* If there is no memory to redial it, the other sockets still serve. */
    if (sockets->dialed && sockets->state == SOCKETS_ACTIVE)
        dial(route);
    return true;
}

void control_sockets_stop_dialing(struct control_sockets *sockets)
{
    sockets->state = SOCKETS_ENDING;
    EACH_ROUTE (route, sockets)
        stop_join(route);
}

void control_sockets_close(struct control_sockets *sockets)
{
    EACH_ROUTE (route, sockets)
        silence_watch(&route->silence, NULL, 0);
    control_sockets_each(sockets, connection_close);
    sodium_memzero(sockets, sizeof *sockets);
    free(sockets);
}
