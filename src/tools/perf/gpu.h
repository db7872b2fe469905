/* Reading and writing a pool on a GPU, for --verify. It calls CUDA directly, since xfer is what is
 * checked. */
#pragma once
#include <stdint.h>

/* Either `to` or `from` lies in `pool`. */
int gpu_copy(const void *pool, void *to, const void *from, uint64_t length);
