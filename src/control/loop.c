#include "control/loop.h"
#include "base/error.h"
#include "base/process.h"
#include <sys/eventfd.h>
#include <unistd.h>

#define EVENTS_MAX 32

/* Events carry a number, not a pointer, since another thread may free a watch whose event is on its way. */
static void dispatch(struct loop *loop, uint64_t number)
{
    struct map_node *node = map_first(&loop->watches, number);
    eventfd_t kicks;
    if (node) {
        struct watch *watch = CONTAINER(node, struct watch, node);
        watch->ready(watch);
    } else if (!number) {
        eventfd_read(loop->kick_fd, &kicks);
    }
}

static void *run(void *argument)
{
    struct loop *loop = argument;
    pthread_mutex_lock(&loop->lock);
    while (loop->running) {
        timers_fire(&loop->timers, clock_now());
        uint64_t due = loop->sleeps_until = timers_due(&loop->timers);
        pthread_mutex_unlock(&loop->lock);
        struct epoll_event events[EVENTS_MAX];
        int count = epoll_wait(loop->epoll_fd, events, EVENTS_MAX, clock_timeout_ms(due));
        pthread_mutex_lock(&loop->lock);
        loop->sleeps_until = 0;
        for (int i = 0; i < count; i++)
            dispatch(loop, events[i].data.u64);
    }
    pthread_mutex_unlock(&loop->lock);
    return NULL;
}

int loop_open(struct loop *loop)
{
    *loop = (struct loop){.kick_fd = -1};
    pthread_mutex_init(&loop->lock, NULL);
    map_init(&loop->watches);
    list_init(&loop->jobs);
    loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (loop->epoll_fd >= 0)
        loop->kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct epoll_event event = {.events = EPOLLIN};
    if (loop->kick_fd < 0 || epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, loop->kick_fd, &event) != 0)
        return fail_errno("cannot make the control thread's fds");
    loop->running = true;
    int status = thread_start(&loop->thread, "xfer-control", run, loop);
    if (status)
        loop->running = false;
    return status;
}

void loop_stop(struct loop *loop)
{
    pthread_mutex_lock(&loop->lock);
    bool was_running = loop->running;
    loop->running = false;
    pthread_mutex_unlock(&loop->lock);
    if (was_running) {
        eventfd_write(loop->kick_fd, 1);
        pthread_join(loop->thread, NULL);
    }
}

void loop_close(struct loop *loop)
{
    if (loop->epoll_fd >= 0)
        close(loop->epoll_fd);
    if (loop->kick_fd >= 0)
        close(loop->kick_fd);
    map_free(&loop->watches);
    pthread_mutex_destroy(&loop->lock);
}

void loop_lock(struct loop *loop)
{
    pthread_mutex_lock(&loop->lock);
}

void loop_unlock(struct loop *loop)
{
    bool oversleeps = timers_due(&loop->timers) < loop->sleeps_until;
    if (oversleeps)
        loop->sleeps_until = 0;
    pthread_mutex_unlock(&loop->lock);
    if (oversleeps)
        eventfd_write(loop->kick_fd, 1);
}

int watch_start(struct loop *loop, struct watch *watch, int fd, void (*ready)(struct watch *))
{
    struct epoll_event event = {.events = EPOLLIN, .data.u64 = ++loop->last_watch};
    watch->fd = fd;
    if (epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, fd, &event) != 0)
        return fail_errno("cannot watch an fd");
    watch->ready = ready;
    map_add(&loop->watches, &watch->node, event.data.u64);
    return 0;
}

void watch_change(struct loop *loop, struct watch *watch, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.u64 = watch->node.key};
    if (watch->ready)
        epoll_ctl(loop->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event);
}

void watch_stop(struct loop *loop, struct watch *watch)
{
    if (!watch->ready)
        return;
    epoll_ctl(loop->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
    map_remove(&loop->watches, &watch->node);
    watch->ready = NULL;
}
