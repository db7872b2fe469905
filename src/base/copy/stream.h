/* Copies with streaming (non-temporal) stores, which bypass the cache, for transfers too large to stay in
 * it. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define LINE 64

void stream_copy(void *to, const void *from, size_t length);
/* Orders the copies before later stores. */
void stream_fence(void);
