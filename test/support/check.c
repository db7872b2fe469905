#include "support/check.h"
#include "base/clock.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

void fail_at(struct place place, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s:%d: %s (process %d, TEST_SEED=%" PRIu64 ")\n", place.file, place.line, text, getpid(),
            test_seed());
    abort();
}

static const char *status_name(int status)
{
    const char *name = status < 0 ? strerrorname_np(-status) : "success";
    return name ? name : "unknown";
}

void check_status(struct place place, const char *call, int status, int expected)
{
    if (status != expected)
        fail_at(place, "%s gave %d (%s), not %d (%s): %s", call, status, status_name(status), expected,
                status_name(expected), status < 0 ? xfer_error() : "no error");
}

void check_contains(struct place place, const char *text, const char *part)
{
    if (!text || !strstr(text, part))
        fail_at(place, "\"%s\" is not in \"%s\"", part, text ? text : "(null)");
}

xfer_result check_end(struct place place, xfer_request *request, int expected)
{
    xfer_result result = {.size = sizeof result, .status = 1};
    check_status(place, "the request", xfer_wait(request, PATIENCE_MS, &result), expected);
    check_status(place, "result.status", result.status, expected);
    return result;
}

int slowed(int limit)
{
    const char *text = getenv("TEST_SLOWNESS");
    long slowness = text ? strtol(text, NULL, 10) : 1;
    if (slowness < 1 || slowness > 1000)
        fail_at(HERE, "TEST_SLOWNESS is \"%s\", and must be from 1 to 1000", text);
    return limit * (int)slowness;
}

int thinned(int count, int least)
{
    return count / slowed(1) > least ? count / slowed(1) : least;
}

/* Not through libc, where ThreadSanitizer would take it for a race with that thread. */
int socket_disconnect(int fd)
{
    return (int)syscall(SYS_connect, fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr));
}

int64_t now_ms(void)
{
    return (int64_t)(clock_now() / MILLISECOND);
}

void sleep_ms(int milliseconds)
{
    struct timespec until = clock_timespec(clock_deadline(milliseconds));
    while (clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR)
        continue;
}

uint64_t test_seed(void)
{
    const char *text = getenv("TEST_SEED");
    return text ? strtoull(text, NULL, 0) : 1;
}

/* SplitMix64 */
uint64_t random_next(uint64_t *state)
{
    uint64_t value = *state += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

uint64_t random_below(uint64_t *state, uint64_t limit)
{
    return random_next(state) % limit;
}
