/* The control sockets of a session between two hosts: one for each pair of interfaces that connects them.
 *
 * The first is the one that was dialed. The dialer checks the other pairs before any link is chosen, and
 * dials a socket again once it is lost. A socket that is given up is reset, so the end of a stream always
 * means that the peer has hung up or exited. */
#pragma once
#include "control/session.h"

struct lifeline {
    struct session_state *state;
    struct connection *connection; /* or NULL */
    struct ip ours, theirs;
    struct attempt *attempt; /* while it is being dialed */
};

struct lifelines {
    uint64_t token;              /* shows that a socket belongs to this session */
    struct agent_address callee; /* for the dialer */
    bool checking;
    uint32_t checked, vital; /* bits: those that passed, and those of which one must answer */
    struct lifeline at[LINKS_MAX];
};

/* They own the session's connection from here on. The check ends in negotiation_start. */
int lifelines_open(struct session_state *state);
/* A step that came during the check. */
void lifelines_receive(struct session_state *state, const struct step *step);
/* Takes a connection that asks to join, unless it fails. */
int lifelines_admit(struct session_state *state, struct connection *connection, const struct step_join *join);
/* Marks the addresses that passed the check. */
void lifelines_mark(const struct session_state *state, struct offer *offer);
/* Returns whether the session goes on without this connection, which is then closed. */
bool lifelines_survive(struct session_state *state, struct connection *lost);

void lifelines_stop_dialing(struct session_state *state);
void lifelines_close(struct session_state *state);

/* ---- Between lifeline.c and attempt.c */

/* Dials it, until lifeline_dialed or attempt_stop. Outside the check it keeps trying. */
int attempt_start(struct lifeline *line);
void attempt_stop(struct lifeline *line);
/* With NULL, and this thread's sentence, it has failed the check. */
void lifeline_dialed(struct lifeline *line, struct connection *connection);

static inline uint32_t lifeline_index(const struct lifeline *line)
{
    return (uint32_t)(line - line->state->lifelines->at);
}
