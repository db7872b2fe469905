/* Keeps a session's state, reports its links and its end, and serves the data side's calls on it. */
#include "control/session/session.h"
#include "base/process.h"
#include "control/io/transition.h"
#include <stdlib.h>
#include <string.h>

static const unsigned transitions[] = {
    [SESSION_NEW] =
        TO(SESSION_PASSING_FDS) | TO(SESSION_CHECKING_ROUTES) | TO(SESSION_LINKING) | TO(SESSION_CLOSED),
    [SESSION_PASSING_FDS] = TO(SESSION_LINKING) | TO(SESSION_CLOSED),
    [SESSION_CHECKING_ROUTES] = TO(SESSION_LINKING) | TO(SESSION_CLOSED),
    [SESSION_LINKING] = TO(SESSION_CONNECTED) | TO(SESSION_CLOSED),
    [SESSION_CONNECTED] = TO(SESSION_RELINKING) | TO(SESSION_CLOSING) | TO(SESSION_GONE) | TO(SESSION_CLOSED),
    [SESSION_RELINKING] = TO(SESSION_CONNECTED) | TO(SESSION_CLOSING) | TO(SESSION_GONE) | TO(SESSION_CLOSED),
    [SESSION_CLOSING] = TO(SESSION_GONE) | TO(SESSION_CLOSED),
    [SESSION_GONE] = TO(SESSION_CLOSED),
    [SESSION_CLOSED] = 0,
};

bool session_is_live(const struct control_session *session)
{
    return session->state < SESSION_CLOSING;
}

bool session_has_connected(const struct control_session *session)
{
    return session->state >= SESSION_CONNECTED;
}

void session_set_state(struct control_session *session, enum session_state next)
{
    bool was_live = session_is_live(session);
    check_transition(session->control->log, "session", transitions, session->state, next);
    session->state = next;
    if (!was_live || session_is_live(session))
        return;
    /* From here on, the same agent may connect again in a new session. */
    map_remove(&session->control->live_sessions, &session->by_incarnation);
    if (session->setup->stop)
        session->setup->stop(session);
    if (session->sockets)
        control_sockets_stop_dialing(session->sockets);
}

struct control_session *session_create(struct control *control, struct connection *connection,
                                       const struct ctl_hello *theirs, bool dialed)
{
    struct control_session *session = calloc(1, sizeof *session);
    if (!session || !(session->final_event = calloc(1, sizeof(struct control_event)))) {
        free(session);
        return NULL;
    }
    struct session *base = session->final_event->session = &session->base;
    base->incarnation = session->final_event->incarnation = theirs->incarnation;
    memcpy(base->name, theirs->name, sizeof base->name);
    base->unexpected_limit = theirs->unexpected_limit;
    base->rma = (enum rma_mode)theirs->rma;
    base->listener = theirs->listener;
    base->dialed = dialed;
    base->self = !connection;
    base->link_fd = base->doorbell_fds[0] = base->doorbell_fds[1] = session->process.fd = -1;
    session->control = control;
    session->connection = connection;
    list_append(&control->sessions, &session->node);
    map_add(&control->live_sessions, &session->by_incarnation, theirs->incarnation);
    return session;
}

struct control_session *session_find(struct control *control, uint64_t incarnation)
{
    struct map_node *node = map_first(&control->live_sessions, incarnation);
    return node ? CONTAINER(node, struct control_session, by_incarnation) : NULL;
}

void session_send_message(struct control_session *session, const struct control_message *message)
{
    if (session->sockets)
        connection_send(control_sockets_primary(session->sockets), message, NULL);
    else if (session->connection)
        connection_send(session->connection, message, NULL);
}

static void for_each_socket(struct control_session *session, void (*act)(struct connection *))
{
    if (session->sockets)
        control_sockets_each(session->sockets, act);
    else if (session->connection)
        act(session->connection);
}

void session_close_sockets(struct control_session *session)
{
    if (session->state == SESSION_CLOSED)
        return;
    session_set_state(session, SESSION_CLOSED);
    if (session->sockets)
        control_sockets_close(session->sockets);
    connection_close(session->connection);
    session->sockets = NULL;
    session->connection = NULL;
    watch_stop(&session->control->reactor, &session->process);
    process_close_fd(session->process.fd);
}

void session_destroy(struct control_session *session)
{
    session_close_sockets(session);
    session->setup->release(session);
    LIST_EACH (event, &session->control->events, struct control_event, node)
        if (event->session == &session->base)
            control_event_free(control_event_remove(session->control, event));
    control_event_free(session->final_event);
    list_remove(&session->node);
    free(session);
}

static void fail_setup(struct control_session *session, int status)
{
    struct control *control = session->control;
    uint64_t incarnation = session->base.incarnation;
    bool dialed = session->base.dialed, peer_left = status == -ECONNRESET || status == -ETIMEDOUT;
    if (!dialed)
        log_line(control->log, peer_left ? XFER_LOG_INFO : XFER_LOG_WARN, "%s", xfer_error());
    if (!dialed && !peer_left) {
        session->final_event->session = NULL;
        session->final_event->listener = session->base.listener;
        control_event_post(control, &session->final_event, CONTROL_REFUSED, status);
    }
    session_destroy(session);
    control->setup_ended(control, incarnation, dialed, status);
}

void session_fail(struct control_session *session, int status)
{
    if (!session_has_connected(session)) {
        fail_setup(session, status);
    } else if (session->state < SESSION_GONE) {
        session_set_state(session, SESSION_GONE);
        session->fell_silent = status == -ETIMEDOUT;
        for_each_socket(session, connection_stop_reading);
        log_line(session->control->log, XFER_LOG_DEBUG, "%s", xfer_error());
        control_event_post(session->control, &session->final_event, CONTROL_GONE, status);
    }
}

void session_abort(struct control_session *session, int status)
{
    struct control_message message = control_message_of_error(CTL_ABORT, status);
    session_send_message(session, &message);
    session_fail(session, fail(status, "cannot work with %s: %s", session->base.name, xfer_error()));
}

void session_post_links(struct control_session *session, struct control_event *event)
{
    struct control *control = session->control;
    event->session = &session->base;
    event->incarnation = session->base.incarnation;
    event->listener = session->base.listener;
    control_event_post(control, &event,
                       session->state == SESSION_RELINKING ? CONTROL_RELINKED : CONTROL_CONNECTED, 0);
    session->links_posted++;
    session_set_state(session, SESSION_CONNECTED);
    control->setup_ended(control, session->base.incarnation, session->base.dialed, 0);
}

/* ---- Calls from the data side */

static struct control_session *session_of(struct session *base)
{
    return CONTAINER(base, struct control_session, base);
}

struct control_event *control_take_event(struct control *control)
{
    reactor_lock(&control->reactor);
    struct control_event *event =
        list_empty(&control->events)
            ? NULL
            : control_event_remove(control, LIST_FIRST(&control->events, struct control_event, node));
    if (event && (event->type == CONTROL_CONNECTED || event->type == CONTROL_RELINKED))
        session_of(event->session)->links_taken++;
    reactor_unlock(&control->reactor);
    return event;
}

/* The peer may have started a relink that the data side has not seen yet. A report on the old links is
 * then ignored. */
static bool links_are_current(const struct control_session *session)
{
    return session->state == SESSION_CONNECTED && session->links_taken == session->links_posted;
}

void control_stalled(struct control *control, struct session *base)
{
    struct control_session *session = session_of(base);
    reactor_lock(&control->reactor);
    if (links_are_current(session) && session->setup->stalled)
        session->setup->stalled(session);
    reactor_unlock(&control->reactor);
}

void control_open_link(struct control *control, struct session *base, size_t link)
{
    struct control_session *session = session_of(base);
    reactor_lock(&control->reactor);
    if (links_are_current(session) && session->setup->open_link)
        session->setup->open_link(session, link);
    reactor_unlock(&control->reactor);
}

void control_nudge(struct control *control, struct session *base)
{
    struct control_session *session = session_of(base);
    reactor_lock(&control->reactor);
    if (links_are_current(session) && !(session->sockets && control_sockets_are_in_doubt(session->sockets)))
        session_send_message(session, &(struct control_message){.type = CTL_NUDGE});
    reactor_unlock(&control->reactor);
}

void control_relink(struct control *control, struct session *base, const char *reason)
{
    struct control_session *session = session_of(base);
    reactor_lock(&control->reactor);
    if (links_are_current(session))
        session->setup->relink(session, fail(-EHOSTUNREACH, "%s", reason));
    reactor_unlock(&control->reactor);
}

void control_hang_up(struct control *control, struct session *base)
{
    struct control_session *session = session_of(base);
    reactor_lock(&control->reactor);
    if (session_is_live(session))
        session_set_state(session, SESSION_CLOSING);
    for_each_socket(session, connection_stop_writing);
    if (base->self && control->reactor.running)
        session_fail(session, fail(-ECONNRESET, "%s closed the connection", base->name));
    reactor_unlock(&control->reactor);
}

void control_release(struct control *control, struct session *base)
{
    reactor_lock(&control->reactor);
    session_destroy(session_of(base));
    reactor_unlock(&control->reactor);
}
