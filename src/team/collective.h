/* A blocking call on a team, which may run several collectives. */
#pragma once
#include "team/team.h"

/* Calls that run the same collective must not pass for each other. */
enum purpose { FOR_ITSELF, FOR_SPLIT, FOR_WINDOW, FOR_FENCE, FOR_WINDOW_CLOSE, FOR_TEAM_CLOSE };

struct blocking {
    xfer_team *team;
    int timeout_ms;
    uint64_t began; /* 0 until the first wait */
};

int blocking_begin(struct blocking *call, xfer_team *team, int timeout_ms);
/* Any failure but that of the arguments breaks the team. With a NULL collective, it only waits for those that
 * were posted. */
int blocking_run(struct blocking *call, const xfer_collective *collective, enum purpose purpose);
/* Breaks the team, for the cause in xfer_error(). Returns the team's status. */
int blocking_fail(struct blocking *call, int status);
/* Returns `status`. */
int blocking_end(struct blocking *call, int status);

/* ---- window.c */

/* Returns once what every member has posted so far has ended. */
int team_fence(xfer_team *team, enum purpose purpose, int timeout_ms);
