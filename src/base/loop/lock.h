/* A lock that is released by a plain store. A small message takes it three times, and a mutex's two atomic
 * instructions and two calls would make that a fifth slower. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* All zero is a free lock, and a condition that nobody awaits. */
struct lock {
    atomic_uint held, contenders;
};

struct condition {
    atomic_uint changes;
};

void lock_contend(struct lock *lock);
void lock_wake_contender(struct lock *lock);

static inline bool lock_is_wanted(struct lock *lock)
{
    return atomic_load_explicit(&lock->contenders, memory_order_relaxed);
}

static inline void lock_take(struct lock *lock)
{
    if (atomic_exchange_explicit(&lock->held, 1, memory_order_acquire))
        lock_contend(lock);
}

static inline void lock_release(struct lock *lock)
{
    bool wanted = lock_is_wanted(lock);
    atomic_store_explicit(&lock->held, 0, memory_order_release);
    if (wanted)
        lock_wake_contender(lock);
}

/* Drops the lock meanwhile, and may return early. The deadline may be NEVER. */
void condition_wait(struct condition *condition, struct lock *lock, uint64_t deadline);
void condition_broadcast(struct condition *condition);
