/* Starts and reaps the threads of blocking jobs. */
#include "control/io/job.h"
#include "base/clock.h"
#include "base/process.h"
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <xfer.h>

#define EXIT_TIMEOUT (3 * SECOND)

/* Counts the jobs that may be inside a provider's library. A forked child has none of its parent's threads,
 * so the count is valid only for the process generation that made it. */
static atomic_uint library_jobs, jobs_generation;
static atomic_bool exiting;

/* Runs at exit, before the destructors of a provider's library free what a job is still using. */
static void let_jobs_finish(void)
{
    const struct timespec nap = clock_timespec(MILLISECOND);
    uint64_t deadline = clock_now() + EXIT_TIMEOUT;
    exiting = true;
    while (jobs_generation == process_generation && library_jobs && clock_now() < deadline)
        nanosleep(&nap, NULL);
}

static void watch_exit(void)
{
    atexit(let_jobs_finish);
}

static int run_guarding_exit(struct job *job)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_exit);
    process_lock();
    if (atomic_exchange(&jobs_generation, process_generation) != process_generation)
        library_jobs = 0;
    library_jobs++;
    process_unlock();
    int status = exiting ? 0 : job->run(job);
    library_jobs--;
    /* Even a success fails during exit, or its result would be used while those destructors run. */
    return exiting ? fail(-ESHUTDOWN, "the process is exiting") : status;
}

static void *run(void *argument)
{
    struct job *job = argument;
    job->status = job->may_outlive ? job->run(job) : run_guarding_exit(job);
    if (job->status)
        snprintf(job->text, sizeof job->text, "%s", xfer_error());
    if (atomic_exchange(&job->released, true))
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
    if (job->may_outlive && !atomic_exchange(&job->released, true)) {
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
