/* Prints the figures of one size, as a table, JSON or CSV. */
#pragma once
#include "options.h"

struct figures {
    uint64_t size;
    int ranks;
    const char *provider, *devices, *method;
    double mean_us, p50_us, p99_us, post_us, cpu_percent;
    bool verified;
};

/* Flushes, so that a long sweep shows as it goes. */
int report(const struct options *options, const struct figures *figures);
int flush_output(void);
