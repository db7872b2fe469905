#include "transfer/parallel/streams.h"
#include "base/process.h"
#include "base/socket_reset.h"
#include "transport/net/workers.h"
#include <limits.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

#define EVENTS_MAX 32
#define REPORTS_IN_A_PASS 256

struct stream_worker {
    struct stream_workers *workers; /* NULL until it is started */
    pthread_t thread;
    int epoll_fd;
    unsigned closes; /* once this has changed, the events that it has fetched may name a freed stream */
};

struct stream_workers {
    struct source source;
    struct net_hub *hub;
    int stop_fd;
    atomic_bool any_ended;
    struct lock lock; /* guards the rest, and the streams. It is not held while bytes move */
    struct condition call_returned;
    unsigned waiters;
    struct list ended;
    struct stream_worker at[STREAMS_MAX];
};

/* ---- With the workers' lock */

static void report(struct stream_workers *workers, struct stream_job *job)
{
    if (!job->ended)
        return;
    list_append(&workers->ended, &job->node);
    if (!atomic_exchange(&workers->any_ended, true))
        eventfd_write(workers->hub->loop->wake_fd, 1);
}

static int watch(struct stream *stream, int operation)
{
    struct epoll_event event = {(list_empty(&stream->jobs[INWARD]) ? 0 : EPOLLIN) |
                                    (list_empty(&stream->jobs[OUTWARD]) ? 0 : EPOLLOUT),
                                {.ptr = stream}};
    return epoll_ctl(stream->worker->epoll_fd, operation, stream->fd, &event);
}

static void stop(struct stream *stream)
{
    if (!stream->has_stopped)
        watch(stream, EPOLL_CTL_DEL);
    stream->has_stopped = true;
}

static void give_up(struct stream *stream, int error)
{
    if (stream->has_stopped)
        return;
    stop(stream);
    stream->error = error;
    report(stream->worker->workers, &stream->failure);
}

static void await_return(struct stream_workers *workers, const bool *is_busy)
{
    workers->waiters++;
    while (*is_busy)
        condition_wait(&workers->call_returned, &workers->lock, NEVER);
    workers->waiters--;
}

static void use_up(struct stream_job *job, size_t length)
{
    for (; job->count && length >= job->vectors->iov_len; job->count--)
        length -= job->vectors++->iov_len;
    if (length)
        *job->vectors =
            (struct iovec){(char *)job->vectors->iov_base + length, job->vectors->iov_len - length};
}

/* Makes one system call for the stream's first job, and drops the lock meanwhile. */
static void move_bytes(struct stream *stream, enum direction direction)
{
    struct stream_workers *workers = stream->worker->workers;
    if (stream->has_stopped || list_empty(&stream->jobs[direction]))
        return;
    struct stream_job *job = LIST_FIRST(&stream->jobs[direction], struct stream_job, node);
    struct msghdr message = {.msg_iov = job->vectors, .msg_iovlen = MIN(job->count, IOV_MAX)};
    stream->is_busy = job->is_busy = true;
    lock_release(&workers->lock);
    ssize_t moved =
        direction == OUTWARD ? sendmsg(stream->fd, &message, MSG_NOSIGNAL) : recvmsg(stream->fd, &message, 0);
    int error = moved > 0 ? 0 : moved < 0 ? errno : ECONNRESET;
    lock_take(&workers->lock);
    stream->is_busy = job->is_busy = false;
    if (workers->waiters)
        condition_broadcast(&workers->call_returned);
    if (error && error != EAGAIN && error != EINTR)
        give_up(stream, error);
    use_up(job, (size_t)MAX(moved, 0));
    if (job->count)
        return;
    list_remove(&job->node);
    report(workers, job);
    if (list_empty(&stream->jobs[direction]) && !stream->has_stopped)
        watch(stream, EPOLL_CTL_MOD);
}

static void serve(struct stream *stream, uint32_t events)
{
    int error = 0;
    if (events & (EPOLLERR | EPOLLHUP)) {
        getsockopt(stream->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
        give_up(stream, error ? error : ECONNRESET);
    }
    if (events & EPOLLIN)
        move_bytes(stream, INWARD);
    if (events & EPOLLOUT)
        move_bytes(stream, OUTWARD);
}

/* ---- The threads */

static void *work(void *argument)
{
    struct stream_worker *worker = argument;
    struct lock *lock = &worker->workers->lock;
    struct epoll_event events[EVENTS_MAX];
    for (bool stopping = false; !stopping; lock_release(lock)) {
        lock_take(lock);
        unsigned closes = worker->closes;
        lock_release(lock);
        int count = epoll_wait(worker->epoll_fd, events, EVENTS_MAX, -1);
        lock_take(lock);
        for (int i = 0; i < count && closes == worker->closes && !(stopping = !events[i].data.ptr); i++)
            serve(events[i].data.ptr, events[i].events);
    }
    return NULL;
}

static int start_worker(struct stream_workers *workers, struct stream_worker *worker, const struct port *port)
{
    *worker = (struct stream_worker){workers, .epoll_fd = epoll_create1(EPOLL_CLOEXEC)};
    int status = worker->epoll_fd < 0 || epoll_ctl(worker->epoll_fd, EPOLL_CTL_ADD, workers->stop_fd,
                                                   &(struct epoll_event){.events = EPOLLIN})
                     ? fail_errno("cannot make an epoll set")
                     : thread_start(&worker->thread, "xfer-stream", work, worker);
    if (!status) {
        workers_place(workers->hub, worker->thread, port);
        return 0;
    }
    if (worker->epoll_fd >= 0)
        close(worker->epoll_fd);
    worker->workers = NULL;
    return status;
}

/* One at a time, since a report may lead to the others' being forgotten. */
static bool report_ended(struct source *source)
{
    struct stream_workers *workers = CONTAINER(source, struct stream_workers, source);
    for (int reports = 0; reports < REPORTS_IN_A_PASS; reports++) {
        lock_take(&workers->lock);
        struct stream_job *job =
            list_empty(&workers->ended) ? NULL : LIST_POP(&workers->ended, struct stream_job, node);
        workers->any_ended = job != NULL;
        lock_release(&workers->lock);
        if (!job)
            break;
        job->ended(job);
    }
    return true;
}

static int arm(struct source *source)
{
    return CONTAINER(source, struct stream_workers, source)->any_ended ? -EAGAIN : 0;
}

struct stream_workers *stream_workers_open(struct net_hub *hub)
{
    struct stream_workers *workers = calloc(1, sizeof *workers);
    if (!workers || (workers->stop_fd = eventfd(0, EFD_CLOEXEC)) < 0) {
        free(workers);
        return NULL;
    }
    workers->source = (struct source){.only_if = &workers->any_ended, .poll = report_ended, .arm = arm};
    workers->hub = hub;
    list_init(&workers->ended);
    list_append(&hub->loop->sources, &workers->source.node);
    return workers;
}

void stream_workers_close(struct stream_workers *workers)
{
    if (!workers)
        return;
    eventfd_write(workers->stop_fd, 1);
    for (struct stream_worker *worker = workers->at; worker < workers->at + STREAMS_MAX; worker++) {
        if (worker->workers) {
            pthread_join(worker->thread, NULL);
            close(worker->epoll_fd);
        }
    }
    close(workers->stop_fd);
    free(workers);
}

/* ---- The agent's calls */

int stream_open(struct stream *stream, struct stream_workers *workers, size_t index, int fd,
                const struct port *port, void (*failed)(struct stream_job *failure))
{
    int status = workers->at[index].workers ? 0 : start_worker(workers, &workers->at[index], port);
    lock_take(&workers->lock);
    *stream = (struct stream){fd, &workers->at[index], .failure.ended = failed};
    list_init(&stream->jobs[INWARD]);
    list_init(&stream->jobs[OUTWARD]);
    list_init(&stream->failure.node);
    if (!status && watch(stream, EPOLL_CTL_ADD))
        status = fail_errno("cannot watch a socket");
    lock_release(&workers->lock);
    if (status)
        process_close_fd(fd);
    return status;
}

void stream_close(struct stream *stream)
{
    struct stream_workers *workers = stream->worker->workers;
    lock_take(&workers->lock);
    stop(stream);
    await_return(workers, &stream->is_busy);
    stream->worker->closes++;
    for (enum direction direction = 0; direction < DIRECTIONS; direction++)
        while (!list_empty(&stream->jobs[direction]))
            list_pop(&stream->jobs[direction]);
    list_remove(&stream->failure.node);
    lock_release(&workers->lock);
    socket_reset(stream->fd);
    process_close_fd(stream->fd);
}

void stream_submit(struct stream *stream, enum direction direction, struct stream_job *job)
{
    struct stream_workers *workers = stream->worker->workers;
    lock_take(&workers->lock);
    bool is_first = list_empty(&stream->jobs[direction]);
    if (job->count)
        list_append(&stream->jobs[direction], &job->node);
    else
        report(workers, job);
    if (is_first && !stream->has_stopped)
        watch(stream, EPOLL_CTL_MOD);
    lock_release(&workers->lock);
}

bool stream_job_is_done(struct stream_workers *workers, const struct stream_job *job)
{
    lock_take(&workers->lock);
    await_return(workers, &job->is_busy);
    bool is_done = !job->count;
    lock_release(&workers->lock);
    return is_done;
}

void stream_job_forget(struct stream_workers *workers, struct stream_job *job)
{
    lock_take(&workers->lock);
    list_remove(&job->node);
    lock_release(&workers->lock);
}
