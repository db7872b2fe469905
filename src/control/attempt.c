/* Dialing one lifeline. The socket is not bound, so that it takes the route that a provider's would. */
#include "control/call.h"
#include "control/lifeline.h"
#include <stdlib.h>

/* The peer's kernel answers within the first, however busy its process is. So that is all the delay that an
 * unreachable network adds to a connect. */
#define ANSWER_TIME (200 * MILLISECOND)
#define ANSWER_ROUND_TRIPS 4
#define PROOF_TIME (3 * SECOND)
#define REDIAL_TIME SECOND

struct attempt {
    struct lifeline *line;
    struct call call;
    struct connection *connection; /* that has asked to join */
    struct timer patience;
    uint64_t began;
    unsigned tries;
};

static void hang_up(struct attempt *attempt)
{
    call_stop(&attempt->call);
    connection_reset(attempt->connection);
    attempt->connection = NULL;
    timer_clear(&attempt->call.control->reactor.timers, &attempt->patience);
}

void attempt_stop(struct lifeline *line)
{
    if (!line->attempt)
        return;
    hang_up(line->attempt);
    free(line->attempt);
    line->attempt = NULL;
}

static void lose_patience(struct timer *timer);

static void dial_at(struct attempt *attempt, uint64_t when)
{
    struct session_state *state = attempt->line->state;
    uint64_t patience = (state->lifelines->checking ? ANSWER_TIME : REDIAL_TIME) +
                        ANSWER_ROUND_TRIPS * socket_round_trip(state->connection->watch.fd);
    hang_up(attempt);
    call_start(&attempt->call, when);
    timer_set(&state->control->reactor.timers, &attempt->patience, when + patience, lose_patience);
}

static bool is_overdue(const struct attempt *attempt)
{
    return attempt->line->state->lifelines->checking && clock_now() - attempt->began > PROOF_TIME;
}

static void set_back(struct attempt *attempt, int status)
{
    if (!attempt->line->state->lifelines->checking)
        dial_at(attempt, clock_now() + (status == -ETIMEDOUT ? 0 : REDIAL_TIME));
    else if (status == -ECONNRESET && attempt->tries < CALL_HANG_UPS_MAX)
        dial_at(attempt, call_retry_time(attempt->tries++));
    else
        lifeline_dialed(attempt->line, NULL);
}

static void lose_patience(struct timer *timer)
{
    struct attempt *attempt = CONTAINER(timer, struct attempt, patience);
    const struct connection *connection =
        attempt->connection ? attempt->connection : attempt->call.attempts[0];
    if (connection && socket_peer_address(connection->watch.fd).any.sa_family && !is_overdue(attempt))
        timer_set(&attempt->call.control->reactor.timers, timer, clock_now() + REDIAL_TIME, lose_patience);
    else
        set_back(attempt, fail(-ETIMEDOUT, "it does not answer"));
}

static void read_verdict(struct connection *connection)
{
    struct attempt *attempt = connection->owner;
    struct step step;
    int status = connection_read(connection, &step);
    if (status == -EAGAIN)
        return;
    if (!status && step.type != STEP_JOINED)
        status = fail(-EPROTO, "%s", step.type == STEP_ABORT ? step.reason.text : "it answered out of turn");
    if (status) {
        set_back(attempt, status);
        return;
    }
    attempt->connection = NULL;
    lifeline_dialed(attempt->line, connection);
}

static void ask_to_join(struct call *call, struct connection *connection, int status)
{
    struct attempt *attempt = CONTAINER(call, struct attempt, call);
    const struct lifeline *line = attempt->line;
    if (status) {
        set_back(attempt, status);
        return;
    }
    attempt->connection = connection;
    connection->owner = attempt;
    connection->ready = read_verdict;
    struct step step = {.type = STEP_JOIN};
    step.join.incarnation = call->control->address.incarnation;
    step.join.token = line->state->lifelines->token;
    step.join.index = (uint8_t)lifeline_index(line);
    step.join.source = line->ours;
    connection_send(connection, &step, NULL);
}

int attempt_start(struct lifeline *line)
{
    const struct agent_address *callee = &line->state->lifelines->callee;
    struct attempt *attempt = line->attempt = calloc(1, sizeof *attempt);
    if (!attempt)
        return fail_memory();
    attempt->line = line;
    attempt->began = clock_now();
    attempt->call.control = line->state->control;
    attempt->call.targets = (struct targets){1, {ip_with_port(&line->theirs, callee->port)}};
    attempt->call.callee = callee;
    attempt->call.ended = ask_to_join;
    dial_at(attempt, attempt->began);
    return 0;
}
