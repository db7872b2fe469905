#include "control/stranger.h"
#include "control/dial.h"
#include "control/lifeline.h"
#include <stdlib.h>
#include <sys/param.h>

#define PATIENCE_MIN_MS 2000
#define HANDSHAKE_TIME (200 * MILLISECOND)

struct stranger {
    struct list node;
    struct listening *listening;
    struct connection *connection;
    uint64_t arrived;
    struct timer expiry;
};

static void forget(struct stranger *stranger)
{
    struct control *control = stranger->listening->control;
    timer_clear(&control->reactor.timers, &stranger->expiry);
    connection_close(stranger->connection);
    list_remove(&stranger->node);
    control->stranger_count--;
    free(stranger);
}

/* Health checks and port scans are routine. An agent that is set up wrongly deserves a warning. */
static void drop(struct stranger *stranger, int status)
{
    bool routine = status == -EBADMSG || status == -ECONNRESET || status == -ETIMEDOUT;
    log_line(stranger->listening->control->log, routine ? XFER_LOG_DEBUG : XFER_LOG_WARN,
             "refused a connection from %s: %s", stranger->connection->remote, xfer_error());
    forget(stranger);
}

static void expire(struct timer *timer)
{
    drop(CONTAINER(timer, struct stranger, expiry),
         fail(-ETIMEDOUT, "it did not finish the handshake in time"));
}

static void introduce(struct stranger *stranger, uint64_t host)
{
    struct control *control = stranger->listening->control;
    struct step answer = {.type = STEP_ADDRESS, .address.listener = stranger->listening->id};
    if (host == control->address.host && !control->exported.count) {
        address_encode(&control->address, answer.address.bytes);
    } else {
        struct socket_address own = socket_own_address(stranger->connection->watch.fd);
        struct ip reached = ip_of(&own.any);
        int status = listening_export(control, &reached, answer.address.bytes);
        if (status)
            answer = step_of_error(STEP_ABORT, status);
    }
    connection_send(stranger->connection, &answer, NULL);
}

static void answer_dial(struct stranger *stranger, const struct step_hello *hello)
{
    struct control *control = stranger->listening->control;
    struct connection *connection = stranger->connection;
    if (session_is_live(control, hello->incarnation) || dial_wins(control, hello->incarnation)) {
        connection_send(connection, &(struct step){.type = STEP_CROSSED}, NULL);
        return;
    }
    struct step answer = session_hello(control, connection, 0);
    connection_send(connection, &answer, NULL);
    stranger->connection = NULL;
    session_begin(control, connection, hello, false);
}

static void answer_join(struct stranger *stranger, const struct step_join *join)
{
    struct session_state *state = session_find_live(stranger->listening->control, join->incarnation);
    int status = lifelines_admit(state, stranger->connection, join);
    if (status) {
        struct step refusal = step_of_error(STEP_ABORT, status);
        connection_send(stranger->connection, &refusal, NULL);
    } else {
        stranger->connection = NULL;
    }
}

static void read_proof(struct connection *connection)
{
    struct stranger *stranger = connection->owner;
    bool introducing = stranger->listening->purpose == PURPOSE_INTRODUCE;
    struct step step;
    int status = connection_read(connection, &step);
    if (status == -EAGAIN)
        return;
    if (status == -EACCES)
        error_set(introducing ? "it has another key (XFER_KEY)" : "it does not hold this agent's address");
    if (!status &&
        (introducing ? step.type != STEP_INTRODUCE : step.type != STEP_HELLO && step.type != STEP_JOIN))
        status = fail(-EPROTO, "it sent a handshake message out of turn");
    if (status) {
        drop(stranger, status);
        return;
    }
    if (introducing)
        introduce(stranger, step.host);
    else if (step.type == STEP_JOIN)
        answer_join(stranger, &step.join);
    else
        answer_dial(stranger, &step.hello);
    forget(stranger);
}

static int check_greeting(const struct greeting *ours, const struct greeting *theirs)
{
    if (theirs->purpose != ours->purpose || theirs->incarnation != ours->incarnation)
        return fail(-EBADMSG, "it is looking for another agent or listener");
    if (theirs->version != ours->version)
        return fail(-EPROTO, "it speaks version %u of xfer's protocol, and this agent version %u",
                    theirs->version, ours->version);
    if (theirs->keyed != ours->keyed)
        return fail(-EACCES, ours->keyed ? "it has no key (XFER_KEY)"
                                         : "it has a key (XFER_KEY), and this agent has none");
    return 0;
}

static void read_greeting(struct connection *connection)
{
    struct stranger *stranger = connection->owner;
    const struct control *control = stranger->listening->control;
    const struct settings *settings = control->settings;
    bool introducing = stranger->listening->purpose == PURPOSE_INTRODUCE;
    struct greeting ours, theirs;
    int status = connection_read_greeting(connection, &theirs);
    if (status == -EAGAIN)
        return;
    if (!status) {
        /* It is answered even if it is refused, so that the caller can see why. */
        ours = introducing ? greeting_make(PURPOSE_INTRODUCE, settings->key_mode == KEY_SET, 0)
                           : greeting_make(PURPOSE_DIAL, false, control->address.incarnation);
        connection_greet(connection, &ours);
        status = check_greeting(&ours, &theirs);
    }
    if (status) {
        drop(stranger, status);
        return;
    }
    if (introducing)
        connection_secure(connection, settings->key, sizeof settings->key, &ours, &theirs, false);
    else
        connection_secure(connection, control->address.secret, ADDRESS_SECRET_SIZE, &ours, &theirs, false);
    connection->ready = read_proof;
}

static void evict_oldest(struct control *control)
{
    drop(LIST_FIRST(&control->strangers, struct stranger, node),
         fail(-ETIMEDOUT, "it was the oldest of too many unfinished handshakes"));
}

void stranger_admit(struct listening *listening, int fd, const struct socket_address *from)
{
    struct control *control = listening->control;
    struct connection *connection;
    if (connection_open(&control->reactor, fd, from, read_greeting, NULL, &connection) != 0)
        return;
    struct stranger *stranger = connection->owner = malloc(sizeof *stranger);
    if (!stranger) {
        connection_close(connection);
        return;
    }
    if (control->stranger_count == STRANGERS_MAX)
        evict_oldest(control);
    *stranger = (struct stranger){.listening = listening, .connection = connection, .arrived = clock_now()};
    list_append(&control->strangers, &stranger->node);
    control->stranger_count++;
    timer_set(&control->reactor.timers, &stranger->expiry,
              clock_deadline(MAX(control->settings->peer_timeout_ms, PATIENCE_MIN_MS)), expire);
}

bool stranger_evict_idle(struct control *control)
{
    if (list_empty(&control->strangers) ||
        clock_now() - LIST_FIRST(&control->strangers, struct stranger, node)->arrived < HANDSHAKE_TIME)
        return false;
    evict_oldest(control);
    return true;
}

void stranger_drop_all(const struct listening *listening)
{
    LIST_EACH (stranger, &listening->control->strangers, struct stranger, node)
        if (stranger->listening == listening)
            forget(stranger);
}
