/* Slow calls, made on threads of their own so that they hold no lock of the agent's. */
#pragma once
#include "base/loop/loop.h"

#define OFFLOAD_THREADS 10
#define OFFLOAD_THREADS_FOR_URGENT 2

struct offload {
    struct list node;
    void (*run)(struct offload *offload);   /* on another thread */
    void (*ended)(struct offload *offload); /* afterwards, from a pass */
    bool urgent;                            /* some threads are kept for these */
    bool has_run;                           /* or is running */
};

/* A thread lives only while there is work for it. */
struct offloads {
    struct source source;
    struct loop *loop;
    atomic_bool any_ended;
    struct lock lock; /* guards the rest */
    struct list queued, queued_urgent, ended;
    unsigned running, running_urgent;
    struct offload_thread {
        struct offloads *offloads;
        pthread_t id;
        enum { THREAD_NONE, THREAD_RUNNING, THREAD_TO_JOIN } state;
    } threads[OFFLOAD_THREADS];
};

void offloads_init(struct offloads *offloads, struct loop *loop);
/* Fails, with no effect, if there is no thread and none can be started. */
int offload_start(struct offloads *offloads, struct offload *offload);
/* Returns false if it is too late. Otherwise it never runs, and `ended` is still called. */
bool offload_cancel(struct offloads *offloads, struct offload *offload);
/* Whether none is queued or running. */
bool offloads_are_idle(void *offloads);
/* Once the loop has stopped. Waits for all of them, and calls their `ended`. */
void offloads_finish(struct offloads *offloads);
