/* Checks a change of state against a table, in which each state has a TO() bit for each allowed successor. */
#pragma once
#include "base/log.h"

#define TO(state) (1U << (state))

/* A library may not abort its program, so a violation is logged. The tests and fuzzers fail on that line. */
static inline void check_transition(const struct log *log, const char *object, const unsigned *table,
                                    unsigned from, unsigned to)
{
    if (!(table[from] & TO(to)))
        log_line(log, XFER_LOG_ERROR, "internal error: a %s went from state %u to %u", object, from, to);
}
