/* Choosing the faster of two ways to copy, where that depends on the CPU or on where two processes run. One
 * is timed for a while, which is a heat, and the faster is taken. The slower gets a heat now and then, so
 * seldom that it costs about 1%. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

/* All zero is a race that starts with way 0. */
struct race {
    float rates[2];     /* in bytes a nanosecond; 0 until known */
    float bytes, time;  /* of this heat */
    uint8_t runner;     /* the way to take now */
    uint8_t heats_left; /* of the runner's, after this one */
};

/* The runner has moved these bytes in this time. */
void race_add(struct race *race, uint64_t bytes, uint64_t time, uint64_t heat_time);
