/* A dial keeps trying to get a session with one agent. A session that the other agent dialed ends it too. */
#pragma once
#include "control/session/context.h"

/* When the hellos of two agents cross, that of the lower incarnation wins. Returns whether this agent has
 * sent one to that agent, and wins. A dial that has not got so far gives way, since NAT may never let it
 * through. */
bool dial_wins(struct control *control, uint64_t incarnation);
/* For control->setup_ended. */
void dial_setup_ended(struct control *control, uint64_t incarnation, bool dialed, int status);
void dial_stop_all(struct control *control);
