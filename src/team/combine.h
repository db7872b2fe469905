/* The arithmetic of reductions. */
#pragma once
#include <xfer.h>

struct combiner {
    size_t width;
    /* out = a op b, over `length` bytes of any alignment. `out` may be `a` or `b`. */
    void (*run)(void *out, const void *a, const void *b, uint64_t length);
};

int combiner_find(xfer_type type, xfer_op op, struct combiner *combiner);
