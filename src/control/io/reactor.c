/* The control thread's epoll loop. */
#include "control/io/reactor.h"
#include "base/error.h"
#include "base/process.h"
#include <sys/eventfd.h>
#include <unistd.h>

#define EVENTS_MAX 32

/* Events carry a number, not a pointer, since another thread may free a watch whose event is on its way. */
static void dispatch(struct reactor *reactor, uint64_t number)
{
    struct map_node *node = map_first(&reactor->watches, number);
    eventfd_t kicks;
    if (node) {
        struct watch *watch = CONTAINER(node, struct watch, node);
        watch->ready(watch);
    } else if (!number) {
        eventfd_read(reactor->kick_fd, &kicks);
    }
}

static void *run(void *argument)
{
    struct reactor *reactor = argument;
    pthread_mutex_lock(&reactor->lock);
    while (reactor->running) {
        timers_fire(&reactor->timers, clock_now());
        uint64_t due = reactor->sleeps_until = timers_due(&reactor->timers);
        pthread_mutex_unlock(&reactor->lock);
        struct epoll_event events[EVENTS_MAX];
        int count = epoll_wait(reactor->epoll_fd, events, EVENTS_MAX, clock_timeout_ms(due));
        pthread_mutex_lock(&reactor->lock);
        reactor->sleeps_until = 0;
        for (int i = 0; i < count; i++)
            dispatch(reactor, events[i].data.u64);
    }
    pthread_mutex_unlock(&reactor->lock);
    return NULL;
}

int reactor_open(struct reactor *reactor, const struct log *log)
{
    *reactor = (struct reactor){.log = log, .kick_fd = -1};
    pthread_mutex_init(&reactor->lock, NULL);
    map_init(&reactor->watches);
    list_init(&reactor->jobs);
    reactor->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (reactor->epoll_fd >= 0)
        reactor->kick_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    struct epoll_event event = {.events = EPOLLIN};
    if (reactor->kick_fd < 0 || epoll_ctl(reactor->epoll_fd, EPOLL_CTL_ADD, reactor->kick_fd, &event) != 0)
        return fail_errno("cannot make the control thread's fds");
    reactor->running = true;
    int status = thread_start(&reactor->thread, "xfer-control", run, reactor);
    if (status)
        reactor->running = false;
    return status;
}

void reactor_stop(struct reactor *reactor)
{
    pthread_mutex_lock(&reactor->lock);
    bool was_running = reactor->running;
    reactor->running = false;
    pthread_mutex_unlock(&reactor->lock);
    if (was_running) {
        eventfd_write(reactor->kick_fd, 1);
        pthread_join(reactor->thread, NULL);
    }
}

void reactor_close(struct reactor *reactor)
{
    if (reactor->epoll_fd >= 0)
        close(reactor->epoll_fd);
    if (reactor->kick_fd >= 0)
        close(reactor->kick_fd);
    map_free(&reactor->watches);
    pthread_mutex_destroy(&reactor->lock);
}

int reactor_check_running(const struct reactor *reactor)
{
    return reactor->running ? 0 : fail(-ESHUTDOWN, "the agent is closing");
}

void reactor_lock(struct reactor *reactor)
{
    pthread_mutex_lock(&reactor->lock);
}

void reactor_unlock(struct reactor *reactor)
{
    bool oversleeps = timers_due(&reactor->timers) < reactor->sleeps_until;
    if (oversleeps)
        reactor->sleeps_until = 0;
    pthread_mutex_unlock(&reactor->lock);
    if (oversleeps)
        eventfd_write(reactor->kick_fd, 1);
}

int watch_start(struct reactor *reactor, struct watch *watch, int fd, void (*ready)(struct watch *))
{
    struct epoll_event event = {.events = EPOLLIN, .data.u64 = ++reactor->last_watch};
    watch->fd = fd;
    if (epoll_ctl(reactor->epoll_fd, EPOLL_CTL_ADD, fd, &event) != 0)
        return fail_errno("cannot watch an fd");
    watch->ready = ready;
    map_add(&reactor->watches, &watch->node, event.data.u64);
    return 0;
}

void watch_change(struct reactor *reactor, struct watch *watch, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.u64 = watch->node.key};
    if (watch->ready)
        epoll_ctl(reactor->epoll_fd, EPOLL_CTL_MOD, watch->fd, &event);
}

void watch_stop(struct reactor *reactor, struct watch *watch)
{
    if (!watch->ready)
        return;
    epoll_ctl(reactor->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
    map_remove(&reactor->watches, &watch->node);
    watch->ready = NULL;
}
