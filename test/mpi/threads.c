/* MPI_THREAD_MULTIPLE: threads that send, probe, receive and reduce at once. */
#include "suite.h"
#include <pthread.h>
#include <stdlib.h>

#define THREADS 3
#define ROUNDS 30
#define LONGEST (200 * KIB)

struct worker {
    pthread_t thread;
    int tag;
    MPI_Comm own;
    uint64_t sent;
};

static void exchange(struct worker *worker, int round, unsigned char *sent, unsigned char *room)
{
    int length = round % 5 ? 8 * round : LONGEST, seed = 100 * round + 10 * worker->tag;
    MPI_Request send;
    MPI_Message message;
    fill(sent, length, seed + rank);
    MPI_Isend(sent, length, MPI_BYTE, next, worker->tag, WORLD, &send);
    if (round % 2) {
        MPI_Mprobe(MPI_ANY_SOURCE, worker->tag, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(room, LONGEST, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(room, LONGEST, MPI_BYTE, previous, worker->tag, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Wait(&send, MPI_STATUS_IGNORE);
    CHECK(has_pattern(room, length, seed + previous));
    worker->sent += length;
}

static void *work(void *argument)
{
    struct worker *worker = argument;
    unsigned char *sent = blank(LONGEST), *room = blank(LONGEST);
    for (int round = 0; round < ROUNDS; round++) {
        int term = round + worker->tag, sum;
        exchange(worker, round, sent, room);
        MPI_Allreduce(&term, &sum, 1, MPI_INT, MPI_SUM, worker->own);
        CHECK(sum == term * ranks);
    }
    free(sent);
    free(room);
    return NULL;
}

void test_threads(void)
{
    struct worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (struct worker){.tag = i};
        MPI_Comm_dup(WORLD, &workers[i].own);
    }
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_join(workers[i].thread, NULL) == 0);
    for (int i = 0; i < THREADS; i++) {
        MPI_Comm_free(&workers[i].own);
        tally.sent += workers[i].sent;
    }
}
