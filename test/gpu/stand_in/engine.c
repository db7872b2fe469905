/* The driver's lock, its start, and its GPUs. */
#include "engine.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define SECOND 1000000000
#define BLOCKED_SLEEP 200000

_Atomic long stand_in_calls, stand_in_submissions, stand_in_imports, stand_in_views, stand_in_flushes,
    stand_in_peer_accesses, stand_in_uploaded;
_Atomic long stand_in_stalls;
_Atomic bool stand_in_refuses_allocations, stand_in_refuses_copies, stand_in_refuses_peer_access,
    stand_in_refuses_pins, stand_in_refuses_kernels, stand_in_refuses_records, stand_in_refuses_word_writes,
    stand_in_blocks_calls;
_Atomic int stand_in_nic_failures;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t woken = PTHREAD_COND_INITIALIZER;
static bool started, forked, reaches[GPUS][GPUS];
_Thread_local bool in_host_function;

void lock_engine(void)
{
    pthread_mutex_lock(&lock);
}

void unlock_engine(void)
{
    pthread_mutex_unlock(&lock);
}

int begin_call(void)
{
    if (in_host_function)
        undefined("a host function called the driver");
    stand_in_calls++;
    lock_engine();
    return 0;
}

void end_call(const int *held)
{
    (void)held;
    unlock_engine();
}

void engine_sleep(bool wakes, uint64_t nanoseconds)
{
    struct timespec time = {0};
    if (wakes)
        clock_gettime(CLOCK_MONOTONIC, &time);
    uint64_t sum = (uint64_t)time.tv_nsec + nanoseconds;
    time = (struct timespec){time.tv_sec + (time_t)(sum / SECOND), (long)(sum % SECOND)};
    if (!wakes) {
        unlock_engine();
        nanosleep(&time, NULL);
        lock_engine();
    } else if (nanoseconds) {
        pthread_cond_clockwait(&woken, &lock, CLOCK_MONOTONIC, &time);
    } else {
        pthread_cond_wait(&woken, &lock);
    }
}

void engine_wake(void)
{
    pthread_cond_signal(&woken);
}

void wait_while_calls_block(void)
{
    while (stand_in_blocks_calls)
        engine_sleep(false, BLOCKED_SLEEP);
}

static void after_fork(void)
{
    forked = true;
    pthread_mutex_init(&lock, NULL);
}

int engine_start(const char *visible)
{
    REQUIRE(!forked, NOT_INITIALIZED);
    if (started)
        return 0;
    const char *gpus = getenv(visible);
    REQUIRE(!gpus || (*gpus && *gpus != '-'), NO_DEVICE);
    memory_start();
    pthread_atfork(NULL, NULL, after_fork);
    started = true;
    return 0;
}

bool is_started(void)
{
    return started && !forked;
}

void undefined(const char *behaviour)
{
    fprintf(stderr, "stand-in GPU driver: %s\n", behaviour);
    abort();
}

const char *error_text(int error)
{
    return error == NO_DEVICE       ? "no capable device is detected"
           : error == OUT_OF_MEMORY ? "out of memory"
                                    : "refused by the stand-in driver";
}

int pci_address(char *text, int size, int gpu)
{
    REQUIRE(gpu >= 0 && gpu < GPUS, INVALID_DEVICE);
    return snprintf(text, (size_t)size, "0000:%02X:00.0", 0xA0 + gpu) < size ? 0 : INVALID_VALUE;
}

int enable_peer_access(int gpu, int peer)
{
    REQUIRE(peer >= 0 && peer < GPUS && peer != gpu, INVALID_DEVICE);
    REQUIRE(!stand_in_refuses_peer_access, PEER_ACCESS_UNSUPPORTED);
    REQUIRE(!reaches[gpu][peer], PEER_ACCESS_ALREADY_ENABLED);
    reaches[gpu][peer] = true;
    stand_in_peer_accesses++;
    return 0;
}

void exchange_capture_mode(int *mode)
{
    static _Thread_local int current;
    int before = current;
    current = *mode;
    *mode = before;
}
