/* Turns "host:port" or a directory name into an agent's address; see control_resolve. */
#pragma once
#include "control/session/context.h"

void resolve_stop_all(struct control *control);
