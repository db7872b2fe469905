/* A team runs one collective at a time, in the order of the calls. So its messages need no tags to keep
 * collectives apart, and one scratch buffer serves them all. */
#pragma once
#include "team/team.h"

struct turn {
    struct list node;
    /* NULL if it was the first. Otherwise a request that ends once it is, which the caller has to free. */
    xfer_request *gate;
};

int turn_take(xfer_team *team, struct turn *turn);
/* It need not be the first. Afterwards the team may be closed at any moment. */
void turn_leave(xfer_team *team, struct turn *turn);
/* Returns whether the collectives that were posted have ended by the timeout. */
bool turns_await(xfer_team *team, int timeout_ms);
