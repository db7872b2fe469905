/* The workloads that every compared library runs, and the code that they share. There are two processes,
 * pinned to CPUs 0 and 1. Rank 0 drives and prints "TEST VALUE UNIT". */
#pragma once
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define POOL (256 * MIB)
#define WINDOW 64
#define SECONDS 0.25
#define WATCHDOG_SECONDS 60 /* ends a rank that polls for one that has died */

static inline _Noreturn void give_up(const char *file, int line, const char *condition)
{
    fprintf(stderr, "%s:%d: %s\n", file, line, condition);
    exit(1);
}

#define MUST(ok) ((ok) ? (void)0 : give_up(__FILE__, __LINE__, #ok))

/* A read of `count` blocks, each from a random slot of the remote pool to a random local one. */
static const struct shape {
    const char *name;
    size_t count, block;
} shapes[] = {
    {"get64M", 1, 64 * MIB},
    {"kv32K", 2048, 32 * KIB},
    {"kv4K", 16384, 4 * KIB},
    {"kv512", 32768, 512},
};
#define SHAPES (sizeof shapes / sizeof *shapes)

static inline double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

static inline void start_rank(int cpu)
{
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    MUST(sched_setaffinity(0, sizeof set, &set) == 0);
    alarm(WATCHDOG_SECONDS);
}

/* Offsets of all the pool's slots, in a seeded random order. */
static inline size_t *shuffled_slots(size_t block, unsigned seed)
{
    size_t n = POOL / block, *slot = calloc(n, sizeof *slot);
    MUST(slot);
    for (size_t i = 0; i < n; i++) {
        size_t j = (size_t)rand_r(&seed) % (i + 1);
        slot[i] = slot[j];
        slot[j] = i * block;
    }
    return slot;
}

/* Each word of the target's pool holds its own offset, so a misplaced block shows. */
static inline void stamp(char *pool)
{
    for (uint64_t at = 0; at < POOL; at += 8)
        memcpy(pool + at, &at, 8);
}

static inline void verify(const char *pool, const struct shape *s, const size_t *to, const size_t *from)
{
    for (size_t i = 0; i < s->count; i++)
        for (size_t at = 0; at < s->block; at += 8)
            MUST(*(const uint64_t *)(pool + to[i] + at) == from[i] + at);
}

static inline void read_all(int fd, void *buf, size_t len)
{
    MUST(recv(fd, buf, len, MSG_WAITALL) == (ssize_t)len);
}

/* Forks the second rank; *fd is a socket to the other one. Returns the rank. */
static inline int fork_ranks(int *fd)
{
    int pair[2];
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
    pid_t child = fork();
    int rank = child == 0;
    MUST(child > 0 || (rank && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0));
    *fd = pair[rank];
    close(pair[!rank]);
    return rank;
}

/* Replaces `buf` with the other rank's. */
static inline void swap_with_other(int fd, void *buf, size_t len)
{
    MUST(write(fd, buf, len) == (ssize_t)len);
    read_all(fd, buf, len);
}
