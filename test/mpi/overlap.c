/* Messages move while a rank computes. That rank makes no MPI call until the other has said, through a file
 * in TMPDIR, that its own requests have ended. So a message that waits for the next call hangs the test. */
#include "suite.h"
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BURST 4

static void wait_or_compute(MPI_Request *requests, bool computes)
{
    char path[4096];
    CHECK(getenv("TMPDIR"));
    snprintf(path, sizeof path, "%s/ended", getenv("TMPDIR"));
    while (computes && unlink(path))
        usleep(500);
    for (int i = 0; i < BURST; i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    FILE *file = computes ? NULL : fopen(path, "w");
    CHECK(computes || (file && fclose(file) == 0));
}

/* From the first rank to the last, which are on different hosts if there are two. */
static void burst(int length, int computing_rank)
{
    const int last = ranks - 1;
    unsigned char *data = rank ? blank((size_t)BURST * length) : patterned((size_t)BURST * length, length);
    MPI_Request requests[BURST];
    for (int i = 0; i < BURST && rank == last; i++)
        MPI_Irecv(data + (size_t)i * length, length, MPI_BYTE, 0, i, WORLD, &requests[i]);
    MPI_Barrier(WORLD);
    for (int i = 0; i < BURST && rank == 0; i++) {
        MPI_Isend(data + (size_t)i * length, length, MPI_BYTE, last, i, WORLD, &requests[i]);
        tally.sent += length;
    }
    if (rank == 0 || rank == last) {
        wait_or_compute(requests, rank == computing_rank);
        CHECK(has_pattern(data, (size_t)BURST * length, length));
    }
    MPI_Barrier(WORLD);
    free(data);
}

void test_short_overlap(void)
{
    burst(8, 0);
    burst(KIB, 0);
}

void test_long_overlap(void)
{
    for (int length = 16 * KIB; length <= 4 * MIB; length *= 16) {
        burst(length, 0);
        burst(length, ranks - 1);
    }
}
