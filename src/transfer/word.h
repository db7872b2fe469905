/* Changing a word atomically. Always by a CPU, since a NIC's atomics are not atomic with a CPU's. */
#pragma once
#include "memory/region/region.h"

/* `word` is aligned. Returns what it held. */
uint64_t word_update(void *word, const struct wire_atomic *atomic);
/* For a peer: checks the atomic against our regions, and applies it. */
int word_serve(xfer_agent *agent, const struct wire_atomic *atomic, unsigned rights, uint64_t *previous);

static inline bool word_op_exists(unsigned op)
{
    return op >= XFER_SUM && op <= XFER_COMPARE_SWAP && op != XFER_MIN && op != XFER_MAX;
}
