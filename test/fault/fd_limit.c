/* A process has only a few fds to spare, and later enough again. */
#include "usage.h"
#include "work.h"
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define FD_LIMIT 256
#define SPARE_MAX 64
/* A listener that cannot accept leaves its caller waiting. */
#define BRIEF_MS 150

struct hoard {
    int fds[FD_LIMIT];
    size_t count;
};

static void hoard_all_but(struct hoard *hoard, int spare)
{
    struct rlimit limit;
    assert_return_code(getrlimit(RLIMIT_NOFILE, &limit), errno);
    limit.rlim_cur = FD_LIMIT;
    assert_return_code(setrlimit(RLIMIT_NOFILE, &limit), errno);
    hoard->count = 0;
    for (int fd; (fd = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;)
        hoard->fds[hoard->count++] = fd;
    assert_int_equal(errno, EMFILE);
    while (spare--)
        close(hoard->fds[--hoard->count]);
}

static void give_back(struct hoard *hoard)
{
    while (hoard->count)
        close(hoard->fds[--hoard->count]);
}

static void open_with_ever_more(struct process *parent)
{
    (void)parent;
    struct setup setup = {.length = SMALL_AREA, .allocated = true};
    struct hoard hoard;
    struct end end;
    size_t fds = usage_now().fds;
    for (int spare = 0, status = -EMFILE; status; spare++) {
        hoard_all_but(&hoard, spare);
        status = end_try_open(&end, setup);
        give_back(&hoard);
        if (status || !spare) {
            assert_status(status, -EMFILE);
            assert_error_names(strerror(EMFILE));
        }
        end_close(&end);
        assert_int_equal(usage_now().fds, fds);
    }
}

TEST(opening_fails_clearly_and_keeps_nothing)
{
    child_finish(child_start(open_with_ever_more));
}

static int connect_somehow(struct end *end, struct other *other, bool dials, int timeout_ms)
{
    struct trial made =
        dials ? run_trial(end, &other->card, timeout_ms) : other_run_trial(other, end, timeout_ms);
    if (dials && made.status && made.status != -ETIMEDOUT)
        assert_contains(made.why, "open files");
    if (made.status && timeout_ms == PATIENCE_MS)
        fail_at(HERE, "it did not recover: %s", made.why);
    return made.status;
}

/* The agent that ran short is the one that has to work afterwards. */
static void connect_with_ever_more(struct process *parent)
{
    bool dials = hear_number(parent);
    struct setup setup = {.length = SMALL_AREA};
    struct other other = other_start(setup);
    struct hoard hoard;
    int failures = 0;
    for (int spare = 0, status = -EMFILE; status && spare < SPARE_MAX;
         spare += spare < 6 || is_thorough() ? 1 : 6) {
        struct end end = end_open(setup);
        hoard_all_but(&hoard, spare);
        status = connect_somehow(&end, &other, dials, BRIEF_MS);
        give_back(&hoard);
        failures += status != 0;
        assert_ok(connect_somehow(&end, &other, dials, PATIENCE_MS));
        end_close(&end);
    }
    assert_true(failures > 0);
    other_finish(&other);
}

TEST_WITHIN(a_caller_fails_and_recovers, 120)
{
    tell_number(child_start(connect_with_ever_more), true);
}

TEST_WITHIN(a_listener_fails_and_recovers, 120)
{
    tell_number(child_start(connect_with_ever_more), false);
}
