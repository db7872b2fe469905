#include "guard.h"
#include <linux/membarrier.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

static long membarrier(int command)
{
    return syscall(SYS_membarrier, command, 0, 0);
}

void guard_init(struct guard *guard, bool data_calls_are_serial)
{
    *guard = (struct guard){.always_locks = !data_calls_are_serial ||
                                            membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) != 0,
                            .mutex = PTHREAD_MUTEX_INITIALIZER};
}

void guard_destroy(struct guard *guard)
{
    pthread_mutex_destroy(&guard->mutex);
}

/* Returns whether no data call is inside. One that starts later waits for the mutex. */
static bool shut_out_data_calls(struct guard *guard)
{
    if (guard->always_locks)
        return true;
    guard->in_control_call = true;
    membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    return !guard->in_data_call;
}

void guard_enter_control(struct guard *guard)
{
    guard_count_call(guard);
    pthread_mutex_lock(&guard->mutex);
    if (!shut_out_data_calls(guard))
        while (guard->in_data_call) /* a data call never blocks, so this is short */
            sched_yield();
}

bool guard_try_enter_control(struct guard *guard)
{
    if (guard->in_data_call || pthread_mutex_trylock(&guard->mutex))
        return false;
    bool entered = shut_out_data_calls(guard);
    if (!entered)
        guard_leave_control(guard);
    return entered;
}

void guard_leave_control(struct guard *guard)
{
    guard->in_control_call = false;
    pthread_mutex_unlock(&guard->mutex);
}

void guard_await_control(struct guard *guard)
{
    guard->in_data_call = false;
    pthread_mutex_lock(&guard->mutex);
    guard->in_data_call = true;
    pthread_mutex_unlock(&guard->mutex);
}
