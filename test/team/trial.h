/* One collective of any kind: a member's arguments, and what its memory must hold afterwards. That is worked
 * out serially, from the definition of the kind. */
#pragma once
#include "support/check.h"

#define EACH_KIND(kind) for (xfer_collective_kind kind = XFER_BARRIER; (kind) <= XFER_ALLREDUCE; (kind)++)

/* The seed picks the data, the root and the uneven counts, and who works in place or leaves gaps. */
struct trial {
    xfer_collective_kind kind;
    int ranks;
    uint64_t count; /* of 32-bit elements in a block, on average */
    uint64_t seed;
};

/* A member that works in place has both buffers in one image. */
struct image {
    uint64_t length;
    uint32_t *before, *after;
};

struct role {
    xfer_collective call; /* its buffers are set by role_place */
    struct image images[2];
    struct spot {
        int image; /* -1 for a buffer that this member does not use */
        uint64_t at;
    } in, out;
    uint64_t *arrays;
};

struct role role_in(const struct trial *trial, int rank);
/* Points the call at two pieces of memory that hold the images. */
void role_place(struct role *role, void *first, void *second);
void role_free(struct role *role);
