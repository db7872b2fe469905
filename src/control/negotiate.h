/* Agrees with a peer on a provider and links. Both sides try the policy's choices in step, a round for each,
 * and hear each other's reasons, so both know the outcome without a leader.
 *
 * The calls that go on with it may end in session_post_plan or session_fail. */
#pragma once
#include "control/session.h"

/* Fails if the two hellos leave nothing to try. */
int negotiation_check(const struct session_state *state);
void negotiation_start(struct session_state *state);
void negotiation_receive(struct session_state *state, const struct step *step);
/* Gives up the choice in use, for the reason in this thread's sentence. */
void negotiation_restart(struct session_state *state, int status);
void negotiation_stall(struct session_state *state);
void negotiation_stop(struct session_state *state);
void negotiation_free_addresses(struct session_state *state);
