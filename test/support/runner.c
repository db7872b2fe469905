/* main(): picks tests, and has CMocka report on a worker process that runs them. */
#include "support/harness.h"
#include <fnmatch.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define TESTS_MAX 1024
#define EXIT_USAGE 2
#define EXIT_SKIP 77
#define NO_MORE_TESTS UINT64_MAX
#define WORKER_EXIT_SECONDS 30
#define DEFAULT_PEER_TIMEOUT_MS 10000

static struct test tests[TESTS_MAX];
static char titles[TESTS_MAX][160];
static size_t test_count;
static struct process *worker;

void test_register(const struct test *test)
{
    const char *file = basename(test->file);
    assert_true(test_count < TESTS_MAX);
    snprintf(titles[test_count], sizeof *titles, "%.*s/%s", (int)strcspn(file, "."), file, test->name);
    tests[test_count++] = *test;
}

void test_skip(const char *reason)
{
    const char *ci = getenv("CI");
    bool forbidden = ci && strcmp(ci, "true") == 0;
    fprintf(stderr, "%s: %s\n", forbidden ? "CI may not skip" : "skipped", reason);
    _exit(forbidden ? EXIT_FAILURE : EXIT_SKIP);
}

static void run_here(const struct test *test)
{
    test->run();
    children_finish_all();
    buffers_free_all();
}

static void work(struct process *runner)
{
    /* A group of its own lets the watchdog end every process that a test started. */
    assert_return_code(setpgid(0, 0), errno);
    for (uint64_t index; (index = hear_number(runner)) != NO_MORE_TESTS;) {
        run_here(&tests[index]);
        tell(runner, "", 1);
    }
}

/* Returns the worker's wait status. Until it is reaped, no other group can have its id. */
static int end_worker(void)
{
    kill(-worker->pid, SIGKILL);
    kill(worker->pid, SIGKILL);
    int status = child_reap(worker);
    worker = NULL;
    return status;
}

/* False if the worker died or ran out of time. */
static bool worker_answers(int seconds)
{
    struct pollfd channel = {.fd = worker->fd, .events = POLLIN};
    char answer;
    seconds = slowed(seconds);
    if (poll(&channel, 1, seconds * 1000) == 1)
        return recv(worker->fd, &answer, 1, 0) == 1;
    fprintf(stderr, "watchdog: no end after %d s\n", seconds);
    return false;
}

static void supervise(void **state)
{
    const struct test *test = *state;
    int64_t start = now_ms();
    fflush(stdout);
    if (!worker)
        worker = child_start(work);
    tell_number(worker, (uint64_t)(test - tests));
    if (worker_answers(test->seconds)) {
        print_message("[ %5d ms ]\n", (int)(now_ms() - start));
        return;
    }
    int status = end_worker();
    if (WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIP)
        skip();
    fail_msg("the test's process ended: %s", WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "exit");
}

/* A sanitizer reports leaks only at exit, so the last worker's status counts. */
static bool worker_exits_cleanly(void)
{
    if (!worker)
        return true;
    tell_number(worker, NO_MORE_TESTS);
    worker_answers(WORKER_EXIT_SECONDS);
    if (end_worker() == 0)
        return true;
    fprintf(stderr, "the tests' process failed as it exited\n");
    return false;
}

static bool provider_is_built(void)
{
#ifndef HAVE_UCX
    if (testing_provider("ucx"))
        return false;
#endif
#ifndef HAVE_LIBFABRIC
    if (testing_provider("ofi"))
        return false;
#endif
    return true;
}

static void prepare_environment(void)
{
    setenv("XFER_PROVIDERS", "shm", 0);
    setenv("XFER_DEVICES", tested_devices(), 1);
    if (testing_rdma())
        unsetenv("UCX_NET_DEVICES");
    else
        setenv("UCX_NET_DEVICES", "lo", 1);
    if (slowed(1) > 1) {
        char timeout[16];
        snprintf(timeout, sizeof timeout, "%d", slowed(DEFAULT_PEER_TIMEOUT_MS));
        setenv("XFER_PEER_TIMEOUT", timeout, 0);
    }
    /* Failed assertions abort, and should leave no core files. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (!provider_is_built())
        test_skip("the provider in XFER_PROVIDERS was not built");
}

/* Outside the thread of one of its own tests, CMocka prints why an assertion failed only if it may abort. */
static void abort_on_failure(void)
{
    setenv("CMOCKA_TEST_ABORT", "1", 1);
}

static bool is_chosen(size_t index, char **patterns)
{
    const char *except = getenv("TEST_EXCEPT");
    if (except && fnmatch(except, titles[index], FNM_EXTMATCH) == 0)
        return false;
    for (char **pattern = patterns; *pattern; pattern++)
        if (fnmatch(*pattern, titles[index], 0) == 0 || fnmatch(*pattern, tests[index].name, 0) == 0)
            return true;
    return !*patterns;
}

int main(int argc, char **argv)
{
    static struct CMUnitTest chosen[TESTS_MAX];
    size_t count = 0;
    if (argc > 1 && strncmp(argv[1], "--", 2) == 0)
        abort_on_failure();
    child_dispatch(argc, argv);

    bool list = argc > 1 && strcmp(argv[1], "--list") == 0;
    bool direct = argc > 1 && strcmp(argv[1], "--direct") == 0;
    for (size_t i = 0; i < test_count; i++)
        if (is_chosen(i, argv + 1 + (list || direct)))
            chosen[count++] = (struct CMUnitTest){titles[i], supervise, .initial_state = &tests[i]};
    if (count == 0) {
        fprintf(stderr, "no test matches\nusage: %s [--list | --direct] [PATTERN...]\n", argv[0]);
        return EXIT_USAGE;
    }
    if (list) {
        for (size_t i = 0; i < count; i++)
            puts(chosen[i].name);
        return EXIT_SUCCESS;
    }

    prepare_environment();
    if (direct) {
        for (size_t i = 0; i < count; i++)
            run_here(chosen[i].initial_state);
        return EXIT_SUCCESS;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    int failed = _cmocka_run_group_tests(tested_provider(), chosen, count, NULL, NULL);
    return worker_exits_cleanly() && !failed ? EXIT_SUCCESS : EXIT_FAILURE;
}
