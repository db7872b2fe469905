#include "control/job.h"
#include "base/clock.h"
#include "base/process.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <xfer.h>

#define EXIT_PATIENCE (3 * SECOND)

/* Jobs that may be inside a provider's library. Those of a parent do not run in its forked child. */
static atomic_uint delicate_jobs, their_generation;
static atomic_bool exiting;

/* The library's destructors, which come next, would free what the job is reading. */
static void let_jobs_finish(void)
{
    const struct timespec nap = clock_timespec(MILLISECOND);
    uint64_t deadline = clock_now() + EXIT_PATIENCE;
    exiting = true;
    while (their_generation == process_generation && delicate_jobs && clock_now() < deadline)
        nanosleep(&nap, NULL);
}

static void watch_exit(void)
{
    atexit(let_jobs_finish);
}

static int run_delicately(struct job *job)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_exit);
    process_lock();
    if (atomic_exchange(&their_generation, process_generation) != process_generation)
        delicate_jobs = 0;
    delicate_jobs++;
    process_unlock();
    int status = exiting ? 0 : job->run(job);
    delicate_jobs--;
    /* Also after a success, whose result would be put to use under those destructors. */
    return exiting ? fail(-ESHUTDOWN, "the process is exiting") : status;
}

static void *run(void *argument)
{
    struct job *job = argument;
    job->status = job->may_outlive ? job->run(job) : run_delicately(job);
    if (job->status)
        snprintf(job->text, sizeof job->text, "%s", xfer_error());
    if (atomic_exchange(&job->parted, true))
        job->ended(job);
    else
        eventfd_write(job->watch.fd, 1);
    return NULL;
}

static void finish(struct watch *watch)
{
    struct job *job = CONTAINER(watch, struct job, watch);
    pthread_t thread = job->thread;
    int fd = watch->fd;
    watch_stop(job->reactor, watch);
    list_remove(&job->node);
    if (job->may_outlive && !atomic_exchange(&job->parted, true)) {
        pthread_detach(thread);
    } else {
        pthread_join(thread, NULL);
        job->ended(job);
    }
    close(fd);
}

int job_start(struct reactor *reactor, struct job *job, const char *name)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (fd < 0)
        return fail_errno("cannot make an fd for the thread %s", name);
    job->reactor = reactor;
    int status = watch_start(reactor, &job->watch, fd, finish);
    if (!status)
        status = thread_start(&job->thread, name, run, job);
    if (status) {
        watch_stop(reactor, &job->watch);
        close(fd);
        return status;
    }
    list_append(&reactor->jobs, &job->node);
    return 0;
}

void jobs_finish(struct reactor *reactor)
{
    LIST_EACH (job, &reactor->jobs, struct job, node) {
        job->abandoned = true;
        finish(&job->watch);
    }
}
