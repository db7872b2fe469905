/* An ordinary MPI program with checked results, for any number of ranks from 2. It knows nothing of xfer. */
#pragma once
#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define WORLD MPI_COMM_WORLD
#define KIB 1024
#define MIB (1024 * KIB)
#define BLANK 0xa5
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* `next` and `previous` are this rank's neighbours in a ring. */
extern int rank, ranks, next, previous;

/* The payload that this rank has moved to and from others, for the launcher to compare with xfer's counters.
 */
extern struct tally {
    uint64_t sent, put, got;
} tally;

_Noreturn void fail(const char *file, int line, const char *condition);
#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

/* These are followed by one blank byte, and are for free(). */
unsigned char *blank(size_t length);
unsigned char *patterned(size_t length, int seed);
/* A pattern differs with the seed and shows a misplaced byte. */
void fill(void *data, size_t length, int seed);
bool has_pattern(const void *data, size_t length, int seed);

void test_messages(void);
void test_truncation(void);
void test_huge_message(void);
void test_collectives(void);
void test_windows(void);
void test_threads(void);
void test_short_overlap(void);
void test_long_overlap(void);
void test_extremes_of_one_sign(void);
void test_extremes_of_both_signs(void);
/* Needs an MPI that takes CUDA memory. */
void test_gpu_buffers(void);
/* Ends the job with an error. */
void test_without_file_descriptors(void);
