/* xfer's collectives beside MPI's, in the same processes and on the same buffers. collectives.sh runs it.
 *
 *     collectives ROUNDS SECONDS BYTES...
 *
 * The contenders take turns in each round, so that a noisy machine slows them alike. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xfer.h>

#define TIMEOUT_MS 30000
#define ROUNDS_MAX 101

enum contender { OWN_MPI, DEFAULT_AGENT, SINGLE_THREAD, OWN_MPI_POSTED, POSTED, CONTENDERS };

struct work {
    xfer_team *teams[CONTENDERS];
    int rank, ranks;
    xfer_collective_kind kind;
    int count; /* of doubles in a block */
    double *in, *out;
};

static void require(int holds, const char *otherwise)
{
    if (!holds) {
        fprintf(stderr, "collectives: %s\n", otherwise ? otherwise : xfer_error());
        exit(1);
    }
}

/* On a page, since some CPUs copy several times slower between addresses that differ by a few bytes in it. */
static double *allocate(long count)
{
    void *data = NULL;
    require(!posix_memalign(&data, 4096, (size_t)count * sizeof(double)), "out of memory");
    return data;
}

static int gather(void *unused, const void *mine, void *all, size_t length)
{
    (void)unused;
    return MPI_Allgather(mine, (int)length, MPI_BYTE, all, (int)length, MPI_BYTE, MPI_COMM_WORLD);
}

static int call_mpi(const struct work *work)
{
    if (work->kind == XFER_ALLREDUCE)
        return MPI_Allreduce(work->in, work->out, work->count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return (work->kind == XFER_ALLGATHER ? MPI_Allgather : MPI_Alltoall)(
        work->in, work->count, MPI_DOUBLE, work->out, work->count, MPI_DOUBLE, MPI_COMM_WORLD);
}

static int post_mpi(const struct work *work)
{
    MPI_Request request;
    if (work->kind == XFER_ALLREDUCE)
        MPI_Iallreduce(work->in, work->out, work->count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
    else if (work->kind == XFER_ALLGATHER)
        MPI_Iallgather(work->in, work->count, MPI_DOUBLE, work->out, work->count, MPI_DOUBLE, MPI_COMM_WORLD,
                       &request);
    else
        MPI_Ialltoall(work->in, work->count, MPI_DOUBLE, work->out, work->count, MPI_DOUBLE, MPI_COMM_WORLD,
                      &request);
    return MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static int call_xfer(const struct work *work, xfer_team *team)
{
    uint64_t count = (uint64_t)work->count;
    if (work->kind == XFER_ALLREDUCE)
        return xfer_allreduce(team, work->in, work->out, count, XFER_DOUBLE, XFER_SUM, TIMEOUT_MS);
    return (work->kind == XFER_ALLGATHER ? xfer_allgather : xfer_alltoall)(
        team, work->in, work->out, count * sizeof(double), TIMEOUT_MS);
}

static int post_xfer(const struct work *work)
{
    xfer_collective call = {sizeof call,           work->kind,  .in = work->in, work->out,
                            (uint64_t)work->count, XFER_DOUBLE, XFER_SUM};
    xfer_request *request;
    int status = xfer_collective_start(work->teams[DEFAULT_AGENT], &call, NULL, &request);
    return status ? status : xfer_wait(request, TIMEOUT_MS, NULL);
}

static double given(int rank, long index)
{
    return ((double)index + 1) * (rank + 1);
}

static double expected(const struct work *work, int block, long index)
{
    if (work->kind == XFER_ALLREDUCE)
        return given(0, index) * work->ranks * (work->ranks + 1) / 2;
    return given(block, work->kind == XFER_ALLGATHER ? index : (long)work->rank * work->count + index);
}

/* Returns the seconds that the slowest rank took, and checks the result outside them. */
static double run(const struct work *work, enum contender contender, long calls)
{
    int blocks = work->kind == XFER_ALLREDUCE ? 1 : work->ranks;
    memset(work->out, 0, (size_t)blocks * (size_t)work->count * sizeof *work->out);
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < calls; i++)
        require(!(contender == OWN_MPI          ? call_mpi(work)
                  : contender == OWN_MPI_POSTED ? post_mpi(work)
                  : contender == POSTED         ? post_xfer(work)
                                                : call_xfer(work, work->teams[contender])),
                NULL);
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    for (int block = 0; block < blocks; block++)
        for (long i = 0; i < work->count; i++)
            require(work->out[(long)block * work->count + i] == expected(work, block, i),
                    "a result is wrong");
    return seconds;
}

/* Tries twice, since one run may have lost its CPU. */
static int takes_less(const struct work *work, long calls, double seconds)
{
    double first = run(work, OWN_MPI, calls);
    return first < seconds || run(work, OWN_MPI, calls) < seconds;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static void compare(struct work *work, const char *name, long bytes, long rounds, double seconds)
{
    double times[CONTENDERS][ROUNDS_MAX];
    long calls = 1, elements = bytes / (long)sizeof(double) * work->ranks;
    require(bytes >= 8 && bytes <= 1 << 30, "a size is from 8 bytes to 1 GiB");
    work->count = (int)(bytes / sizeof(double));
    work->in = allocate(elements);
    work->out = allocate(elements);
    for (long i = 0; i < elements; i++)
        work->in[i] = given(work->rank, i);
    for (int contender = 0; contender < CONTENDERS; contender++)
        run(work, contender, 2); /* to connect, and to warm up */
    while (calls < 1L << 30 && takes_less(work, calls, seconds / 2))
        calls *= 2;
    for (long round = 0; round < rounds; round++)
        for (int contender = 0; contender < CONTENDERS; contender++)
            times[contender][round] = run(work, contender, calls) / (double)calls * 1e6;
    if (work->rank == 0) {
        printf("%-9s %9ld", name, bytes);
        for (int contender = 0; contender < CONTENDERS; contender++) {
            qsort(times[contender], (size_t)rounds, sizeof(double), by_value);
            printf(" %13.2f", times[contender][rounds / 2]);
        }
        printf(" %9.2f\n", times[OWN_MPI][rounds / 2] / times[DEFAULT_AGENT][rounds / 2]);
    }
    free(work->in);
    free(work->out);
}

int main(int argc, char **argv)
{
    static const struct {
        xfer_collective_kind kind;
        const char *name;
    } kinds[] = {{XFER_ALLREDUCE, "allreduce"}, {XFER_ALLGATHER, "allgather"}, {XFER_ALLTOALL, "alltoall"}};
    struct work work = {0};
    require(argc > 3, "give ROUNDS SECONDS BYTES...");
    long rounds = strtol(argv[1], NULL, 10);
    require(rounds > 0 && rounds <= ROUNDS_MAX, "the rounds are from 1 to 101");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &work.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &work.ranks);
    for (int contender = DEFAULT_AGENT; contender <= SINGLE_THREAD; contender++) {
        xfer_config agent = {sizeof agent, .flags = contender == SINGLE_THREAD ? XFER_SINGLE_THREAD : 0};
        xfer_team_config config = {sizeof config, &agent, work.rank, work.ranks, .allgather = gather};
        require(!xfer_team_open(&config, TIMEOUT_MS, &work.teams[contender]), NULL);
    }
    if (work.rank == 0)
        printf("%-9s %9s %13s %13s %13s %13s %13s %9s\n", "", "bytes", "MPI", "xfer", "single-thread",
               "MPI, posted", "xfer, posted", "MPI/xfer");
    for (size_t k = 0; k < sizeof kinds / sizeof *kinds; k++) {
        work.kind = kinds[k].kind;
        for (int i = 3; i < argc; i++)
            compare(&work, kinds[k].name, strtol(argv[i], NULL, 10), rounds, strtod(argv[2], NULL));
    }
    for (int contender = DEFAULT_AGENT; contender <= SINGLE_THREAD; contender++)
        require(!xfer_team_close(work.teams[contender], 0, TIMEOUT_MS), NULL);
    MPI_Finalize();
    return 0;
}
