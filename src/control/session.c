#include "control/session.h"
#include "base/limits.h"
#include "base/process.h"
#include "control/dial.h"
#include "control/handles.h"
#include "control/lifeline.h"
#include "control/negotiate.h"
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

struct session_state *session_find_live(struct control *control, uint64_t incarnation)
{
    struct map_node *node = map_first(&control->live_sessions, incarnation);
    return node ? CONTAINER(node, struct session_state, by_incarnation) : NULL;
}

bool session_is_live(struct control *control, uint64_t incarnation)
{
    return session_find_live(control, incarnation);
}

bool session_is_connected(struct control *control, uint64_t incarnation)
{
    const struct session_state *state = session_find_live(control, incarnation);
    return state && state->plans_posted;
}

static void end_life(struct session_state *state)
{
    if (state->live)
        map_remove(&state->control->live_sessions, &state->by_incarnation);
    state->live = false;
    negotiation_stop(state);
    lifelines_stop_dialing(state);
}

static void for_each_connection(struct session_state *state, void (*act)(struct connection *))
{
    if (!state->lifelines && state->connection)
        act(state->connection);
    for (size_t i = 0; state->lifelines && i < LINKS_MAX; i++)
        if (state->lifelines->at[i].connection)
            act(state->lifelines->at[i].connection);
}

static void stop_reading(struct connection *connection)
{
    watch_stop(connection->reactor, &connection->watch);
}

static void stop_writing(struct connection *connection)
{
    shutdown(connection->watch.fd, SHUT_WR);
}

static void close_sockets(struct session_state *state)
{
    end_life(state);
    lifelines_close(state);
    connection_close(state->connection);
    state->connection = NULL;
    watch_stop(&state->control->reactor, &state->process);
    process_close_fd(state->process.fd);
    state->process.fd = -1;
}

static void destroy(struct session_state *state)
{
    close_sockets(state);
    if (!state->plans_taken)
        handles_close(&state->session);
    if (state->plans_posted)
        news_drop(state->control, &state->session);
    negotiation_free_addresses(state);
    control_event_free(state->gone);
    list_remove(&state->node);
    free(state);
}

static void post_gone(struct session_state *state, int status)
{
    end_life(state);
    for_each_connection(state, stop_reading);
    if (!state->gone)
        return;
    log_line(state->control->log, XFER_LOG_DEBUG, "%s", xfer_error());
    news_post(state->control, state->gone, CONTROL_GONE, status);
    state->gone = NULL;
}

void session_fail(struct session_state *state, int status)
{
    if (state->plans_posted) {
        post_gone(state, status);
        return;
    }
    struct control *control = state->control;
    uint64_t incarnation = state->session.incarnation;
    bool dialed = state->session.dialed, left = status == -ECONNRESET || status == -ETIMEDOUT;
    if (!dialed)
        log_line(control->log, left ? XFER_LOG_INFO : XFER_LOG_WARN, "%s", xfer_error());
    if (!dialed && !left) {
        state->gone->session = NULL;
        state->gone->listener = state->session.listener;
        news_post(control, state->gone, CONTROL_REFUSED, status);
        state->gone = NULL;
    }
    destroy(state);
    dial_set_back(control, incarnation, dialed, status);
}

void session_abort(struct session_state *state, int status)
{
    struct step step = step_of_error(STEP_ABORT, status);
    if (state->connection)
        connection_send(state->connection, &step, NULL);
    session_fail(state, fail(status, "cannot work with %s: %s", state->session.name, xfer_error()));
}

void session_post_plan(struct session_state *state, struct control_event *event)
{
    event->session = &state->session;
    event->incarnation = state->session.incarnation;
    event->listener = state->session.listener;
    news_post(state->control, event, state->plans_posted++ ? CONTROL_RELINKED : CONTROL_CONNECTED, 0);
    dial_succeed(state->control, state->session.incarnation);
}

static void see_exit(struct watch *watch)
{
    struct session_state *state = CONTAINER(watch, struct session_state, process);
    watch_stop(&state->control->reactor, watch);
    atomic_store(&state->session.exited, true);
    /* Its socket closes first, so CONTROL_GONE may have been taken by someone who now waits for `exited`. */
    if (!state->gone)
        eventfd_write(state->control->config.wake_fd, 1);
    session_fail(state, fail(-ECONNRESET, "the process of %s has exited", state->session.name));
}

static void choose_path(struct session_state *state)
{
    if (state->connection && !state->connection->local) {
        int status = lifelines_open(state);
        if (status)
            session_abort(state, status);
        return;
    }
    if (!state->session.shm) {
        negotiation_start(state);
        return;
    }
    struct control_event *event = news_new();
    if (!event) {
        session_abort(state, fail_memory());
        return;
    }
    log_line(state->control->log, XFER_LOG_INFO, "connected to %s over shm", state->session.name);
    session_post_plan(state, event);
}

static void take_handles(struct session_state *state)
{
    state->awaits_handles = false;
    int status = handles_take(&state->session, state->connection, &state->process.fd);
    if (!status && state->process.fd >= 0)
        status = watch_start(&state->control->reactor, &state->process, state->process.fd, see_exit);
    if (!status && !state->session.dialed)
        status = handles_send(state->control, &state->session, state->connection);
    if (status)
        session_abort(state, status);
    else
        choose_path(state);
}

static int explain_loss(const struct session_state *state, int status)
{
    const char *name = state->session.name;
    if (status == -ECONNRESET)
        return fail(status, "%s closed the connection, or its process has exited", name);
    if (status == -EPROTO || status == -ENOMEM || status == -ETOOMANYREFS)
        return fail(status, "lost the connection to %s: %s", name, xfer_error());
    /* When TCP gives up it reports the last ICMP error, if there was one, in place of ETIMEDOUT. */
    return fail(-ETIMEDOUT, "the host of %s is silent (XFER_PEER_TIMEOUT is %d ms): %s", name,
                state->control->settings->peer_timeout_ms, xfer_error());
}

static void pass_on_nudge(struct session_state *state)
{
    struct control_event *event = state->live && state->plans_posted ? news_new() : NULL;
    if (!event)
        return;
    event->session = &state->session;
    news_post(state->control, event, CONTROL_NUDGED, 0);
}

static void read_step(struct connection *connection)
{
    struct session_state *state = connection->owner;
    struct step step;
    int status = connection_read(connection, &step);
    if (status == -EAGAIN || (status && state->lifelines && lifelines_survive(state, connection)))
        return;
    if (status)
        session_fail(state, explain_loss(state, status));
    else if (step.type == STEP_ABORT)
        session_fail(state,
                     fail(step.reason.status, "%s gave up: %s", state->session.name, step.reason.text));
    else if (state->awaits_handles && step.type == STEP_HANDLES)
        take_handles(state);
    else if (state->awaits_handles || state->session.shm)
        session_abort(state, fail(-EPROTO, "a handshake message came out of turn"));
    else if (state->lifelines && state->lifelines->checking)
        lifelines_receive(state, &step);
    else if (step.type == STEP_NUDGE)
        pass_on_nudge(state);
    else if (state->live)
        negotiation_receive(state, &step);
}

void session_read_from(struct session_state *state, struct connection *connection)
{
    connection->owner = state;
    connection->ready = read_step;
}

struct step session_hello(const struct control *control, const struct connection *connection,
                          uint64_t listener)
{
    const struct settings *settings = control->settings;
    struct step step = {.type = STEP_HELLO,
                        .hello = {.incarnation = control->address.incarnation,
                                  .listener = listener,
                                  .unexpected_limit = settings->unexpected_limit,
                                  .providers = control->providers,
                                  .fabrics = control->fabrics,
                                  .rma = settings->rma,
                                  .same_user = !connection || handles_same_user(connection)}};
    memcpy(step.hello.name, settings->name, strlen(settings->name));
    return step;
}

static struct session_state *create(struct control *control, struct connection *connection,
                                    const struct step_hello *theirs, bool dialed)
{
    struct session_state *state = calloc(1, sizeof *state);
    if (!state || !(state->gone = news_new())) {
        free(state);
        return NULL;
    }
    struct session *session = state->gone->session = &state->session;
    session->incarnation = state->gone->incarnation = theirs->incarnation;
    memcpy(session->name, theirs->name, sizeof session->name);
    session->unexpected_limit = theirs->unexpected_limit;
    session->rma = (enum rma_mode)theirs->rma;
    session->listener = theirs->listener;
    session->dialed = dialed;
    session->self = !connection;
    session->shm = theirs->providers & control->providers & 1U << PROVIDER_SHM && theirs->same_user &&
                   (!connection || handles_same_user(connection));
    session->link_fd = session->doorbell_fds[0] = session->doorbell_fds[1] = state->process.fd = -1;
    state->control = control;
    state->connection = connection;
    state->providers = theirs->providers;
    state->fabrics = theirs->fabrics;
    state->live = true;
    state->awaits_handles = connection && connection->local;
    list_init(&state->addresses);
    list_append(&control->sessions, &state->node);
    map_add(&control->live_sessions, &state->by_incarnation, theirs->incarnation);
    if (connection)
        session_read_from(state, connection);
    return state;
}

/* Each side has both hellos, and so comes to the same verdict with no further message. */
static int check_settings(const struct session_state *state)
{
    enum rma_mode ours = state->control->settings->rma, theirs = state->session.rma;
    if (ours != RMA_AUTO && theirs != RMA_AUTO && ours != theirs)
        return fail(-ENOTSUP, "cannot work with %s: XFER_RMA is %s here and %s there", state->session.name,
                    ours == RMA_NATIVE ? "native" : "served", theirs == RMA_NATIVE ? "native" : "served");
    return state->session.shm ? 0 : negotiation_check(state);
}

void session_begin(struct control *control, struct connection *connection, const struct step_hello *theirs,
                   bool dialed)
{
    struct session_state *state = create(control, connection, theirs, dialed);
    if (!state) {
        connection_close(connection);
        dial_set_back(control, theirs->incarnation, dialed, fail_memory());
        return;
    }
    int status = check_settings(state);
    if (status) {
        session_fail(state, status);
        return;
    }
    if (!dialed && atomic_load(&control->full))
        status =
            fail(-ENOBUFS, "it holds %zu MiB of unreceived messages from ended peers, which is the limit",
                 LEFT_BEHIND_LIMIT / MIB);
    else if (!connection)
        status = handles_of_self(control, &state->session);
    else if (connection->local && dialed)
        status = handles_send(control, &state->session, connection);
    if (status)
        session_abort(state, status);
    else if (!state->awaits_handles)
        choose_path(state);
}

void session_call_off(struct control *control, uint64_t incarnation)
{
    struct session_state *state = session_find_live(control, incarnation);
    if (state && state->session.dialed && !state->plans_posted)
        destroy(state);
}

/* If the peer asked to relink, the links that the data side has in mind have been given up already. */
static bool has_current_plan(const struct session_state *state)
{
    return state->live && !state->round && state->plans_taken == state->plans_posted;
}

void control_stalled(struct control *control, struct session *session)
{
    reactor_lock(&control->reactor);
    if (has_current_plan(session_state_of(session)))
        negotiation_stall(session_state_of(session));
    reactor_unlock(&control->reactor);
}

void control_nudge(struct control *control, struct session *session)
{
    const struct session_state *state = session_state_of(session);
    reactor_lock(&control->reactor);
    if (has_current_plan(state) && state->connection)
        connection_send(state->connection, &(struct step){.type = STEP_NUDGE}, NULL);
    reactor_unlock(&control->reactor);
}

void control_relink(struct control *control, struct session *session, const char *reason)
{
    struct session_state *state = session_state_of(session);
    reactor_lock(&control->reactor);
    if (has_current_plan(state)) {
        int status = fail(-EHOSTUNREACH, "%s", reason);
        if (session->shm)
            session_abort(state, status);
        else
            negotiation_restart(state, status);
    }
    reactor_unlock(&control->reactor);
}

void control_hang_up(struct control *control, struct session *session)
{
    struct session_state *state = session_state_of(session);
    reactor_lock(&control->reactor);
    end_life(state);
    if (state->connection)
        for_each_connection(state, stop_writing);
    else if (control->reactor.running)
        post_gone(state, fail(-ECONNRESET, "%s closed the connection", session->name));
    reactor_unlock(&control->reactor);
}

void control_release(struct control *control, struct session *session)
{
    reactor_lock(&control->reactor);
    destroy(session_state_of(session));
    reactor_unlock(&control->reactor);
}

void session_stop_all(struct control *control)
{
    LIST_EACH (state, &control->sessions, struct session_state, node)
        close_sockets(state);
}

void session_free_all(struct control *control)
{
    LIST_EACH (state, &control->sessions, struct session_state, node)
        destroy(state);
}
