/*     suite GROUP...     those of the table below */
#include "suite.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WATCHDOG_SECONDS 100

int rank, ranks, next, previous;
struct tally tally;

static const struct group {
    const char *name;
    void (*run)(void);
} groups[] = {{"messages", test_messages},
              {"truncation", test_truncation},
              {"huge", test_huge_message},
              {"collectives", test_collectives},
              {"windows", test_windows},
              {"threads", test_threads},
              {"overlap", test_short_overlap},
              {"long-overlap", test_long_overlap},
              {"extremes", test_extremes_of_one_sign},
              {"mixed-extremes", test_extremes_of_both_signs},
              {"gpu", test_gpu_buffers},
              {"no-files", test_without_file_descriptors}};

void fail(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: rank %d of %d: failed: %s\n", file, line, rank, ranks, condition);
    MPI_Abort(WORLD, 1);
    abort();
}

static unsigned char *allocate(size_t length)
{
    unsigned char *data = malloc(length + 1);
    CHECK(data);
    data[length] = BLANK;
    return data;
}

unsigned char *blank(size_t length)
{
    return memset(allocate(length), BLANK, length);
}

unsigned char *patterned(size_t length, int seed)
{
    unsigned char *data = allocate(length);
    fill(data, length, seed);
    return data;
}

static uint64_t word_at(size_t offset, int seed)
{
    return (offset + ((uint64_t)seed << 40) + (uint64_t)seed + 1) * 0x9e3779b97f4a7c15;
}

void fill(void *data, size_t length, int seed)
{
    size_t whole = length - length % 8;
    for (size_t at = 0; at < whole; at += 8)
        memcpy((char *)data + at, &(uint64_t){word_at(at, seed)}, 8);
    memcpy((char *)data + whole, &(uint64_t){word_at(whole, seed)}, length % 8);
}

bool has_pattern(const void *data, size_t length, int seed)
{
    size_t whole = length - length % 8;
    for (size_t at = 0; at < whole; at += 8)
        if (memcmp((const char *)data + at, &(uint64_t){word_at(at, seed)}, 8) != 0)
            return false;
    return memcmp((const char *)data + whole, &(uint64_t){word_at(whole, seed)}, length % 8) == 0;
}

static void run_group(const char *name)
{
    const struct group *group = groups;
    while (strcmp(group->name, name) != 0)
        CHECK(++group < groups + COUNT_OF(groups));
    double start = MPI_Wtime();
    group->run();
    MPI_Barrier(WORLD);
    if (rank == 0)
        printf("passed %s in %.2f s\n", name, MPI_Wtime() - start);
}

int main(int argc, char **argv)
{
    int wanted = MPI_THREAD_SINGLE, provided;
    const char *slowness = getenv("TEST_SLOWNESS");
    alarm(WATCHDOG_SECONDS * (slowness ? (unsigned)strtoul(slowness, NULL, 10) : 1));
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "threads") == 0)
            wanted = MPI_THREAD_MULTIPLE;
    MPI_Init_thread(&argc, &argv, wanted, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    CHECK(argc > 1 && ranks >= 2 && provided >= wanted);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    for (int i = 1; i < argc; i++)
        run_group(argv[i]);
    printf("tally sent=%" PRIu64 " put=%" PRIu64 " got=%" PRIu64 "\n", tally.sent, tally.put, tally.got);
    return MPI_Finalize();
}
