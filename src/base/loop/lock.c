#include "base/loop/lock.h"
#include "base/clock.h"
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A release can miss a contender that came in that instant. The contender finds the lock free before it
 * sleeps, unless the holder was stopped just then, and this bounds even that. */
#define LONGEST_NAP MILLISECOND

static void sleep_while(atomic_uint *word, unsigned value, uint64_t deadline)
{
    struct timespec until = clock_timespec(deadline);
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, value, deadline == NEVER ? NULL : &until, NULL,
            FUTEX_BITSET_MATCH_ANY);
}

void lock_contend(struct lock *lock)
{
    lock->contenders++;
    while (atomic_exchange(&lock->held, 1))
        sleep_while(&lock->held, 1, clock_now() + LONGEST_NAP);
    lock->contenders--;
}

void lock_wake_contender(struct lock *lock)
{
    syscall(SYS_futex, &lock->held, FUTEX_WAKE_PRIVATE, 1);
}

void condition_wait(struct condition *condition, struct lock *lock, uint64_t deadline)
{
    unsigned seen = condition->changes;
    lock_release(lock);
    sleep_while(&condition->changes, seen, deadline);
    lock_take(lock);
}

void condition_broadcast(struct condition *condition)
{
    condition->changes++;
    syscall(SYS_futex, &condition->changes, FUTEX_WAKE_PRIVATE, INT_MAX);
}
