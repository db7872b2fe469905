/* From a collective's arguments to its schedule. */
#pragma once
#include "team/combine.h"
#include "team/schedule.h"

struct plan {
    struct schedule schedule;
    char *buffers[BUFFERS];
    struct combiner combiner;
    uint64_t signature; /* a hash of the arguments on which all members must agree */
};

/* Checks the arguments, and fills a schedule that has been reset. `agent` tells where the buffers lie. */
int plan_collective(struct plan *plan, xfer_agent *agent, const xfer_collective *collective);

static inline uint64_t signature_add(uint64_t signature, uint64_t value)
{
    return (signature + value) * 0x9e3779b97f4a7c15;
}
