#include "base/window.h"
#include <sys/param.h>

/* A path can get longer, and under load only a drained window shows it. That idles the path for one round
 * trip, so it is done seldom. */
#define ROUND_TRIP_LIFETIME (10 * SECOND)
#define ROUND_TRIPS_PER_DRAIN 64

void window_init(struct window *window, uint64_t least, uint64_t most)
{
    *window = (struct window){.size = least, .least = least, .most = most};
}

static void begin(const struct window *window, struct window_sample *sample)
{
    if (!sample->left)
        *sample = (struct window_sample){clock_now(), window->in_flight, window->in_flight};
}

void window_begin_samples(struct window *window, uint64_t added)
{
    if (window->in_flight - added < window_shallow(window)) {
        window->draining = false;
        begin(window, &window->shallow);
    }
    if (window->in_flight >= window->size)
        begin(window, &window->full);
}

/* Returns whether that ends the sample. */
static bool advance(struct window_sample *sample, uint64_t removed)
{
    bool ends = sample->left && sample->left <= removed;
    sample->left -= MIN(sample->left, removed);
    return ends;
}

static void measure_round_trip(struct window *window, uint64_t now)
{
    uint64_t elapsed = now - window->shallow.began;
    if (elapsed > window->round_trip && now <= window->round_trip_expires)
        return;
    window->round_trip = elapsed;
    window->round_trip_expires = now + MAX(ROUND_TRIP_LIFETIME, ROUND_TRIPS_PER_DRAIN * elapsed);
}

static void resize(struct window *window, uint64_t now)
{
    uint64_t elapsed = MAX(now - window->full.began, 1);
    /* The path has got shorter, or the peer was busy when it was measured. */
    bool round_trip_is_wrong = elapsed < window->round_trip / 2;
    if (!round_trip_is_wrong) {
        window->round_trip = MIN(window->round_trip, elapsed);
        double product = (double)window->full.bytes * (double)window->round_trip / (double)elapsed;
        /* It shrinks by half at most, since a slow sample too may only mean a busy peer. */
        uint64_t wanted = MAX((uint64_t)(2 * product), window->size / 2);
        wanted -= window->unit ? wanted % window->unit : 0;
        window->size = MIN(MAX(wanted, window->least), window->most);
    }
    window->draining = (round_trip_is_wrong || now > window->round_trip_expires) && !window->shallow.left;
}

void window_advance_samples(struct window *window, uint64_t removed)
{
    if (advance(&window->shallow, removed))
        measure_round_trip(window, clock_now());
    if (advance(&window->full, removed))
        resize(window, clock_now());
}
