/* What the unit tests of the control side share. */
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include "base/process.h"
#include <cmocka.h>
#include <errno.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xfer.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define WATCHDOG_SECONDS 120

#define UNIT(name) static void name(void **unused __attribute__((unused)))

#define assert_status(call, expected)                                                                        \
    do {                                                                                                     \
        int found_status = (call);                                                                           \
        if (found_status != (expected))                                                                      \
            fail_msg("%s gave %d, not %d: %s", #call, found_status, expected, xfer_error());                 \
    } while (0)
#define assert_ok(call) assert_status(call, 0)
#define assert_contains(text, part)                                                                          \
    do {                                                                                                     \
        if (!strstr(text, part))                                                                             \
            fail_msg("\"%s\" lacks \"%s\"", text, part);                                                     \
    } while (0)

/* base/error.h has a fail() of its own, so CMocka's is spelled out. */
#undef fail
#undef fail_msg
#define fail_msg(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__), abort())

static inline void unit_start(void)
{
    alarm(WATCHDOG_SECONDS);
    process_init();
    if (sodium_init() < 0)
        abort();
}
