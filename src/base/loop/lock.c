#include "base/loop/lock.h"
#include "base/clock.h"
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

static void sleep_while(atomic_uint *word, unsigned value, uint64_t deadline)
{
    struct timespec until = clock_timespec(deadline);
    syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, value, deadline == NEVER ? NULL : &until, NULL,
            FUTEX_BITSET_MATCH_ANY);
}

/* lock_take may have overwritten LOCK_CONTENDED. The exchange here puts it back, so no sleeper is forgotten.
 */
void lock_contend(struct lock *lock)
{
    lock->contenders++;
    while (atomic_exchange(&lock->state, LOCK_CONTENDED) != LOCK_FREE)
        sleep_while(&lock->state, LOCK_CONTENDED, NEVER);
    lock->contenders--;
}

void lock_wake_contender(struct lock *lock)
{
    syscall(SYS_futex, &lock->state, FUTEX_WAKE_PRIVATE, 1);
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
