/* A window limits the bytes in flight on a path to twice its bandwidth-delay product. Less would leave the
 * path idle. More would only queue, where it delays other requests and outlives a cancel.
 *
 * The product is the rate at which a full window drains, times the shortest recent round trip. So a window
 * that is itself the limit doubles with each measurement, until the path is. */
#pragma once
#include "base/clock.h"
#include <stdbool.h>

/* Times the bytes that were in flight at one moment, until as many have ended. */
struct window_sample {
    uint64_t began;
    uint64_t bytes, left; /* the second is 0 unless it is running */
};

struct window {
    uint64_t in_flight, size;
    uint64_t least, most;
    uint64_t unit; /* unless it is 0, the size is rounded down to a multiple of it */
    uint64_t round_trip, round_trip_expires;
    bool draining; /* so that the round trip can be measured again with no queue ahead */
    struct window_sample shallow, full;
};

void window_init(struct window *window, uint64_t least, uint64_t most);
void window_begin_samples(struct window *window, uint64_t added);
void window_advance_samples(struct window *window, uint64_t removed);

/* Below this much in flight, nothing is timed, so small requests never read the clock. */
static inline uint64_t window_shallow(const struct window *window)
{
    return window->least / 4;
}

static inline bool window_is_full(const struct window *window)
{
    return window->in_flight >= (window->draining ? window_shallow(window) : window->size);
}

static inline void window_add(struct window *window, uint64_t bytes)
{
    window->in_flight += bytes;
    if (window->in_flight >= window_shallow(window))
        window_begin_samples(window, bytes);
}

/* For bytes that have crossed the path. */
static inline void window_remove(struct window *window, uint64_t bytes)
{
    window->in_flight -= bytes;
    if (window->shallow.left || window->full.left)
        window_advance_samples(window, bytes);
}

/* For bytes that were refused or given up, whose time says nothing about the path. */
static inline void window_withdraw(struct window *window, uint64_t bytes)
{
    window->in_flight -= bytes;
    window->shallow.left = window->full.left = 0;
}
