/* The two sides of a run. Each takes over the peer, and closes it. */
#pragma once
#include "options.h"
#include <xfer.h>

/* Chooses the test, times it and prints the figures. */
int drive(xfer_agent *agent, xfer_peer *peer, const struct options *options);
/* Does what the other side asks. */
int serve(xfer_agent *agent, xfer_peer *peer, const struct options *options);
