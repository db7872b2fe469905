/* Structs that lead with their size, as callers built against other releases pass them. */
#pragma once
#include <stddef.h>

/* Fills `ours` from `theirs`, which may be NULL, shorter, or longer if the excess is zero. */
int sized_read(void *ours, size_t our_size, const void *theirs, const char *type);
/* Checks a struct that a call is about to fill. */
int sized_check(const void *theirs, const char *type);
/* Copies what the caller has room for, and keeps its size. */
void sized_write(void *theirs, const void *ours, size_t our_size);
