/* Waiting on the loop: which thread makes the passes, and when it spins, yields or sleeps. */
#include "base/error.h"
#include "base/limits.h"
#include "base/loop/loop.h"
#include "base/process.h"
#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <sys/timerfd.h>

#define PASSES_PER_CLOCK 16
/* A yield this slow gave the CPU to some process other than our peer. For CROWDED_TIME after one, sleep
 * instead. */
#define SLOW_YIELD (500 * MICROSECOND)
#define CROWDED_TIME (50 * MILLISECOND)
/* The progress thread takes over if callers make fewer passes than this in a STANDBY_TICK. */
#define DRIVING_PASSES 16
/* A caller that sleeps between its passes makes few, so each of them counts as this many. */
#define POLLER_PASSES 4

/* One thread's time since it last found work. */
struct idleness {
    unsigned passes;
    uint64_t since;
};

static void let_contenders_in(struct loop *loop)
{
    if (!lock_is_wanted(&loop->lock))
        return;
    loop_unlock(loop);
    for (int i = 0; i < 100 && lock_is_wanted(&loop->lock); i++)
        sched_yield();
    loop_lock(loop);
}

/* Returns whether it is time to sleep. */
static bool should_sleep(struct loop *loop, struct idleness *idle, uint64_t *crowded_until, uint64_t now)
{
    if (!idle->since)
        idle->since = now;
    if (now - idle->since < SPIN_BEFORE_YIELD)
        return false;
    if (now - idle->since >= SPIN_TIME || now < *crowded_until)
        return true;
    /* Yield, since the peer may be waiting for this core. Unlock first, so that our other threads can go
     * on. */
    loop_unlock(loop);
    sched_yield();
    bool slow = clock_now() - now > SLOW_YIELD;
    loop_lock(loop);
    if (slow)
        *crowded_until = now + CROWDED_TIME;
    return false;
}

static void sleep_on_fd(struct loop *loop, uint64_t deadline)
{
    if (!loop->has_thread)
        timerfd_settime(loop->timer_fd, 0, &(struct itimerspec){{0, 0}, {0, 0}}, NULL);
    int status = loop_arm(loop);
    if (status == -EAGAIN)
        return;
    uint64_t until = MIN(deadline, loop->armed_until), now = clock_now();
    struct timespec left = clock_timespec(until > now ? until - now : 0);
    /* Leave out epoll_fd if a source has to be polled, since its fd may be readable all the time. */
    struct pollfd watched = {status ? loop->wake_fd : loop->epoll_fd, POLLIN, 0};
    loop->sleeper = true;
    loop_unlock(loop);
    ppoll(&watched, 1, until == NEVER ? NULL : &left, NULL);
    loop_lock(loop);
    loop->sleeper = loop->armed = false;
}

static void follow(struct loop *loop, uint64_t deadline)
{
    loop_wake_sleepers(loop);
    loop->followers++;
    condition_wait(&loop->followers_wake, &loop->lock, deadline);
    loop->followers--;
}

static bool keep_waiting(struct loop *loop, loop_condition *holds, void *argument, int timeout_ms)
{
    struct idleness idle = {0};
    uint64_t deadline = 0; /* most waits end before the clock is worth reading */
    for (;;) {
        bool drives = !loop->spinner, worked = false;
        if (drives) {
            loop->spinner = true;
            let_contenders_in(loop);
            worked = loop_caller_pass(loop);
            loop->spinner = false;
        }
        if (holds ? holds(argument) : worked)
            return true;
        if (worked)
            idle = (struct idleness){0};
        else if (drives && !idle.since && ++idle.passes < PASSES_PER_CLOCK)
            continue;

        uint64_t now = clock_now();
        if (!deadline)
            deadline = clock_deadline(timeout_ms);
        if (now >= deadline)
            return false;
        if (drives && (worked || !should_sleep(loop, &idle, &loop->crowded_until, now)))
            continue;
        if (drives && !loop->sleeper)
            sleep_on_fd(loop, deadline);
        else
            follow(loop, deadline);
    }
}

/* With no condition, waits for a pass that finds work. */
bool loop_wait(struct loop *loop, loop_condition *holds, void *argument, int timeout_ms)
{
    if (holds && holds(argument))
        return true;
    if (!timeout_ms) {
        bool worked = loop_caller_pass(loop);
        return holds ? holds(argument) : worked;
    }
    loop->waiters++;
    bool held = keep_waiting(loop, holds, argument, timeout_ms);
    loop->changed = true; /* a follower has to take over */
    /* If the application polls the fd, this wait has undone its arming. Mark it armed, so the unlock wakes
     * it. */
    loop->armed |= loop->polled;
    if (!--loop->waiters && loop->thread_parked) {
        loop->thread_parked = false;
        condition_broadcast(&loop->thread_wake);
    }
    return held;
}

bool loop_poll_until(struct loop *loop, loop_condition *holds, void *argument, uint64_t deadline)
{
    for (;;) {
        int left = clock_timeout_ms(deadline);
        if (loop_wait(loop, holds, argument, left ? 2 : 0))
            return true;
        if (!left)
            return false;
    }
}

bool loop_progress(struct loop *loop, int timeout_ms)
{
    if (loop->polled && pthread_equal(loop->poller, pthread_self()))
        loop->polled = false;
    if (!loop->sleeper && !loop->polled)
        loop->armed = false;
    return loop_wait(loop, NULL, NULL, timeout_ms);
}

static bool another_thread_drives(const struct loop *loop)
{
    return loop->waiters || (loop->serving && loop->caller_passes == loop->served_from);
}

int loop_arm_beside_thread(struct loop *loop)
{
    if (another_thread_drives(loop))
        return -EBUSY;
    /* Arming again would consume the wake-up of the progress thread, if that is still asleep. */
    return loop->sleeper ? 0 : loop_arm(loop);
}

void loop_pass_for_poller(struct loop *loop)
{
    if (!loop->has_thread) {
        loop_progress(loop, 0);
    } else if (!another_thread_drives(loop)) {
        loop->armed &= loop->sleeper;
        loop_pass(loop);
    }
}

void loop_let_poller_drive(struct loop *loop)
{
    loop->passes += POLLER_PASSES;
    loop->caller_passes = loop->passes;
}

/* The progress thread makes passes here, until a caller takes over. */
static void serve(struct loop *loop)
{
    struct idleness idle = {0};
    loop->serving = true;
    loop->served_from = loop->caller_passes;
    while (!loop->waiters && !loop->stopping) {
        if (loop_pass(loop))
            idle = (struct idleness){0};
        else if (loop->caller_passes != loop->served_from)
            break;
        else if (!loop->waiters && !loop->stopping &&
                 should_sleep(loop, &idle, &loop->thread_crowded_until, clock_now()))
            sleep_on_fd(loop, NEVER);
        let_contenders_in(loop);
    }
    loop->serving = false;
    loop->changed = true;
}

/* The progress thread rests here while callers make passes. It takes no lock and arms nothing, so that their
 * messages cost no wake-up. */
static void stand_by(struct loop *loop)
{
    const struct timespec tick = clock_timespec(STANDBY_TICK);
    unsigned seen;
    do {
        seen = loop->caller_passes;
        nanosleep(&tick, NULL);
    } while (loop->caller_passes - seen >= DRIVING_PASSES && !loop->stopping);
}

static void *run_thread(void *argument)
{
    struct loop *loop = argument;
    while (!loop->stopping) {
        loop_lock(loop);
        loop->thread_parked = loop->waiters && !loop->stopping;
        if (!loop->thread_parked)
            serve(loop);
        while (loop->thread_parked)
            condition_wait(&loop->thread_wake, &loop->lock, NEVER);
        loop_unlock(loop);
        if (!loop->stopping)
            stand_by(loop);
    }
    return NULL;
}

int loop_start_thread(struct loop *loop)
{
    loop->has_thread = true;
    int status = thread_start(&loop->thread, "xfer-progress", run_thread, loop);
    if (status)
        loop->has_thread = false;
    return status;
}

void loop_stop_thread(struct loop *loop)
{
    if (!loop->has_thread)
        return;
    loop_lock(loop);
    loop->stopping = true;
    loop->thread_parked = false;
    condition_broadcast(&loop->thread_wake);
    eventfd_write(loop->wake_fd, 1);
    loop_unlock(loop);
    pthread_join(loop->thread, NULL);
    loop->has_thread = false;
}
