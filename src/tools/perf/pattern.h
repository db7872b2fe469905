/* Test data that shows a misplaced piece, and the random places that pieces go to. */
#pragma once
#include <stdint.h>

#define BLANK 0xff

/* The pattern is one endless string of bytes; these use the part that starts at `origin`. */
void pattern_fill(void *data, uint64_t length, uint64_t origin);
/* These return how many leading bytes are right. */
uint64_t pattern_span(const void *data, uint64_t length, uint64_t origin);
uint64_t blank_span(const void *data, uint64_t length);

/* `count` different numbers below `limit`, the same for the same seed. free() them. */
uint32_t *random_slots(uint32_t count, uint32_t limit, unsigned seed);
