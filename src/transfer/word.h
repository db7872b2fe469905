/* Changing a word atomically. In host memory always by a CPU, since a NIC's atomics are not atomic with a
 * CPU's. */
#pragma once
#include "memory/region/region.h"

/* `word` is aligned. Returns what it held. */
uint64_t word_update(void *word, const struct wire_atomic *atomic);
/* For a peer: checks the atomic against our regions, and applies it. */
int word_serve(xfer_agent *agent, const struct wire_atomic *atomic, unsigned rights, uint64_t *previous);
/* For a signal that word_serve has refused with -ENOTSUP. Returns -EINPROGRESS if it will reply itself. */
int gpu_signal_serve(xfer_peer *peer, uint64_t request, const struct wire_atomic *atomic);

/* On the wire, XFER_SUM of a float or a double. The other operations see only bits. */
#define WORD_REAL_SUM 256

static inline bool word_op_is_public(unsigned op)
{
    return op >= XFER_SUM && op <= XFER_COMPARE_SWAP && op != XFER_MIN && op != XFER_MAX;
}
