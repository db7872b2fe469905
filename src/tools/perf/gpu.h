/* Reading and writing a pool on a GPU, for --verify. It goes around xfer, which is what is being checked. */
#pragma once
#include <stdint.h>

/* One of the two lies in `pool`. */
int gpu_copy(const void *pool, void *to, const void *from, uint64_t length);
