/* A long path, for kernels that lack netem: two tun devices, joined by a thread that holds each packet back.
 */
#pragma once
#include <stdatomic.h>
#include <stdint.h>

struct delay_line {
    /* Element i is for the packets that enter at device i. */
    _Atomic uint64_t delay_ms[2];
    _Atomic uint64_t most_held[2]; /* bytes, at once. Store 0 to start again */
    int fds[2];
};

/* The line runs until a device or the process is gone. Returns 0, or -1 with errno. */
int delay_line_start(struct delay_line *line, const char *first_device, const char *second_device);
