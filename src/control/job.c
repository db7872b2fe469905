#include "control/job.h"
#include "base/process.h"
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <xfer.h>

static void *run(void *argument)
{
    struct job *job = argument;
    job->status = job->run(job);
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
