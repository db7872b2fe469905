#include "control/dial.h"
#include "control/call.h"
#include "control/session.h"
#include <stdlib.h>
#include <string.h>

struct dial {
    struct list node;
    struct map_node by_incarnation;
    struct control *control;
    struct agent_address address;
    uint64_t listener;
    struct control_event *event;
    struct call call;
    struct connection *connection; /* that waits for the answer to our hello */
    struct timer next_try, expiry;
    unsigned tries, hang_ups;
};

static struct dial *find(struct control *control, uint64_t incarnation)
{
    struct map_node *node = map_first(&control->dials_by_incarnation, incarnation);
    return node ? CONTAINER(node, struct dial, by_incarnation) : NULL;
}

static void stop_calling(struct dial *dial)
{
    call_stop(&dial->call);
    connection_close(dial->connection);
    dial->connection = NULL;
    timer_clear(&dial->control->reactor.timers, &dial->next_try);
}

static void forget(struct dial *dial)
{
    struct control *control = dial->control;
    stop_calling(dial);
    timer_clear(&control->reactor.timers, &dial->expiry);
    map_remove(&control->dials_by_incarnation, &dial->by_incarnation);
    list_remove(&dial->node);
    control_event_free(dial->event);
    free(dial);
}

static void give_up(struct dial *dial, int status)
{
    log_line(dial->control->log, XFER_LOG_INFO, "%s", xfer_error());
    news_post(dial->control, dial->event, CONTROL_DIAL_FAILED, status);
    dial->event = NULL;
    session_call_off(dial->control, dial->address.incarnation);
    forget(dial);
}

static void expire(struct timer *timer)
{
    struct dial *dial = CONTAINER(timer, struct dial, expiry);
    char where[SOCKET_TEXT_MAX] = "its address";
    if (dial->call.targets.count)
        socket_text(&dial->call.targets.at[0], where);
    bool answered = dial->connection || session_is_live(dial->control, dial->address.incarnation);
    give_up(dial, fail(-ETIMEDOUT, "the agent at %s did not %s in time%s%s", where,
                       answered ? "finish the handshake" : "answer", *dial->call.reasons ? ": " : "",
                       dial->call.reasons));
}

static bool is_local_shortage(int status)
{
    return status == -EMFILE || status == -ENFILE || status == -ENOMEM || status == -ENOBUFS ||
           status == -ENOSPC;
}

static void try_now(struct timer *timer);

static void retry(struct dial *dial)
{
    stop_calling(dial);
    timer_set(&dial->control->reactor.timers, &dial->next_try, call_retry_time(dial->tries++), try_now);
}

static void retry_or_give_up(struct dial *dial, int status)
{
    if (status == -ECONNRESET && dial->hang_ups++ < CALL_HANG_UPS_MAX)
        retry(dial);
    else if (session_is_live(dial->control, dial->address.incarnation))
        stop_calling(dial); /* Its own call got through. */
    else if (status == -EPROTO || status == -EACCES || is_local_shortage(status))
        give_up(dial, status);
    else
        give_up(dial, fail(-EHOSTUNREACH, "the agent is gone or unreachable: %s", xfer_error()));
}

static void read_hello(struct connection *connection)
{
    struct dial *dial = connection->owner;
    struct step step;
    int status = connection_read(connection, &step);
    if (status == -EAGAIN)
        return;
    if (!status && (step.type == STEP_CROSSED || session_is_live(dial->control, dial->address.incarnation))) {
        retry(dial);
        return;
    }
    if (!status && (step.type != STEP_HELLO || step.hello.incarnation != dial->address.incarnation))
        status = fail(-EPROTO, "it sent a handshake message out of turn");
    if (status) {
        retry_or_give_up(dial, fail(status, "cannot connect to %s: %s", connection->remote, xfer_error()));
        return;
    }
    dial->connection = NULL;
    session_begin(dial->control, connection, &step.hello, true);
}

static void say_hello(struct call *call, struct connection *connection, int status)
{
    struct dial *dial = CONTAINER(call, struct dial, call);
    if (status) {
        retry_or_give_up(dial, status);
        return;
    }
    dial->connection = connection;
    connection->owner = dial;
    connection->ready = read_hello;
    struct step hello = session_hello(dial->control, connection, dial->listener);
    connection_send(connection, &hello, NULL);
}

enum nearness { IN_OUR_SUBNET, ROUTED, OUR_OWN };

/* An address that is also ours leads back to this host: loopback, or a bridge such as docker0. */
static enum nearness nearness_of(const struct ip *ip, const struct interfaces *interfaces)
{
    enum nearness nearness = ip_is_loopback(ip) ? OUR_OWN : ROUTED;
    for (const struct interface *each = interfaces->at; each < interfaces->at + interfaces->count; each++) {
        if (ip_equal(&each->ip, ip))
            return OUR_OWN;
        if (nearness == ROUTED && ip_share_prefix(&each->ip, ip, each->prefix))
            nearness = IN_OUR_SUBNET;
    }
    return nearness;
}

static int choose_targets(struct control *control, const struct agent_address *address,
                          struct targets *targets)
{
    targets->count = 0;
    if (address->host == control->address.host) {
        targets->at[targets->count++] = socket_address_of_agent(address->incarnation);
        return 0;
    }
    const struct interfaces *interfaces;
    int status = control_interfaces(control, &interfaces);
    if (status)
        return status;
    for (enum nearness wanted = IN_OUR_SUBNET; wanted <= (targets->count ? ROUTED : OUR_OWN); wanted++)
        for (size_t i = 0; i < address->ip_count; i++)
            if (nearness_of(&address->ips[i], interfaces) == wanted)
                targets->at[targets->count++] = ip_with_port(&address->ips[i], address->port);
    if (!targets->count)
        return fail(-EHOSTUNREACH,
                    "the agent is on another host, and none of its allowed devices (XFER_DEVICES) "
                    "has an IP address");
    return 0;
}

static void try_now(struct timer *timer)
{
    struct dial *dial = CONTAINER(timer, struct dial, next_try);
    struct control *control = dial->control;
    /* A session that is under way ends in dial_succeed or dial_set_back. */
    if (session_is_live(control, dial->address.incarnation))
        return;
    if (dial->address.incarnation == control->address.incarnation) {
        struct step hello = session_hello(control, NULL, dial->listener);
        session_begin(control, NULL, &hello.hello, true);
        return;
    }
    int status = choose_targets(control, &dial->address, &dial->call.targets);
    if (status)
        give_up(dial, status);
    else
        call_start(&dial->call, 0);
}

static void set_deadline(struct dial *dial, uint64_t deadline)
{
    timer_set(&dial->control->reactor.timers, &dial->expiry, deadline, expire);
}

/* They would be taken for the end of a later dial. */
static void drop_old_failures(struct control *control, uint64_t incarnation)
{
    LIST_EACH (event, &control->event, struct control_event, node) {
        if (event->type == CONTROL_DIAL_FAILED && event->incarnation == incarnation) {
            list_remove(&event->node);
            control_event_free(event);
        }
    }
    if (list_empty(&control->event))
        atomic_store(control->config.has_control_events, false);
}

static int start(struct control *control, const struct agent_address *address, uint64_t listener,
                 uint64_t deadline)
{
    if (session_is_connected(control, address->incarnation))
        return 0;
    struct dial *dial = find(control, address->incarnation);
    if (dial) {
        if (deadline > dial->expiry.due)
            set_deadline(dial, deadline);
        return 0;
    }
    dial = calloc(1, sizeof *dial);
    if (!dial || !(dial->event = news_new())) {
        free(dial);
        return fail_memory();
    }
    dial->event->incarnation = address->incarnation;
    dial->control = dial->call.control = control;
    dial->address = *address;
    dial->listener = listener;
    dial->call.callee = &dial->address;
    dial->call.ended = say_hello;
    list_append(&control->dials, &dial->node);
    map_add(&control->dials_by_incarnation, &dial->by_incarnation, address->incarnation);
    timer_set(&control->reactor.timers, &dial->next_try, 0, try_now);
    set_deadline(dial, deadline);
    return 0;
}

int control_dial(struct control *control, const void *address, uint64_t listener, uint64_t deadline)
{
    struct agent_address decoded;
    int status = address_decode(address, XFER_ADDRESS_SIZE, &decoded);
    if (status)
        return status;
    reactor_lock(&control->reactor);
    status = control_check_running(control);
    if (!status)
        status = start(control, &decoded, listener, deadline);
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
        session_call_off(control, incarnation);
        forget(dial);
    }
    drop_old_failures(control, incarnation);
    reactor_unlock(&control->reactor);
}

bool dial_wins(struct control *control, uint64_t incarnation)
{
    return control->address.incarnation < incarnation && find(control, incarnation);
}

const struct agent_address *dial_address(struct control *control, uint64_t incarnation)
{
    return &find(control, incarnation)->address;
}

void dial_succeed(struct control *control, uint64_t incarnation)
{
    struct dial *dial = find(control, incarnation);
    if (dial)
        forget(dial);
}

void dial_set_back(struct control *control, uint64_t incarnation, bool dialed, int status)
{
    struct dial *dial = find(control, incarnation);
    if (!dial)
        return;
    if (!dialed)
        retry(dial);
    else if (status == -ECONNRESET || status == -ETIMEDOUT)
        retry_or_give_up(dial, status);
    else
        give_up(dial, status);
}

void dial_stop_all(struct control *control)
{
    LIST_EACH (dial, &control->dials, struct dial, node)
        forget(dial);
}
