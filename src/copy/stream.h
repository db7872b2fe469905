/* Copies that bypass the cache, for transfers too large to stay in it. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LINE 64

bool stream_suits(uint64_t transfer_length);
void stream_copy(void *to, const void *from, size_t length);
/* Orders the copies before later stores. */
void stream_fence(void);
