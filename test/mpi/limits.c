#include "suite.h"
#include <sys/resource.h>

/* As the first group of a job of 6 ranks, since MPI_Init may have connected those that are 1, 2 or 4 apart.
 * The limit is not 0 because poll(2) refuses more entries than that. */
void test_without_file_descriptors(void)
{
    enum { LIMIT = 12 };
    int opposite = (rank + ranks / 2) % ranks;
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){LIMIT, LIMIT}) == 0);
    MPI_Sendrecv(NULL, 0, MPI_BYTE, opposite, 0, NULL, 0, MPI_BYTE, opposite, 0, WORLD, MPI_STATUS_IGNORE);
}
