/* xfer's kernels, run on the CPU. */
#pragma once
#include "../../../plugins/gpu/kernel.h"
#include "engine.h"

struct range {
    uint64_t start, length;
};

static inline bool overlaps(struct range range, uint64_t start, uint64_t length)
{
    return range.length && start < range.start + range.length && range.start < start + length;
}

struct kernel {
    int gpu;
    bool signals;
};

/* A kernel, its grid and its parameters. */
struct launch {
    const struct kernel *kernel;
    unsigned columns, rows, threads;
    union {
        struct copy_launch copy;
        struct signal_launch signal;
    };
};

/* The module is only a GPU's number. */
int kernel_load(int gpu, bool is_valid, void **module);
int kernel_find(void *module, const char *name, void **kernel);
bool kernel_touches(const struct launch *launch, struct range range);
void kernel_run(const struct launch *launch);
