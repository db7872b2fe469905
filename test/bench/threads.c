/* Whether agents on two threads slow each other: the same work on two threads of one process, and in two
 * processes, which share the machine alike but nothing of the library's. Exits 1 if a bar is missed.
 *
 *     threads [shm|ucx|ofi]... */
#include "rig.h"
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

#define BAR 1.1
#define SAMPLES 21
#define TURN_SECONDS 0.01
#define LENGTH 4096

enum team { THREADS, PROCESSES, TEAMS };

/* Shared by all four workers. The teams take turns, so that the machine's drift falls on both alike. */
static struct {
    pthread_barrier_t turn;
    double rates[TEAMS][2][SAMPLES];
} * board;

struct worker {
    const char *provider;
    enum team team;
    int cpu;
};

static double rounds_a_second(const struct duo *duo, xfer_region *mine, xfer_region *theirs)
{
    double start = now(), seconds;
    long rounds = 0;
    do {
        for (int i = 0; i < 16; i++, rounds++) {
            xfer_request *receive, *get;
            long word;
            check(xfer_recv(duo->agents[1], duo->peers[1], 0, XFER_EXACT_TAG, &word, sizeof word, NULL,
                            &receive));
            check(xfer_send(duo->peers[0], 0, "message", sizeof word, NULL, NULL));
            check(xfer_get(mine, 0, theirs, 0, LENGTH, NULL, &get));
            duo_wait(duo, receive, NULL);
            duo_wait(duo, get, NULL);
        }
        check(xfer_progress(duo->agents[0], 0)); /* for its credit */
    } while ((seconds = now() - start) < TURN_SECONDS);
    return (double)rounds / seconds;
}

static void *work(void *argument)
{
    const struct worker *worker = argument;
    xfer_region *regions[2];
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(worker->cpu, &cpus);
    require(sched_setaffinity(0, sizeof cpus, &cpus) == 0, "moving to CPUs 0 and 1");
    struct duo duo = duo_open(worker->provider, 0);
    for (int i = 0; i < 2; i++)
        check(xfer_allocate(duo.agents[i], LENGTH, NULL, &(void *){NULL}, &regions[i]));
    regions[1] = duo_import(&duo, regions[1]);
    for (int turn = 0; turn < TEAMS * SAMPLES; turn++) {
        pthread_barrier_wait(&board->turn);
        if (turn % TEAMS == (int)worker->team)
            board->rates[worker->team][worker->cpu][turn / TEAMS] =
                rounds_a_second(&duo, regions[0], regions[1]);
    }
    pthread_barrier_wait(&board->turn);
    return NULL;
}

static void measure(const char *provider)
{
    pthread_barrierattr_t shared;
    pthread_t thread;
    double ratios[SAMPLES];
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(board != MAP_FAILED, "mmap");
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&board->turn, &shared, 2 * TEAMS);
    for (int cpu = 0; cpu < 2; cpu++)
        if (start_child() == 0) {
            work(&(struct worker){provider, PROCESSES, cpu});
            _exit(0);
        }
    struct worker workers[] = {{provider, THREADS, 0}, {provider, THREADS, 1}};
    require(pthread_create(&thread, NULL, work, &workers[1]) == 0, "pthread_create");
    work(&workers[0]);
    pthread_join(thread, NULL);
    for (int i = 0; i < SAMPLES; i++)
        ratios[i] = (board->rates[PROCESSES][0][i] + board->rates[PROCESSES][1][i]) /
                    (board->rates[THREADS][0][i] + board->rates[THREADS][1][i]);
    report(provider, "a message and a get on two threads, over two processes", median(ratios, SAMPLES), BAR,
           "x");
}

int main(int argc, char **argv)
{
    static char *const all[] = {"shm", "ucx", "ofi", NULL};
    bool held = true;
    for (char *const *provider = argc > 1 ? argv + 1 : all; *provider; provider++)
        held &= holds(measure, *provider);
    return !held;
}
