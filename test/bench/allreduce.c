/* xfer_allreduce beside MPI_Allreduce, in the same processes and on the same buffers. allreduce.sh runs it.
 *
 *     allreduce ROUNDS SECONDS BYTES...
 *
 * The contenders take turns in each round, so that a noisy machine slows them alike. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xfer.h>

#define TIMEOUT_MS 30000
#define ROUNDS_MAX 101

enum contender { OWN_MPI, DEFAULT_AGENT, SINGLE_THREAD, CONTENDERS };

struct sum {
    xfer_team *teams[CONTENDERS];
    int rank, ranks, count;
    double *in, *out;
};

static void require(int holds, const char *otherwise)
{
    if (!holds) {
        fprintf(stderr, "allreduce: %s\n", otherwise ? otherwise : xfer_error());
        exit(1);
    }
}

static double *allocate(long bytes)
{
    double *data = malloc((size_t)bytes);
    require(data != NULL, "out of memory");
    return data;
}

static int gather(void *unused, const void *mine, void *all, size_t length)
{
    (void)unused;
    return MPI_Allgather(mine, (int)length, MPI_BYTE, all, (int)length, MPI_BYTE, MPI_COMM_WORLD);
}

/* Returns the seconds that the slowest rank took, and checks the result outside them. */
static double run(const struct sum *sum, enum contender contender, long calls)
{
    memset(sum->out, 0, (size_t)sum->count * sizeof *sum->out);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < calls; i++) {
        if (contender == OWN_MPI)
            MPI_Allreduce(sum->in, sum->out, sum->count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        else
            require(!xfer_allreduce(sum->teams[contender], sum->in, sum->out, (uint64_t)sum->count,
                                    XFER_DOUBLE, XFER_SUM, TIMEOUT_MS),
                    NULL);
    }
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    for (int i = 0; i < sum->count; i++)
        require(sum->out[i] == (i + 1.0) * sum->ranks * (sum->ranks + 1) / 2, "a sum is wrong");
    return seconds;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void compare(struct sum *sum, long bytes, long rounds, double seconds)
{
    double times[CONTENDERS][ROUNDS_MAX];
    long calls = 1;
    require(bytes >= 8 && bytes <= 1 << 30, "a size is from 8 bytes to 1 GiB");
    sum->count = (int)(bytes / sizeof(double));
    sum->in = allocate(bytes);
    sum->out = allocate(bytes);
    for (int i = 0; i < sum->count; i++)
        sum->in[i] = (i + 1.0) * (sum->rank + 1);
    for (int contender = 0; contender < CONTENDERS; contender++)
        run(sum, contender, 2); /* to connect, and to warm up */
    while (calls < 1L << 30 && run(sum, OWN_MPI, calls) < seconds / 2)
        calls *= 2;
    for (long round = 0; round < rounds; round++)
        for (int contender = 0; contender < CONTENDERS; contender++)
            times[contender][round] = run(sum, contender, calls) / (double)calls * 1e6;
    for (int contender = 0; contender < CONTENDERS; contender++)
        qsort(times[contender], (size_t)rounds, sizeof(double), by_value);
    if (sum->rank == 0)
        printf("%10ld %12.3f %12.3f %14.3f\n", bytes, times[OWN_MPI][rounds / 2],
               times[DEFAULT_AGENT][rounds / 2], times[SINGLE_THREAD][rounds / 2]);
    free(sum->in);
    free(sum->out);
}

int main(int argc, char **argv)
{
    struct sum sum = {0};
    require(argc > 3, "give ROUNDS SECONDS BYTES...");
    long rounds = strtol(argv[1], NULL, 10);
    require(rounds > 0 && rounds <= ROUNDS_MAX, "the rounds are from 1 to 101");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &sum.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &sum.ranks);
    for (int contender = DEFAULT_AGENT; contender < CONTENDERS; contender++) {
        xfer_config agent = {sizeof agent, .flags = contender == SINGLE_THREAD ? XFER_SINGLE_THREAD : 0};
        xfer_team_config config = {sizeof config, &agent, sum.rank, sum.ranks, .allgather = gather};
        require(!xfer_team_open(&config, TIMEOUT_MS, &sum.teams[contender]), NULL);
    }
    if (sum.rank == 0)
        printf("median microseconds, %d ranks\n%10s %12s %12s %14s\n", sum.ranks, "bytes", "MPI", "xfer",
               "single-thread");
    for (int i = 3; i < argc; i++)
        compare(&sum, strtol(argv[i], NULL, 10), rounds, strtod(argv[2], NULL));
    for (int contender = DEFAULT_AGENT; contender < CONTENDERS; contender++)
        require(!xfer_team_close(sum.teams[contender], 0, TIMEOUT_MS), NULL);
    MPI_Finalize();
    return 0;
}
