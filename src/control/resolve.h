/* From "host:port" or a directory name to an agent's address. */
#pragma once
#include "control/state.h"

void resolve_stop_all(struct control *control);
