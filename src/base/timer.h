/* Timers in an intrusive pairing heap, so that setting one never fails. */
#pragma once
#include "base/clock.h"
#include <stdbool.h>

/* A zeroed timer is valid, and not set. */
struct timer {
    uint64_t due;
    void (*fire)(struct timer *timer);
    struct timer *child, *sibling, *before; /* `before` is the parent, or the previous sibling */
};

struct timers {
    struct timer *first;
};

/* Moves the timer if it is set already. */
void timer_set(struct timers *timers, struct timer *timer, uint64_t due, void (*fire)(struct timer *));
void timer_clear(struct timers *timers, struct timer *timer);
/* Returns whether any was due. */
bool timers_fire(struct timers *timers, uint64_t now);

static inline bool timer_is_set(const struct timer *timer)
{
    return timer->fire;
}

static inline uint64_t timers_due(const struct timers *timers)
{
    return timers->first ? timers->first->due : NEVER;
}
