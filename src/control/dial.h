/* The wish for a session with one agent. It lasts until there is one, whichever side's call led to it. */
#pragma once
#include "control/state.h"

/* Whether that agent's call must give way to ours. Of two that cross, the lower incarnation's wins. */
bool dial_wins(struct control *control, uint64_t incarnation);
/* Of an agent that is being dialed. */
const struct agent_address *dial_address(struct control *control, uint64_t incarnation);
/* A session with that agent is connected. */
void dial_succeed(struct control *control, uint64_t incarnation);
/* One ended before it was connected, with this status and this thread's sentence. */
void dial_set_back(struct control *control, uint64_t incarnation, bool dialed, int status);
void dial_stop_all(struct control *control);
