#include "control/lifeline.h"
#include "control/dial.h"
#include "control/negotiate.h"
#include <stdlib.h>
#include <string.h>

#define EACH_LINE(line, lifelines)                                                                           \
    for (struct lifeline *line = (lifelines)->at; line < (lifelines)->at + LINKS_MAX; line++)

static uint32_t bit_of(const struct lifeline *line)
{
    return (uint32_t)1 << lifeline_index(line);
}

static void note(const struct lifeline *line, const char *what, const char *why)
{
    char ours[INET6_ADDRSTRLEN], theirs[INET6_ADDRSTRLEN];
    log_line(line->state->control->log, XFER_LOG_INFO, "with %s, the route from %s to %s %s%s",
             line->state->session.name, ip_text(&line->ours, ours), ip_text(&line->theirs, theirs), what,
             why);
}

static void read_addresses(struct lifeline *line, const struct connection *connection)
{
    struct socket_address ours = socket_own_address(connection->watch.fd),
                          theirs = socket_peer_address(connection->watch.fd);
    line->ours = ip_of(&ours.any);
    line->theirs = ip_of(&theirs.any);
}

static void drop(struct lifeline *line)
{
    connection_reset(line->connection);
    line->connection = NULL;
}

static void adopt(struct lifeline *line, struct connection *connection)
{
    struct session_state *state = line->state;
    if (state->connection == line->connection)
        state->connection = connection;
    drop(line);
    line->connection = connection;
    session_read_from(state, connection);
}

void lifelines_mark(const struct session_state *state, struct offer *offer)
{
    EACH_LINE (line, state->lifelines)
        if (state->lifelines->checked & bit_of(line))
            offer_mark_reached(offer, &line->ours, (uint8_t)(lifeline_index(line) + 1));
}

int lifelines_open(struct session_state *state)
{
    struct lifelines *lifelines = state->lifelines = calloc(1, sizeof *lifelines);
    if (!lifelines)
        return fail_memory();
    EACH_LINE (line, lifelines)
        line->state = state;
    lifelines->checking = true;
    lifelines->checked = 1;
    lifelines->vital = UINT32_MAX;
    lifelines->at[0].connection = state->connection;
    read_addresses(&lifelines->at[0], state->connection);
    if (state->session.dialed) {
        lifelines->callee = *dial_address(state->control, state->session.incarnation);
        return 0;
    }
    randombytes_buf(&lifelines->token, sizeof lifelines->token);
    struct step step = {.type = STEP_INTERFACES, .interfaces.token = lifelines->token};
    offer_interfaces(&step.interfaces.offer, &state->control->exported);
    lifelines_mark(state, &step.interfaces.offer);
    connection_send(state->connection, &step, NULL);
    return 0;
}

static void end_check(struct session_state *state, uint32_t checked)
{
    state->lifelines->checked = checked | 1;
    state->lifelines->checking = false;
    EACH_LINE (line, state->lifelines)
        if (!(state->lifelines->checked & bit_of(line)))
            drop(line);
    negotiation_start(state);
}

static void review_check(struct session_state *state)
{
    struct step step = {.type = STEP_CHECKED};
    EACH_LINE (line, state->lifelines) {
        if (line->attempt)
            return;
        step.checked |= line->connection ? bit_of(line) : 0;
    }
    connection_send(state->connection, &step, NULL);
    end_check(state, step.checked);
}

void lifeline_dialed(struct lifeline *line, struct connection *connection)
{
    note(line, connection ? "works" : "is not taken: ", connection ? "" : xfer_error());
    attempt_stop(line);
    if (connection)
        adopt(line, connection);
    if (line->state->lifelines->checking)
        review_check(line->state);
}

static int begin_check(struct session_state *state, const struct step_interfaces *theirs)
{
    const struct interfaces *interfaces;
    int status = control_interfaces(state->control, &interfaces);
    if (status)
        return status;
    struct offer ours;
    struct ip sources[OFFER_MAX];
    struct pair pairs[LINKS_MAX - 1];
    offer_interfaces(&ours, interfaces);
    lifelines_mark(state, &ours);
    for (size_t i = 0; i < theirs->offer.count; i++)
        sources[i] = socket_source_for(&theirs->offer.devices[i].ip);
    size_t count = pair_interfaces(&ours, &theirs->offer, sources, pairs, LINKS_MAX - 1);
    state->lifelines->token = theirs->token;
    for (size_t i = 0; i < count && !status; i++) {
        struct lifeline *line = &state->lifelines->at[i + 1];
        line->ours = ours.devices[pairs[i].dialer].ip;
        line->theirs = theirs->offer.devices[pairs[i].acceptor].ip;
        status = attempt_start(line);
    }
    return status;
}

void lifelines_receive(struct session_state *state, const struct step *step)
{
    bool dialed = state->session.dialed;
    if (!dialed && step->type == STEP_CHECKED) {
        end_check(state, step->checked);
        return;
    }
    int status = dialed && step->type == STEP_INTERFACES && !state->lifelines->token
                     ? begin_check(state, &step->interfaces)
                     : fail(-EPROTO, "a handshake message came out of turn");
    if (status)
        session_abort(state, status);
    else
        review_check(state);
}

static const char *interface_of(const struct interfaces *interfaces, const struct ip *ip)
{
    for (size_t i = 0; i < interfaces->count; i++)
        if (ip_equal(&interfaces->at[i].ip, ip))
            return interfaces->at[i].name;
    return "";
}

/* Providers connect in both directions. */
static int check_way_back(const struct lifeline *line, const struct ip *claimed)
{
    const struct interfaces *exported = &line->state->control->exported;
    struct ip source = socket_source_for(&line->theirs);
    if (!ip_equal(&line->theirs, claimed))
        return fail(-EHOSTUNREACH, "its address is translated on the way");
    if (strcmp(interface_of(exported, &source), interface_of(exported, &line->ours)) != 0)
        return fail(-EHOSTUNREACH, "the way back leaves by another interface");
    return 0;
}

int lifelines_admit(struct session_state *state, struct connection *connection, const struct step_join *join)
{
    struct lifelines *lifelines = state ? state->lifelines : NULL;
    if (!lifelines || state->session.dialed || connection->local || lifelines->token != join->token)
        return fail(-ENOENT, "it has no such session");
    struct lifeline *line = &lifelines->at[join->index];
    if (lifelines->checking ? !join->index : !(lifelines->checked & bit_of(line)))
        return fail(-ETIMEDOUT, "it came out of turn");
    if (lifelines->checking) {
        read_addresses(line, connection);
        int status = check_way_back(line, &join->source);
        if (status)
            return status;
    }
    connection_send(connection, &(struct step){.type = STEP_JOINED}, NULL);
    adopt(line, connection);
    return 0;
}

bool lifelines_survive(struct session_state *state, struct connection *lost)
{
    struct lifelines *lifelines = state->lifelines;
    struct lifeline *line = lifelines->at, *other = NULL;
    while (line->connection != lost)
        line++;
    EACH_LINE (each, lifelines)
        if (each != line && each->connection && lifelines->vital & bit_of(each))
            other = each;
    /* The steps of a negotiation, and the reason why it ended, come on one socket. */
    bool negotiating = lifelines->checking || state->round;
    if (negotiating ? lost == state->connection : lost->ended || !other)
        return false;
    note(line, "is lost: ", xfer_error());
    if (other && state->connection == lost)
        state->connection = other->connection;
    drop(line);
    /* Without the memory to dial it, the others still serve. */
    if (state->session.dialed && state->live && !lifelines->checking)
        attempt_start(line);
    return true;
}

void lifelines_stop_dialing(struct session_state *state)
{
    if (state->lifelines)
        EACH_LINE (line, state->lifelines)
            attempt_stop(line);
}

void lifelines_close(struct session_state *state)
{
    if (!state->lifelines)
        return;
    EACH_LINE (line, state->lifelines)
        connection_close(line->connection);
    sodium_memzero(state->lifelines, sizeof *state->lifelines);
    free(state->lifelines);
    state->lifelines = NULL;
    state->connection = NULL;
}
