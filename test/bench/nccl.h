/* What the benchmark of the NCCL plugin can drive. A failure ends the process. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

#define STEPS 8

struct run {
    bool sends;
    int other;    /* a socket to the other side */
    char *buffer; /* `buffers` of `size` bytes, which the steps take in turn */
    size_t size, buffers;
};

static inline char *slot_data(const struct run *run, size_t slot)
{
    return run->buffer + slot % run->buffers * run->size;
}

struct carrier {
    void (*open)(const struct run *run);
    /* False means that it has to be tried again. */
    bool (*post)(const struct run *run, size_t slot, size_t size);
    /* Returns -1 until the slot is done, and then how much it received. */
    long (*test)(size_t slot);
};

extern const struct carrier libfabric;

void swap_with_other(const struct run *run, void *bytes, size_t length);
