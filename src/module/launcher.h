/* A launcher: what started the processes of a job, knows their ranks, and can carry a few bytes between them.
 *
 * Calls are thread-safe. Failures return a negative errno, through the `fail` service. */
#pragma once
#include "module/module.h"

#define RANKS_MAX (1 << 24)

struct launcher_module {
    struct module module;

    /* Connects to the launcher the first time, and stays connected until the process exits. */
    int (*join)(int *rank, int *ranks);
    /* Every process of the job calls it, after `join`. The deadline is a time of base/clock.h, or NEVER. */
    int (*allgather)(const void *mine, void *all, size_t length, uint64_t deadline);
};
