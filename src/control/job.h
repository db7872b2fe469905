/* A call that blocks, on a thread of its own, so that the control thread goes on serving peers. */
#pragma once
#include "base/error.h"
#include "control/reactor.h"
#include <stdatomic.h>

struct job {
    int (*run)(struct job *job);
    /* Once, under the reactor's lock. An abandoned job only frees itself, and may be without the lock. */
    void (*ended)(struct job *job);
    /* It cannot be interrupted and uses nothing of the agent's, so closing does not wait for it. */
    bool may_outlive;
    atomic_bool abandoned;
    int status; /* of `run`, with its sentence */
    char text[ERROR_MAX];

    struct reactor *reactor;
    struct list node;
    struct watch watch;
    pthread_t thread;
    atomic_bool parted; /* by the thread or by the reactor; the second to set it ends the job */
};

/* On failure `ended` is not called. */
int job_start(struct reactor *reactor, struct job *job, const char *name);
/* After reactor_stop. Abandons the jobs that are left. */
void jobs_finish(struct reactor *reactor);
