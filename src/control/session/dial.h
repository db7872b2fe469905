/* A dial keeps trying to get a session with one agent. A session that the other agent dialed ends it too. */
#pragma once
#include "control/session/context.h"

/* When two agents dial each other at once, the dial of the lower incarnation wins. Returns whether this
 * agent is dialing that one, and wins. */
bool dial_wins(struct control *control, uint64_t incarnation);
/* For control->setup_ended. */
void dial_setup_ended(struct control *control, uint64_t incarnation, bool dialed, int status);
void dial_stop_all(struct control *control);
