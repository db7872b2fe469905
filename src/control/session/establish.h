/* Takes a new session from the hellos to its first links, and reads its sockets from then on. */
#pragma once
#include "control/session/session.h"

/* This agent's hello. `connection` is NULL for a session with the agent itself, here and below. */
struct control_message establish_hello(const struct control *control, const struct connection *connection,
                                       uint64_t listener);
/* Takes the connection. `dialed` is the peer's address if this side dialed, or else NULL. The outcome goes
 * to control->setup_ended, possibly before this returns. */
void establish_session(struct control *control, struct connection *connection, const struct ctl_hello *theirs,
                       const struct agent_address *dialed);
