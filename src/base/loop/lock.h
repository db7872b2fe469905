/* A futex lock. Unlike a mutex it shows whether a thread is waiting for it, so that a holder that polls can
 * keep it until one is. It is also inlined, which xfer-performance(7) shows to matter for small messages. */
#pragma once
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { LOCK_FREE, LOCK_HELD, LOCK_CONTENDED };

/* All zero is a free lock, and a condition that nobody awaits. */
struct lock {
    atomic_uint state, contenders;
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
    if (atomic_exchange_explicit(&lock->state, LOCK_HELD, memory_order_acquire) != LOCK_FREE)
        lock_contend(lock);
}

/* Takes it only if it is free, and nobody waits for it. */
static inline bool lock_try(struct lock *lock)
{
    return atomic_load_explicit(&lock->state, memory_order_relaxed) == LOCK_FREE && !lock_is_wanted(lock) &&
           atomic_compare_exchange_strong(&lock->state, &(unsigned){LOCK_FREE}, LOCK_HELD);
}

static inline void lock_release(struct lock *lock)
{
    if (atomic_exchange_explicit(&lock->state, LOCK_FREE, memory_order_release) == LOCK_CONTENDED)
        lock_wake_contender(lock);
}

/* Drops the lock meanwhile, and may return early. The deadline may be NEVER. */
void condition_wait(struct condition *condition, struct lock *lock, uint64_t deadline);
void condition_broadcast(struct condition *condition);
