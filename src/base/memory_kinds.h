/* The kinds of memory, indexed by xfer_memory. */
#pragma once
#include <xfer.h>

#define MEMORY_KINDS (XFER_MEMORY_ROCM + 1)

static const struct {
    const char *name;  /* in XFER_MEMORY_KINDS, and of its module */
    const char *title; /* in messages */
} memory_kinds[MEMORY_KINDS] = {
    [XFER_MEMORY_HOST] = {"host", "host"},
    [XFER_MEMORY_CUDA] = {"cuda", "CUDA"},
    [XFER_MEMORY_ROCM] = {"rocm", "ROCm"},
};
