/* The memory that tests hand to xfer. It need not be the host's, so only these calls may touch it. */
#pragma once
#include "support/check.h"

#define BLANK_BYTE 0xa5

/* Blank, between guard bytes. The end of the test, or buffer_free, checks the guards and frees it. */
unsigned char *buffer_new(uint64_t length);
/* The same, filled with a pattern. */
unsigned char *buffer_patterned(uint64_t length, uint64_t seed);
void buffer_free(void *data);
void buffers_free_all(void);
xfer_memory buffer_memory(void);

/* The calls below take any address, in a buffer or in host memory. */
void buffer_write(void *data, const void *from, uint64_t length);
void buffer_read(const void *data, void *into, uint64_t length);
void buffer_blank(void *data, uint64_t length);

/* A pattern is an endless stream of bytes, different for each seed and never the blank byte, so a byte that
 * is missing or misplaced shows. `position` says where in the stream the data starts. */
void pattern_fill(void *data, uint64_t length, uint64_t seed, uint64_t position);

void check_pattern(struct place place, const void *data, uint64_t length, uint64_t seed, uint64_t position);
void check_filled(struct place place, const void *data, uint64_t length, unsigned char byte);
void check_bytes(struct place place, const void *data, const void *expected, uint64_t length);

#define assert_pattern(data, length, seed, position) check_pattern(HERE, data, length, seed, position)
#define assert_blank(data, length) check_filled(HERE, data, length, BLANK_BYTE)
#define assert_zeroed(data, length) check_filled(HERE, data, length, 0)
/* `expected` is host memory. */
#define assert_bytes(data, expected, length) check_bytes(HERE, data, expected, length)
