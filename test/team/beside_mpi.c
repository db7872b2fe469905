/* An MPI program that adds xfer: a team of a communicator, and teams from the launcher that MPI uses too. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <xfer.h>

#define PATIENCE_MS 20000
#define EXPECT(condition) expect(condition, #condition)

static void expect(int holds, const char *condition)
{
    if (holds)
        return;
    fprintf(stderr, "not true: %s (%s)\n", condition, xfer_error());
    exit(1);
}

static int gather_on(void *comm, const void *mine, void *all, size_t length)
{
    return MPI_Allgather(mine, (int)length, MPI_BYTE, all, (int)length, MPI_BYTE, *(MPI_Comm *)comm);
}

static int sum_on(xfer_team *team, int term)
{
    EXPECT(xfer_allreduce(team, &term, &term, 1, XFER_INT32, XFER_SUM, PATIENCE_MS) == 0);
    return term;
}

static void agree_and_close(xfer_team *team, MPI_Comm comm, int term)
{
    xfer_team_info member = {.size = sizeof member};
    int rank, sum;
    MPI_Comm_rank(comm, &rank);
    MPI_Allreduce(&term, &sum, 1, MPI_INT, MPI_SUM, comm);
    EXPECT(xfer_team_query(team, &member) == 0 && member.rank == rank);
    EXPECT(sum_on(team, term) == sum);
    EXPECT(xfer_team_close(team, 0, PATIENCE_MS) == 0);
}

static int fail_while_the_others_wait(int rank)
{
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        fputs("rank 0 gives up\n", stderr);
    else
        MPI_Recv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return 1;
}

/* With an argument, one rank fails, and the launcher has to end the others. */
int main(int argc, char **argv)
{
    xfer_team *early = NULL, *job, *half;
    MPI_Comm comm;
    int rank, ranks;
#if !defined(OMPI_MAJOR_VERSION) || OMPI_MAJOR_VERSION < 5 /* whose MPI_Init fails after any PMIx_Init */
    EXPECT(xfer_team_open(NULL, PATIENCE_MS, &early) == 0);
#endif
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    EXPECT(xfer_team_open(NULL, PATIENCE_MS, &job) == 0);
    if (argc > 1)
        return fail_while_the_others_wait(rank);
    if (early)
        agree_and_close(early, MPI_COMM_WORLD, 1 << rank);
    agree_and_close(job, MPI_COMM_WORLD, 1 << rank);

    xfer_team_config config = {sizeof config, .allgather = gather_on, .context = &comm};
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &comm);
    MPI_Comm_rank(comm, &config.rank);
    MPI_Comm_size(comm, &config.ranks);
    EXPECT(xfer_team_open(&config, PATIENCE_MS, &half) == 0);
    agree_and_close(half, comm, 1 << rank);

    /* Another, which outlives MPI. */
    EXPECT(xfer_team_open(NULL, PATIENCE_MS, &job) == 0);
    MPI_Finalize();
    EXPECT(sum_on(job, 1) == ranks);
    EXPECT(xfer_team_close(job, 0, PATIENCE_MS) == 0);
    return 0;
}
