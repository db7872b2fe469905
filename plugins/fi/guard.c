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
                            .mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP};
}

void guard_destroy(struct guard *guard)
{
    pthread_mutex_destroy(&guard->mutex);
}

void guard_enter_control(struct guard *guard)
{
    pthread_mutex_lock(&guard->mutex);
    if (guard->always_locks)
        return;
    guard->in_control_call = true;
    membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    while (guard->in_data_call) /* a data call never blocks, so this is short */
        sched_yield();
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
