/* Collectives. An MPI changes algorithm with the size, so each runs with a small one and a large one. */
#include "suite.h"
#include <stdlib.h>

struct round {
    MPI_Comm comm;
    int me, size;
    int count;        /* of a block */
    int *mine, *room; /* a block for each member */
};

/* Element i of the block that one member has for another. */
static int element(int from, int to, int i)
{
    return from * 1000003 + to * 1009 + i;
}

static int sum_over(int members, int to, int i)
{
    int sum = 0;
    for (int from = 0; from < members; from++)
        sum += element(from, to, i);
    return sum;
}

/* Each of these checks clears what it has seen, for the next collective. */
static void check_block(const struct round *round, int block, int from, int to)
{
    int *seen = round->room + block * round->count;
    for (int i = 0; i < round->count; seen[i++] = -1)
        CHECK(seen[i] == element(from, to, i));
}

static void check_gathered(const struct round *round, int to)
{
    for (int from = 0; from < round->size; from++)
        check_block(round, from, from, to);
}

static void check_sum(const struct round *round, int members, int to)
{
    for (int i = 0; i < round->count; round->room[i++] = -1)
        CHECK(round->room[i] == sum_over(members, to, i));
}

static void move(const struct round *round)
{
    int root = round->size - 1, count = round->count;
    MPI_Bcast(round->me == root ? round->mine : round->room, count, MPI_INT, root, round->comm);
    if (round->me != root)
        check_block(round, 0, root, 0);
    MPI_Scatter(round->mine, count, MPI_INT, round->room, count, MPI_INT, root, round->comm);
    check_block(round, 0, root, round->me);
    MPI_Gather(round->mine, count, MPI_INT, round->room, count, MPI_INT, root, round->comm);
    if (round->me == root)
        check_gathered(round, 0);
    MPI_Allgather(round->mine, count, MPI_INT, round->room, count, MPI_INT, round->comm);
    check_gathered(round, 0);
    MPI_Alltoall(round->mine, count, MPI_INT, round->room, count, MPI_INT, round->comm);
    check_gathered(round, round->me);
}

static void reduce(const struct round *round)
{
    MPI_Request request;
    int count = round->count;
    MPI_Reduce(round->mine, round->room, count, MPI_INT, MPI_SUM, 0, round->comm);
    if (round->me == 0)
        check_sum(round, round->size, 0);
    MPI_Allreduce(round->mine, round->room, count, MPI_INT, MPI_SUM, round->comm);
    check_sum(round, round->size, 0);
    MPI_Reduce_scatter_block(round->mine, round->room, count, MPI_INT, MPI_SUM, round->comm);
    check_sum(round, round->size, round->me);
    MPI_Scan(round->mine, round->room, count, MPI_INT, MPI_SUM, round->comm);
    check_sum(round, round->me + 1, 0);
    MPI_Iallreduce(round->mine, round->room, count, MPI_INT, MPI_MAX, round->comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_block(round, 0, round->size - 1, 0);
}

static void run_round(MPI_Comm comm, int count)
{
    struct round round = {.comm = comm, .count = count};
    MPI_Comm_rank(comm, &round.me);
    MPI_Comm_size(comm, &round.size);
    round.mine = (int *)blank(sizeof(int) * count * round.size);
    round.room = (int *)blank(sizeof(int) * count * round.size);
    for (int i = 0; i < count * round.size; i++)
        round.mine[i] = element(round.me, i / count, i % count);
    move(&round);
    reduce(&round);
    free(round.mine);
    free(round.room);
}

void test_collectives(void)
{
    MPI_Comm reversed_half;
    run_round(WORLD, 3);
    run_round(WORLD, 100 * KIB + 1);
    MPI_Comm_split(WORLD, rank % 2, -rank, &reversed_half);
    run_round(reversed_half, 1000);
    MPI_Comm_free(&reversed_half);
}
