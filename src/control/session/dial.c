/* The dialing side: sends the hello, and retries until the deadline. */
#include "control/session/dial.h"
#include "control/handshake/container.h"
#include "control/io/transition.h"
#include "control/session/approach.h"
#include "control/session/establish.h"
#include <stdlib.h>

#define ANOTHER_USER "it belongs to another user"
#define ASK_TIME (250 * MILLISECOND)

enum dial_state {
    DIAL_WAITING,    /* for the time of the next try */
    DIAL_CONNECTING, /* the connector is at work */
    DIAL_HELLO_SENT,
    DIAL_IN_SESSION, /* a session with that agent is being set up, and its outcome decides */
};

struct dial {
    struct list node;
    struct map_node by_incarnation;
    struct control *control;
    enum dial_state state;
    struct agent_address address;
    struct approach approach;
    struct control_event *event; /* allocated ahead, so that reporting a failure cannot fail */
    struct connector connector;
    struct timer next_try, expiry;
    unsigned tries, resets;
};

static struct dial *find(struct control *control, uint64_t incarnation)
{
    struct map_node *node = map_first(&control->dials_by_incarnation, incarnation);
    return node ? CONTAINER(node, struct dial, by_incarnation) : NULL;
}

static void set_state(struct dial *dial, enum dial_state next)
{
    /* A session that the other agent dialed can fail at any time, which leads to DIAL_WAITING. */
    static const unsigned transitions[] = {
        [DIAL_WAITING] = TO(DIAL_WAITING) | TO(DIAL_CONNECTING) | TO(DIAL_IN_SESSION),
        [DIAL_CONNECTING] = TO(DIAL_WAITING) | TO(DIAL_HELLO_SENT) | TO(DIAL_IN_SESSION),
        [DIAL_HELLO_SENT] = TO(DIAL_WAITING) | TO(DIAL_IN_SESSION),
        [DIAL_IN_SESSION] = TO(DIAL_WAITING),
    };
    check_transition(dial->control->log, "dial", transitions, dial->state, next);
    dial->state = next;
    timer_clear(&dial->control->reactor.timers, &dial->next_try);
    if (next == DIAL_WAITING || next == DIAL_IN_SESSION)
        connector_stop(&dial->connector);
}

/* Drops the session that this dial started, if it is still being set up. */
static void cancel_session(struct dial *dial)
{
    struct control_session *session = session_find(dial->control, dial->address.incarnation);
    if (session && session->base.dialed && !session_has_connected(session))
        session_destroy(session);
}

static void destroy(struct dial *dial)
{
    struct control *control = dial->control;
    connector_stop(&dial->connector);
    approach_end(&dial->approach);
    timer_clear(&control->reactor.timers, &dial->next_try);
    timer_clear(&control->reactor.timers, &dial->expiry);
    map_remove(&control->dials_by_incarnation, &dial->by_incarnation);
    list_remove(&dial->node);
    control_event_free(dial->event);
    free(dial);
}

static void give_up(struct dial *dial, int status)
{
    log_line(dial->control->log, XFER_LOG_INFO, "%s", xfer_error());
    control_event_post(dial->control, &dial->event, CONTROL_DIAL_FAILED, status);
    cancel_session(dial);
    destroy(dial);
}

static void give_up_unreached(struct dial *dial, int status)
{
    approach_explain(&dial->approach, &dial->connector);
    give_up(dial, status);
}

static void expire(struct timer *timer)
{
    struct dial *dial = CONTAINER(timer, struct dial, expiry);
    char where[SOCKET_TEXT_MAX] = "its address";
    if (dial->connector.targets.count)
        socket_text(&dial->connector.targets.at[0], where);
    bool responded = dial->state == DIAL_HELLO_SENT || session_find(dial->control, dial->address.incarnation);
    (responded ? give_up : give_up_unreached)(dial, fail(-ETIMEDOUT, "the agent at %s did not %s in time%s%s",
                                                         where, responded ? "finish the handshake" : "answer",
                                                         *dial->connector.reasons ? ": " : "",
                                                         dial->connector.reasons));
}

static bool is_local_shortage(int status)
{
    return status == -EMFILE || status == -ENFILE || status == -ENOMEM || status == -ENOBUFS ||
           status == -ENOSPC;
}

static void try_now(struct timer *timer);

static void retry(struct dial *dial)
{
    set_state(dial, DIAL_WAITING);
    timer_set(&dial->control->reactor.timers, &dial->next_try, connector_retry_time(dial->tries++), try_now);
}

static void retry_or_give_up(struct dial *dial, int status)
{
    if (status == -ECONNRESET && dial->resets++ < CONNECTOR_RESETS_MAX)
        retry(dial);
    else if (session_find(dial->control, dial->address.incarnation))
        set_state(dial, DIAL_IN_SESSION); /* The other agent's dial got through. */
    else if (status == -EPROTO || status == -EACCES || is_local_shortage(status))
        give_up(dial, status);
    else
        give_up_unreached(dial, fail(-EHOSTUNREACH, "the agent is gone or unreachable: %s", xfer_error()));
}

static void try_next_way(struct dial *dial)
{
    set_state(dial, DIAL_WAITING);
    timer_set(&dial->control->reactor.timers, &dial->next_try, 0, try_now);
}

static void give_up_way(struct dial *dial)
{
    approach_failed(&dial->approach, &dial->connector);
    try_next_way(dial);
}

static void knock_instead(struct timer *timer)
{
    struct dial *dial = CONTAINER(timer, struct dial, next_try);
    approach_knock_instead(&dial->approach);
    try_next_way(dial);
}

static void fail_attempt(struct dial *dial, int status)
{
    if (approach_may_knock(&dial->approach) && status != -EPROTO && status != -EACCES &&
        status != -ECONNRESET)
        knock_instead(&dial->next_try);
    else if (status == -ECONNREFUSED && clock_now() < dial->approach.knock_ends)
        retry(dial); /* A socket's file appears just before it listens. */
    else if (approach_is_by_file(&dial->approach) && status != -EPROTO && status != -ECONNRESET)
        give_up_way(dial);
    else
        retry_or_give_up(dial, status);
}

static void receive_hello(struct connector *connector, const struct control_message *response, int status)
{
    struct dial *dial = CONTAINER(connector, struct dial, connector);
    struct connection *connection = connector->connection;
    if (!response) {
        fail_attempt(dial, status);
    } else if (dial->approach.way == APPROACH_ASK) {
        approach_answered(&dial->approach, connector, response);
        try_next_way(dial);
    } else if (response->type == CTL_COLLISION || session_find(dial->control, dial->address.incarnation)) {
        retry(dial);
    } else if (response->type != CTL_HELLO || response->hello.incarnation != dial->address.incarnation) {
        retry_or_give_up(dial, fail(-EPROTO, "cannot connect to %s: " OUT_OF_TURN, connection->remote));
    } else if (approach_is_by_file(&dial->approach) && !response->hello.same_user) {
        error_set(ANOTHER_USER);
        give_up_way(dial);
    } else {
        connector->connection = NULL;
        set_state(dial, DIAL_IN_SESSION);
        establish_session(dial->control, connection, &response->hello, &dial->address);
    }
}

static void send_hello(struct connector *connector)
{
    struct dial *dial = CONTAINER(connector, struct dial, connector);
    if (session_find(dial->control, dial->address.incarnation)) {
        set_state(dial, DIAL_IN_SESSION);
        return;
    }
    struct control_message request =
        dial->approach.way == APPROACH_ASK
            ? container_request(connector->local)
            : establish_hello(dial->control, connector->connection, dial->approach.via.id);
    if (approach_is_by_file(&dial->approach) && !request.hello.same_user) {
        error_set(ANOTHER_USER);
        give_up_way(dial);
        return;
    }
    set_state(dial, DIAL_HELLO_SENT);
    connection_send(connector->connection, &request, NULL);
}

static void try_now(struct timer *timer)
{
    struct dial *dial = CONTAINER(timer, struct dial, next_try);
    struct control *control = dial->control;
    if (session_find(control, dial->address.incarnation)) {
        set_state(dial, DIAL_IN_SESSION);
    } else if (dial->address.incarnation == control->local.address.incarnation) {
        struct control_message hello = establish_hello(control, NULL, dial->approach.via.id);
        set_state(dial, DIAL_IN_SESSION);
        establish_session(control, NULL, &hello.hello, &dial->address);
    } else {
        set_state(dial, DIAL_CONNECTING);
        int status = approach_aim(&dial->approach, &dial->connector);
        if (!status && approach_may_knock(&dial->approach)) /* Docker drops what goes between its networks. */
            timer_set(&control->reactor.timers, timer, clock_now() + ASK_TIME, knock_instead);
        if (status == -EAGAIN)
            retry(dial);
        else if (status)
            give_up_unreached(dial, status);
        else
            connector_start(&dial->connector, 0);
    }
}

/* The data side would mistake the failure of an earlier dial for that of a later one. */
static void drop_old_failures(struct control *control, uint64_t incarnation)
{
    LIST_EACH (event, &control->events, struct control_event, node)
        if (event->type == CONTROL_DIAL_FAILED && event->incarnation == incarnation)
            control_event_free(control_event_remove(control, event));
}

static int start(struct control *control, const struct agent_address *address,
                 const struct remote_listener *via, uint64_t deadline)
{
    const struct control_session *session = session_find(control, address->incarnation);
    if (session && session_has_connected(session))
        return 0;
    struct dial *dial = find(control, address->incarnation);
    if (dial) {
        if (deadline > dial->expiry.due)
            timer_set(&control->reactor.timers, &dial->expiry, deadline, expire);
        return 0;
    }
    dial = calloc(1, sizeof *dial);
    if (!dial || !(dial->event = calloc(1, sizeof(struct control_event)))) {
        free(dial);
        return fail_memory();
    }
    dial->event->incarnation = address->incarnation;
    dial->control = control;
    dial->address = *address;
    dial->connector = (struct connector){.local = &control->local,
                                         .agent = &dial->address,
                                         .send_request = send_hello,
                                         .ended = receive_hello};
    approach_begin(&dial->approach, &dial->connector, via);
    list_append(&control->dials, &dial->node);
    map_add(&control->dials_by_incarnation, &dial->by_incarnation, address->incarnation);
    timer_set(&control->reactor.timers, &dial->next_try, 0, try_now);
    timer_set(&control->reactor.timers, &dial->expiry, deadline, expire);
    return 0;
}

int control_dial(struct control *control, const void *address, const struct remote_listener *via,
                 uint64_t deadline)
{
    struct agent_address decoded;
    int status = address_decode(address, XFER_ADDRESS_SIZE, &decoded);
    if (status)
        return status;
    reactor_lock(&control->reactor);
    status = reactor_check_running(&control->reactor);
    if (!status)
        status = start(control, &decoded, via, deadline);
    if (!status)
        drop_old_failures(control, decoded.incarnation);
    reactor_unlock(&control->reactor);
    return status;
}

void control_stop_dialing(struct control *control, uint64_t incarnation)
{
    reactor_lock(&control->reactor);
    struct dial *dial = find(control, incarnation);
    if (dial) {
        cancel_session(dial);
        destroy(dial);
    }
    drop_old_failures(control, incarnation);
    reactor_unlock(&control->reactor);
}

bool dial_wins(struct control *control, uint64_t incarnation)
{
    const struct dial *dial = find(control, incarnation);
    return control->local.address.incarnation < incarnation && dial && dial->state == DIAL_HELLO_SENT &&
           dial->approach.way != APPROACH_ASK;
}

void dial_setup_ended(struct control *control, uint64_t incarnation, bool dialed, int status)
{
    struct dial *dial = find(control, incarnation);
    if (!dial)
        return;
    if (!status)
        destroy(dial);
    else if (!dialed)
        retry(dial);
    else if (status == -ECONNRESET || status == -ETIMEDOUT)
        retry_or_give_up(dial, status);
    else
        give_up(dial, status);
}

void dial_stop_all(struct control *control)
{
    LIST_EACH (dial, &control->dials, struct dial, node)
        destroy(dial);
}
