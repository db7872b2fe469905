/* An agent's lock and event loop. Except as noted, calls here need the lock.
 *
 * A pass polls every source once, then runs the timers and tasks that are due. Whoever holds the lock may
 * make one: a waiting caller if there is one, else the progress thread. Among waiting callers, one leads and
 * makes the passes while the others sleep as followers. Before the leader sleeps it arms the sources, so that
 * new work makes epoll_fd readable. */
#pragma once
#include "base/hot.h"
#include "base/list.h"
#include "base/loop/lock.h"
#include "base/timer.h"
#include <pthread.h>
#include <stdatomic.h>

struct task {
    struct list node;
    void (*run)(struct task *task);
};

/* Something that each pass polls, such as a transport. */
struct source {
    struct list node;
    const atomic_bool *only_if; /* if not NULL, the poll is skipped while this is false */
    bool (*poll)(struct source *source);
    /* Prepares for sleep. Returns 0 if an fd will signal new work, -EAGAIN if there is work now, and -EBUSY
     * if the source cannot signal and has to be polled. */
    int (*arm)(struct source *source);
};

struct loop {
    bool locking;
    bool armed;   /* someone sleeps on the fd, and has not been woken yet */
    bool stirred; /* the sources were used since they were armed */
    bool changed; /* a waiter's condition may have come true */
    bool in_pass, in_callback;
    unsigned followers; /* waiters that sleep while another thread drives */
    unsigned passes, running_steps;
    struct list sources;
    struct list deferred;  /* for the next pass */
    struct list flushes;   /* for the end of this pass, or of the next */
    struct list callbacks; /* these drop the lock, and run one at a time */
    struct list steps;     /* these drop it too, but wait for no callback. See loop_begin_step */
    struct timers timers;
    struct lock lock; /* a spinning waiter holds it until another thread wants it */
    atomic_uint caller_passes;

    int epoll_fd, wake_fd, timer_fd;
    /* When the sleeper must wake; how long it sleeps between polls of a source that cannot signal; and until
     * when callers sleep rather than yield, because other processes crowd the CPU. */
    uint64_t armed_until, backoff, crowded_until;
    uint64_t thread_crowded_until; /* separate, since the program itself often crowds the progress thread */
    unsigned waiters;
    bool spinner, sleeper;             /* a caller is spinning; a thread is asleep on the fd */
    bool polled;                       /* `poller` armed the fd to poll it, and has made no progress since */
    pthread_t poller, callback_thread; /* callback_thread is set only if `locking` */
    struct condition followers_wake;

    bool has_thread, thread_parked;
    bool serving;         /* the progress thread makes the passes */
    unsigned served_from; /* caller_passes when it took over. It leaves once that has changed */
    atomic_bool stopping;
    pthread_t thread;
    struct condition thread_wake;
};

/* These four are called without the lock. */
int loop_init(struct loop *loop, bool locking);
void loop_destroy(struct loop *loop);
int loop_start_thread(struct loop *loop);
void loop_stop_thread(struct loop *loop);

void loop_wake_sleepers(struct loop *loop);

static inline void loop_lock(struct loop *loop)
{
    if (loop->locking)
        lock_take(&loop->lock);
}

static inline void loop_unlock(struct loop *loop)
{
    if (loop->armed || loop->followers)
        loop_wake_sleepers(loop);
    if (loop->locking)
        lock_release(&loop->lock);
}

static inline void task_init(struct task *task, void (*run)(struct task *))
{
    list_init(&task->node);
    task->run = run;
}

/* Does nothing if the task is queued already. */
static inline void task_queue(struct list *queue, struct task *task)
{
    if (!list_linked(&task->node))
        list_append(queue, &task->node);
}

static inline bool loop_in_own_callback(const struct loop *loop)
{
    return loop->in_callback && (!loop->locking || pthread_equal(loop->callback_thread, pthread_self()));
}

/* These drop and retake the lock around the step of a composed request. A pass that the step makes runs no
 * callback and no other step, since those might wait for this one. */
void loop_begin_step(struct loop *loop);
void loop_end_step(struct loop *loop);

int loop_watch_fd(struct loop *loop, int fd);

/* Polls the sources, and runs what is due, callbacks included. Returns whether there was anything. */
bool loop_pass(struct loop *loop);

static inline bool loop_caller_pass(struct loop *loop)
{
    atomic_store_explicit(&loop->caller_passes, loop->passes, memory_order_relaxed);
    return loop_pass(loop);
}

/* Arms all the sources, and sets armed_until. Returns as a source's `arm` does. */
int loop_arm(struct loop *loop);
/* For a caller that polls epoll_fd itself. Returns 0 or -EAGAIN. */
int loop_arm_for_caller(struct loop *loop);
/* The same where there is a progress thread, which takes over whenever the caller stays away. -EBUSY means
 * that another thread will do the work, so the caller should not poll the fd. */
int loop_arm_beside_thread(struct loop *loop);
/* For such a caller once it has woken: makes a pass, unless that is another thread's job. */
void loop_pass_for_poller(struct loop *loop);
/* The caller found work of its own, so the progress thread should stand by. Work for peers does not count,
 * since the thread does that faster. */
void loop_let_poller_drive(struct loop *loop);

typedef bool loop_condition(void *argument);
/* Makes passes until the condition holds, and returns false at the timeout. Unless the condition holds
 * already, it makes at least one pass, even with a timeout of 0. */
bool loop_wait(struct loop *loop, loop_condition *holds, void *argument, int timeout_ms);
/* The same for a condition that can come true with no event to wake the loop. It is checked every 2 ms. */
bool loop_poll_until(struct loop *loop, loop_condition *holds, void *argument, uint64_t deadline);
/* Returns whether anything happened by the timeout. */
bool loop_progress(struct loop *loop, int timeout_ms);
