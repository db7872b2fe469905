/* The harness of the suites that drive libxfer through xfer.h. It supplies main().
 *
 *     suite [PATTERN...]     the tests whose "file/name" or name matches a glob; by default all
 *     suite --list
 *     suite --direct NAME    one test, in this process and with no watchdog, for a debugger
 *
 * TEST_EXCEPT leaves out those whose "file/name" matches a glob, such as "@(huge|leaks)/a_*".
 * XFER_PROVIDERS (one provider; by default shm) and XFER_RMA choose the path under test, and
 * TEST_MEMORY (host, cuda or rocm) the kind of its buffers. A network provider uses loopback, or the RDMA
 * devices in TEST_DEVICES, such as "mlx5_0,mlx5_1". TEST_SLOWNESS multiplies time limits and divides
 * repetitions. Tests run one after another in a worker process, which is replaced when one fails. CMocka's
 * assertions may therefore be used on any thread, in callbacks and in child processes. */
#pragma once
#include "support/agents.h"
#include "support/buffer.h"
#include "support/check.h"
#include "support/child.h"

struct test {
    const char *file, *name;
    void (*run)(void);
    int seconds; /* until the watchdog ends the test and all its processes */
};

void test_register(const struct test *test);
/* Ends a test that the machine cannot run. With CI=true that is a failure. */
_Noreturn void test_skip(const char *reason);

#define TEST_WITHIN(name, seconds)                                                                           \
    static void name(void);                                                                                  \
    __attribute__((constructor)) static void register_##name(void)                                           \
    {                                                                                                        \
        test_register(&(struct test){__FILE__, #name, name, seconds});                                       \
    }                                                                                                        \
    static void name(void)

#define TEST(name) TEST_WITHIN(name, 60)
