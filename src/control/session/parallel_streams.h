/* The sockets of a session's parallel streams, from when the data side asks for them until it takes them. */
#pragma once
#include "control/session/round.h"

void parallel_streams_init(struct negotiation *negotiation);
