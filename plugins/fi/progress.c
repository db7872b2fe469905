#include "progress.h"
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define SECOND_NS 1000000000
/* A burst that is still going on this close to the timer makes progress itself, which saves the wake-up. */
#define LAST_MOMENT_NS 15000
#define POSTS_PER_CLOCK 8
#define RETRY_NS 20000
#define WAIT_PAUSE_NS 50000
/* The thread takes over if the application makes fewer calls than this in a tick. */
#define DRIVING_CALLS 16
#define TICK_MS 1
/* After this many wake-ups with no work, as a NIC with no fd causes, the thread looks only once a tick. */
#define IDLE_WAKES_MAX 8
#define SHORTEST_SLICE_NS 100000
#define EXIT_PAUSES_MAX 2000

static atomic_bool is_exiting;
static atomic_uint threads_at_work;

int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * SECOND_NS + now.tv_nsec;
}

static void pause_for(long nanoseconds)
{
    nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
}

/* ---- The timer */

/* 0 clears it. */
static void set_timer(const struct progress *progress, int64_t due)
{
    struct itimerspec once = {.it_value = {due / SECOND_NS, due % SECOND_NS}};
    timerfd_settime(progress->timer_fd, TFD_TIMER_ABSTIME, &once, NULL);
}

void progress_within(struct domain *domain, int64_t delay)
{
    struct progress *progress = &domain->progress;
    if (!progress->has_thread)
        return;
    if (atomic_load_explicit(&progress->is_owed, memory_order_relaxed) && progress->delay <= delay) {
        if (++progress->posts % POSTS_PER_CLOCK == 0 && progress->due - now_ns() < LAST_MOMENT_NS)
            progress_make(domain);
        return;
    }
    int64_t now = now_ns(), left = progress->due - now;
    progress->is_often_owed = now - progress->owed_at < delay / 2 && !progress->is_owed;
    progress->is_owed = true;
    progress->owed_at = now;
    progress->delay = delay;
    if (left < delay / 2 || left > delay)
        set_timer(progress, progress->due = now + delay);
}

/* While posts come in quick succession they share the timer, which bounds the rate of system calls. */
void progress_review_timer(struct domain *domain)
{
    struct progress *progress = &domain->progress;
    if (!progress->is_often_owed || progress->due - now_ns() < progress->delay / 2)
        set_timer(progress, progress->due = 0);
}

void progress_wake_thread(struct domain *domain)
{
    if (domain->progress.has_thread)
        set_timer(&domain->progress, domain->progress.due = 1);
}

/* ---- The thread */

static bool must_stop(const struct domain *domain)
{
    return domain->progress.is_stopping || is_exiting;
}

/* Returns once the application is away, or has left progress owed for too long. */
static void stand_by(struct domain *domain)
{
    struct pollfd timer = {domain->progress.timer_fd, POLLIN, 0};
    while (!must_stop(domain)) {
        unsigned calls = guard_calls(&domain->guard);
        uint64_t expiries;
        if (poll(&timer, 1, TICK_MS) > 0
                ? read(timer.fd, &expiries, sizeof expiries) > 0 && domain->progress.is_owed
                : guard_calls(&domain->guard) - calls < DRIVING_CALLS)
            return;
    }
}

/* A call that is under way may be the application's last for a long time, so owed progress waits for it. */
static bool take_over(struct domain *domain)
{
    while (!must_stop(domain)) {
        if (guard_try_enter_control(&domain->guard))
            return true;
        if (!domain->progress.is_owed)
            break;
        pause_for(RETRY_NS);
    }
    return false;
}

/* Returns the number of agents, or 0 if one has work now. */
static size_t arm_agents(struct domain *domain, struct pollfd *watched)
{
    for (size_t i = 0; i < domain->agent_count; i++) {
        watched[i] = (struct pollfd){xfer_arm(domain->agents[i]->handle), POLLIN, 0};
        if (watched[i].fd == -EAGAIN)
            return 0;
    }
    return domain->agent_count;
}

/* Sleeps whenever there is no work, and never spins, since it often shares its rank's only core. */
static void serve(struct domain *domain)
{
    struct pollfd watched[1 + AGENTS_MAX] = {{domain->progress.timer_fd, POLLIN, 0}};
    for (unsigned idle_wakes = 0; idle_wakes < IDLE_WAKES_MAX && take_over(domain); idle_wakes++) {
        unsigned calls = guard_calls(&domain->guard);
        size_t armed = 0;
        threads_at_work++;
        while (!armed && !must_stop(domain)) {
            if (progress_make(domain))
                idle_wakes = 0;
            else
                armed = arm_agents(domain, watched + 1);
            if (guard_calls(&domain->guard) != calls)
                break;
        }
        threads_at_work--;
        guard_leave_control(&domain->guard);
        if (!armed || must_stop(domain) || poll(watched, 1 + armed, -1) < 0 || watched[0].revents ||
            guard_calls(&domain->guard) != calls)
            return;
    }
}

/* From Linux 6.12, a thread with a shorter time slice preempts one with a longer as soon as it wakes. */
static void ask_for_prompt_wakes(void)
{
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes; /* struct sched_attr, which older C libraries lack */
    prctl(PR_SET_TIMERSLACK, 1000);
    if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) || attributes.policy != SCHED_OTHER)
        return;
    attributes.runtime = SHORTEST_SLICE_NS;
    syscall(SYS_sched_setattr, 0, &attributes, 0);
}

static void *run_thread(void *argument)
{
    struct domain *domain = argument;
    prctl(PR_SET_NAME, "xfer-fi");
    ask_for_prompt_wakes();
    while (!must_stop(domain)) {
        stand_by(domain);
        serve(domain);
    }
    return NULL;
}

/* A rank may exit without closing, and no thread may be inside UCX or libfabric while their destructors run.
 */
static void stop_threads_at_exit(void)
{
    is_exiting = true;
    for (int i = 0; threads_at_work && i < EXIT_PAUSES_MAX; i++)
        pause_for(WAIT_PAUSE_NS);
}

static void watch_for_exit(void)
{
    atexit(stop_threads_at_exit);
}

int progress_start_thread(struct domain *domain)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct progress *progress = &domain->progress;
    sigset_t all, saved;
    pthread_once(&once, watch_for_exit);
    progress->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (progress->timer_fd < 0)
        return report_errno(errno, "open a timer");
    progress->has_thread = true;
    progress->process = getpid();
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    int error = pthread_create(&progress->thread, NULL, run_thread, domain);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (!error)
        return 0;
    progress->has_thread = false;
    close(progress->timer_fd);
    return report_errno(error, "start a thread");
}

void progress_stop_thread(struct domain *domain)
{
    struct progress *progress = &domain->progress;
    if (!progress->has_thread || progress->process != getpid())
        return;
    progress->is_stopping = true;
    set_timer(progress, 1);
    pthread_join(progress->thread, NULL);
    close(progress->timer_fd);
    progress->has_thread = false;
    progress->due = 0;
}

/* ---- Waiting */

/* A sleep inside xfer would hold the guard and block other threads, so this polls and sleeps outside it. */
bool progress_until(struct domain *domain, bool (*holds)(void *), void *argument, int timeout_ms,
                    bool is_control_call)
{
    int64_t deadline = timeout_ms < 0 ? INT64_MAX : now_ns() + (int64_t)timeout_ms * 1000000;
    for (unsigned idle = 0;;) {
        (is_control_call ? guard_enter_control : guard_enter)(&domain->guard);
        idle = progress_make(domain) ? 0 : idle + 1;
        bool held = holds(argument);
        (is_control_call ? guard_leave_control : guard_leave)(&domain->guard);
        if (held || !timeout_ms || now_ns() > deadline)
            return held;
        if (idle >= IDLE_POLLS_PER_YIELD)
            pause_for(WAIT_PAUSE_NS);
    }
}
