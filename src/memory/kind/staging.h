/* Copies between frames and pieces of any kind of memory. GPU data passes through pinned bounce buffers, and
 * those copies overlap with the work of the CPU and the network. So the pieces stay in use until
 * gpus_settle. */
#pragma once
#include "base/copy/pieces.h"
#include "memory/kind/gpu.h"

/* Also reads ahead of the cursor, for the next call with the same *reader. Set *reader to 0 to start
 * afresh. */
int staging_gather(struct gpus *gpus, uint64_t *reader, struct cursor *cursor, void *to, size_t length);
/* `from` may be reused on return, although the bytes may not have reached the device yet. */
int staging_scatter(struct gpus *gpus, struct cursor *cursor, const void *from, size_t length);
