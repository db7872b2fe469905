/* Assertions on statuses, and the clock and random numbers of tests. */
#pragma once
#include "base/limits.h"
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <stdbool.h>
#include <xfer.h>

/* The timeout of a wait that should succeed. It is long because the machine may be busy. */
#define PATIENCE_MS slowed(20000)
/* How long to watch for something that should not happen. */
#define GLANCE_MS 20

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Structs with their size set: OPTIONS(.channel = 3). */
#define SIZED(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})
#define CONFIG(...) SIZED(xfer_config, __VA_ARGS__)
#define OPTIONS(...) SIZED(xfer_options, __VA_ARGS__)
#define ACCESS(...) SIZED(xfer_access, __VA_ARGS__)

struct place {
    const char *file;
    int line;
};
#define HERE ((struct place){__FILE__, __LINE__})

_Noreturn void fail_at(struct place place, const char *format, ...) __attribute__((format(printf, 2, 3)));
void check_status(struct place place, const char *call, int status, int expected);
void check_contains(struct place place, const char *text, const char *part);
xfer_result check_end(struct place place, xfer_request *request, int expected);

/* These print xfer_error() when they fail. */
#define assert_status(call, expected) check_status(HERE, #call, call, expected)
#define assert_ok(call) check_status(HERE, #call, call, 0)
#define assert_contains(text, part) check_contains(HERE, text, part)
#define assert_error_names(part) check_contains(HERE, xfer_error(), part)
/* Waits for the request to end with this status, and gives its result. */
#define assert_ends(request, expected) check_end(HERE, request, expected)
#define assert_done(request) check_end(HERE, request, 0)
#define assert_pending(request) assert_status(xfer_wait(request, GLANCE_MS, NULL), -EINPROGRESS)

/* Polls for what another thread or process brings about. */
#define assert_soon(condition)                                                                               \
    do {                                                                                                     \
        int64_t give_up = now_ms() + PATIENCE_MS;                                                            \
        while (!(condition)) {                                                                               \
            if (now_ms() > give_up)                                                                          \
                fail_at(HERE, "never became true: %s", #condition);                                          \
            sleep_ms(1);                                                                                     \
        }                                                                                                    \
    } while (0)

/* A time limit, multiplied by TEST_SLOWNESS. That is 1 by default, and more on an emulated machine. */
int slowed(int limit);
/* How often to repeat something: `count` divided by TEST_SLOWNESS, but no less than `least`. */
int thinned(int count, int least);
/* Resets a TCP connection under the thread that is using it. Returns as connect(2) does. */
int socket_disconnect(int fd);
int64_t now_ms(void);
void sleep_ms(int milliseconds);

/* TEST_SEED, or a constant. A failure prints it. */
uint64_t test_seed(void);
uint64_t random_next(uint64_t *state);
uint64_t random_below(uint64_t *state, uint64_t limit);
