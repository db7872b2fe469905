/* Reading and writing a pool on a GPU, for --verify. It calls the driver directly, since xfer is what is
 * checked. */
#pragma once
#include <xfer.h>

/* Either `to` or `from` lies in `pool`. */
int gpu_copy(xfer_memory kind, const void *pool, void *to, const void *from, uint64_t length);
