/* The two sides of a run. */
#pragma once
#include "options.h"
#include "session.h"

/* Chooses the test, times it and prints the figures. */
int drive(struct session *session, const struct options *options);
/* Does what the other side asks. */
int serve(struct session *session);
