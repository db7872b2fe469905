/* Public structs start with their size, so that callers built against other releases can pass them. */
#pragma once
#include <stddef.h>

/* Fills `ours` from `theirs`, which may be NULL, shorter, or longer if the excess is zero. */
int sized_read(void *ours, size_t our_size, const void *theirs, const char *type);
/* Checks a struct that a call is about to fill. */
int sized_check(const void *theirs, const char *type);
/* Copies as much as the caller's struct holds, zeroes any rest of it, and leaves its size field alone. */
void sized_write(void *theirs, const void *ours, size_t our_size);
