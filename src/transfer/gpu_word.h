/* Watching a word of our own GPU memory from the host, by copying it now and then. */
#pragma once
#include "memory/region/region.h"

struct gpu_word {
    _Atomic uint64_t value; /* as last read, or 0 */
    uint64_t reads_begun, reads_ended;
    int status; /* of a read that failed, which is the last */

    xfer_region *region;
    uint64_t offset, awaited, pause;
    bool closed;
    struct timer timer;
    struct gpu_copy copy;
    struct copy_group group;
    unsigned pending;
};

/* It reads until the word is at least `awaited`. NULL if memory has run out. */
struct gpu_word *gpu_word_open(xfer_region *region, uint64_t offset, uint64_t awaited);
void gpu_word_close(struct gpu_word *word);
