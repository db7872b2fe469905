/* From a collective's arguments to its schedule. */
#pragma once
#include "team/combine.h"
#include "team/schedule.h"

struct plan {
    struct schedule schedule;
    char *buffers[BUFFERS];
    struct combiner combiner;
    uint64_t signature;             /* a hash of the arguments on which all members must agree */
    xfer_collective planned;        /* those arguments, or a kind of 0 if the schedule cannot be used again */
    uint64_t in_length, out_length; /* of the bytes that this member may touch */
};

/* Checks the arguments, and fills the schedule, whose rank and ranks are set. It keeps the last schedule if
 * that fits, since planning is a fifth of a short collective's work. `agent` tells where the buffers lie. */
int plan_collective(struct plan *plan, xfer_agent *agent, const xfer_collective *collective);
void plan_nothing(struct plan *plan);

static inline uint64_t signature_add(uint64_t signature, uint64_t value)
{
    return (signature + value) * 0x9e3779b97f4a7c15;
}
