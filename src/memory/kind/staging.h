/* Copies between frames and pieces of any kind of memory. A GPU's bytes pass through pinned buffers, and move
 * while the CPU and the wire are busy with others. So pieces stay in use until gpus_settle. */
#pragma once
#include "base/copy/pieces.h"
#include "memory/kind/gpu.h"

/* Reads ahead of the cursor, for the next call with this `reader`. Set that to 0 to start afresh. */
int staging_gather(struct gpus *gpus, uint64_t *reader, struct cursor *cursor, void *to, size_t length);
/* `from` is free on return, before the bytes have landed. */
int staging_scatter(struct gpus *gpus, struct cursor *cursor, const void *from, size_t length);
