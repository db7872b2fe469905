/* Runs a blocking function on a thread of its own, so that the control thread goes on serving peers. */
#pragma once
#include "base/error.h"
#include "control/io/reactor.h"
#include <stdatomic.h>

struct job {
    int (*run)(struct job *job);
    /* Called once, under the reactor's lock. For an abandoned job the lock may not be held, so it must do
     * nothing but free the job. */
    void (*ended)(struct job *job);
    /* Set it if `run` cannot be interrupted and uses nothing of the agent's. Closing then does not wait. */
    bool may_outlive;
    atomic_bool abandoned;
    int status; /* what `run` returned; `text` is its error */
    char text[ERROR_MAX];

    struct reactor *reactor;
    struct list node;
    struct watch watch;
    pthread_t thread;
    atomic_bool released; /* the thread and the reactor both set it, and the second calls `ended` */
};

/* On failure `ended` is not called. */
int job_start(struct reactor *reactor, struct job *job, const char *name);
/* After reactor_stop. Abandons the jobs that are left. */
void jobs_finish(struct reactor *reactor);
