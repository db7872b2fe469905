/* What the benchmarks of scale and overhead share. Any failure ends the process. */
#pragma once
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <xfer.h>

#define TIMEOUT_MS 30000
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
/* A provider name that selects stand_in.c. One thread must drive all the agents that use it. */
#define STAND_IN "stand-in"

_Noreturn void give_up(const char *what);
#define require(ok, what) ((ok) ? (void)0 : give_up(what))
void check(int status);
void *zeroed(size_t count, size_t size) __attribute__((returns_nonnull));

/* Prints the figure beside the bar that it has to stay under. */
void report(const char *provider, const char *what, double figure, double bar, const char *unit);
/* Runs `measure` in a new process, with no provider loaded, no thread started and a watchdog. Returns whether
 * every figure stayed under its bar. */
bool holds(void (*measure)(const char *provider), const char *provider);

double seconds_of(clockid_t clock);
double now(void);
/* Sorts the samples. */
double median(double *samples, size_t count);
/* The numbers below `count`, to free(). */
uint32_t *shuffled(uint32_t count, unsigned seed);

/* Memory in use, counted both by the heap and as resident pages, so that no way of allocating goes unseen. */
struct footprint {
    double heap, resident;
};

struct footprint footprint_now(void);
/* The growth in bytes, by whichever of the two counts grew more. */
double grown_since(struct footprint before);

/* Forks a child that dies with its parent. */
pid_t start_child(void);
void end_child(pid_t child);

/* Opens an agent on loopback. */
xfer_agent *open_agent(const char *provider, unsigned flags);

/* Two connected agents that the calling thread drives, so that a figure has both ends' work and no waiting.
 * peers[i] belongs to agents[i]. */
struct duo {
    xfer_agent *agents[2];
    xfer_peer *peers[2];
};

struct duo duo_open(const char *provider, unsigned flags);
struct duo duo_join(xfer_agent *first, xfer_agent *second);
void duo_wait(const struct duo *duo, xfer_request *request, xfer_result *result);
void duo_close(const struct duo *duo);
/* A region of the second agent's, as the first sees it. */
xfer_region *duo_import(const struct duo *duo, xfer_region *region);
