#include "base/timer.h"
#include <stddef.h>

static struct timer *meld(struct timer *a, struct timer *b)
{
    if (!a || !b)
        return a ? a : b;
    struct timer *parent = b->due < a->due ? b : a, *child = parent == a ? b : a;
    child->before = parent;
    child->sibling = parent->child;
    if (child->sibling)
        child->sibling->before = child;
    parent->child = child;
    return parent;
}

static struct timer *detach_first(struct timer **siblings)
{
    struct timer *timer = *siblings;
    if (timer) {
        *siblings = timer->sibling;
        timer->sibling = timer->before = NULL;
    }
    return timer;
}

static struct timer *meld_siblings(struct timer *siblings)
{
    struct timer *pairs = NULL, *root = NULL;
    while (siblings) {
        struct timer *one = detach_first(&siblings);
        struct timer *pair = meld(one, detach_first(&siblings));
        pair->sibling = pairs;
        pairs = pair;
    }
    while (pairs)
        root = meld(root, detach_first(&pairs));
    return root;
}

void timer_clear(struct timers *timers, struct timer *timer)
{
    if (!timer->fire)
        return;
    if (!timer->before)
        timers->first = NULL;
    else if (timer->before->child == timer)
        timer->before->child = timer->sibling;
    else
        timer->before->sibling = timer->sibling;
    if (timer->sibling)
        timer->sibling->before = timer->before;
    timers->first = meld(timers->first, meld_siblings(timer->child));
    *timer = (struct timer){0};
}

void timer_set(struct timers *timers, struct timer *timer, uint64_t due, void (*fire)(struct timer *))
{
    timer_clear(timers, timer);
    *timer = (struct timer){.due = due, .fire = fire};
    timers->first = meld(timers->first, timer);
}

bool timers_fire(struct timers *timers, uint64_t now)
{
    bool any = false;
    while (timers->first && timers->first->due <= now) {
        struct timer *timer = timers->first;
        void (*fire)(struct timer *) = timer->fire;
        timer_clear(timers, timer);
        fire(timer);
        any = true;
    }
    return any;
}
