/* The guard is a domain's lock. It is asymmetric: cheap for data calls, and costly for control calls.
 *
 * Under FI_THREAD_DOMAIN the application serialises its data calls, but not its control calls: MPICH
 * registers memory on one thread while another polls. Taking a mutex in every data call would stall until the
 * stores to a shared ring had finished. So in that mode a data call only sets a flag, and a control call pays
 * for the memory barrier, with membarrier(2). */
#pragma once
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

struct guard {
    bool always_locks;
    atomic_bool in_data_call, in_control_call;
    atomic_uint calls; /* only roughly, since it is counted without a lock */
    pthread_mutex_t mutex;
};

void guard_init(struct guard *guard, bool data_calls_are_serial);
void guard_destroy(struct guard *guard);
void guard_enter_control(struct guard *guard);
/* Returns false if a call is inside, and does not count as one. */
bool guard_try_enter_control(struct guard *guard);
void guard_leave_control(struct guard *guard);
__attribute__((cold)) void guard_await_control(struct guard *guard);

static inline unsigned guard_calls(struct guard *guard)
{
    return atomic_load_explicit(&guard->calls, memory_order_relaxed);
}

static inline void guard_count_call(struct guard *guard)
{
    atomic_store_explicit(&guard->calls, guard_calls(guard) + 1, memory_order_relaxed);
}

static inline void guard_enter(struct guard *guard)
{
    guard_count_call(guard);
    if (guard->always_locks) {
        pthread_mutex_lock(&guard->mutex);
        return;
    }
    atomic_store_explicit(&guard->in_data_call, true, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    if (atomic_load_explicit(&guard->in_control_call, memory_order_acquire))
        guard_await_control(guard);
}

static inline void guard_leave(struct guard *guard)
{
    if (guard->always_locks)
        pthread_mutex_unlock(&guard->mutex);
    else
        atomic_store_explicit(&guard->in_data_call, false, memory_order_release);
}
