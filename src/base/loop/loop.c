#include "base/loop/loop.h"
#include "base/error.h"
#include "base/limits.h"
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define BACKOFF_MIN (50 * MICROSECOND)
#define BACKOFF_MAX (8 * MILLISECOND)

int loop_watch_fd(struct loop *loop, int fd)
{
    if (epoll_ctl(loop->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}))
        return fail_errno("cannot watch a file descriptor");
    return 0;
}

int loop_init(struct loop *loop, bool locking)
{
    *loop = (struct loop){.locking = locking, .epoll_fd = -1, .wake_fd = -1, .timer_fd = -1};
    list_init(&loop->sources);
    list_init(&loop->deferred);
    list_init(&loop->flushes);
    list_init(&loop->callbacks);
    list_init(&loop->steps);

    if ((loop->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (loop->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        (loop->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0)
        return fail_errno("cannot open the agent's file descriptors");
    int status = loop_watch_fd(loop, loop->wake_fd);
    return status ? status : loop_watch_fd(loop, loop->timer_fd);
}

void loop_destroy(struct loop *loop)
{
    const int fds[] = {loop->epoll_fd, loop->wake_fd, loop->timer_fd};
    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
        if (fds[i] >= 0)
            close(fds[i]);
}

static bool has_tasks(const struct loop *loop)
{
    return !list_empty(&loop->deferred) || !list_empty(&loop->flushes) || !list_empty(&loop->steps) ||
           (!list_empty(&loop->callbacks) && !loop->in_callback);
}

void loop_wake_sleepers(struct loop *loop)
{
    if (loop->followers && loop->changed)
        condition_broadcast(&loop->followers_wake);
    if (loop->armed && (loop->stirred || (loop->changed && (loop->waiters || !loop->has_thread)) ||
                        has_tasks(loop) || timers_due(&loop->timers) < loop->armed_until)) {
        eventfd_write(loop->wake_fd, 1);
        loop->armed = false;
    }
    loop->changed = false;
}

/* A task that queues itself again waits for the next pass. */
NOT_INLINED static void run_queued(struct list *queue)
{
    struct list due;
    list_init(&due);
    list_splice(&due, queue);
    while (!list_empty(&due)) {
        struct task *task = LIST_POP(&due, struct task, node);
        task->run(task);
    }
}

static inline bool run_tasks(struct list *queue)
{
    if (usually(list_empty(queue)))
        return false;
    run_queued(queue);
    return true;
}

static void run_callbacks(struct loop *loop)
{
    loop->in_callback = true;
    if (loop->locking)
        loop->callback_thread = pthread_self();
    /* A callback may take long, so let another waiter drive meanwhile. */
    loop->spinner = false;
    loop->changed = true;
    run_tasks(&loop->callbacks);
    loop->in_callback = false;
}

static _Thread_local unsigned steps_on_this_thread;

void loop_begin_step(struct loop *loop)
{
    steps_on_this_thread++;
    loop->running_steps++;
    loop_unlock(loop);
}

void loop_end_step(struct loop *loop)
{
    loop_lock(loop);
    loop->running_steps--;
    steps_on_this_thread--;
    loop->changed = true;
}

bool loop_pass(struct loop *loop)
{
    bool worked = false;
    loop->in_pass = loop->stirred = true;
    loop->passes++;
    for (struct list *node = loop->sources.next; node != &loop->sources; node = node->next) {
        struct source *source = CONTAINER(node, struct source, node);
        if (!source->only_if || atomic_load_explicit(source->only_if, memory_order_relaxed))
            worked |= source->poll(source);
    }
    /* The coarse clock lags by up to a tick. That matters only after a sleep that a timer ended. */
    if (loop->timers.first)
        worked |= timers_fire(&loop->timers, loop->armed_until && !loop->armed ? clock_now() : coarse_now());
    if (!loop->armed)
        loop->armed_until = 0;
    worked |= run_tasks(&loop->deferred);
    worked |= run_tasks(&loop->flushes);
    loop->in_pass = false;
    if (!list_empty(&loop->steps) && !steps_on_this_thread)
        worked |= run_tasks(&loop->steps);
    if (!list_empty(&loop->callbacks) && !loop->in_callback && !steps_on_this_thread) {
        run_callbacks(loop);
        worked = true;
    }
    if (worked) {
        loop->changed = true;
        loop->backoff = 0;
    }
    return worked;
}

int loop_arm(struct loop *loop)
{
    int status = 0;
    eventfd_t wakes;
    if (has_tasks(loop))
        return -EAGAIN;
    eventfd_read(loop->wake_fd, &wakes);
    LIST_EACH (source, &loop->sources, struct source, node) {
        int armed = source->arm(source);
        if (armed == -EAGAIN)
            return armed;
        status = armed ? armed : status;
    }
    loop->armed_until = timers_due(&loop->timers);
    if (status) {
        loop->backoff = MIN(2 * loop->backoff + BACKOFF_MIN, BACKOFF_MAX);
        uint64_t next_poll = clock_now() + loop->backoff;
        loop->armed_until = MIN(loop->armed_until, next_poll);
    }
    if (loop->followers && loop->changed)
        condition_broadcast(&loop->followers_wake);
    loop->armed = true;
    loop->stirred = loop->changed = false;
    return status;
}

int loop_arm_for_caller(struct loop *loop)
{
    loop->polled = true;
    loop->poller = pthread_self();
    /* Arming again would consume the wake-up meant for the thread that sleeps inside the library. */
    if (loop->sleeper)
        return 0;
    if (loop_arm(loop) == -EAGAIN)
        return -EAGAIN;
    struct itimerspec next = {.it_value = clock_timespec(loop->armed_until == NEVER ? 0 : loop->armed_until)};
    timerfd_settime(loop->timer_fd, TFD_TIMER_ABSTIME, &next, NULL);
    return 0;
}
