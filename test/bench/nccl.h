/* What the benchmark of the NCCL plugin can drive. A failure ends the process. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#define STEPS 8

struct run {
    bool sends;
    int other;    /* a socket to the other side */
    char *buffer; /* a slot of `size` bytes for each step */
    size_t size;
};

struct carrier {
    void (*open)(const struct run *run);
    /* False means that it has to be tried again. */
    bool (*post)(const struct run *run, size_t slot, size_t size);
    /* Returns -1 until the slot is done, and then how much it received. */
    long (*test)(size_t slot);
};

extern const struct carrier libfabric;

void swap_with_other(const struct run *run, void *bytes, size_t length);
