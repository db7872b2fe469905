/* The two sides of a run. Each takes a new session, or NULL after a failure to open one, and closes it. */
#pragma once
#include "options.h"
#include "session.h"

/* Chooses the test, times it and prints the figures. */
int drive(struct session *session, const struct options *options);
/* Does what the other side asks. */
int serve(struct session *session);
