/* A window on a simulated path, with a simulated clock. */
#include "unit/unit.h"

#include "base/limits.h"
#include "base/window.h"
#include <sys/param.h>

#define OPERATION MIB
#define LEAST (8 * MIB)
#define MOST (512 * MIB)
#define SLOTS (MOST / OPERATION + 1)

/* A bottleneck, and then a delay. */
struct path {
    uint64_t megabytes_a_second, round_trip_ms;
};

static struct window window;
static uint64_t simulated_time, clock_reads;
static uint64_t ends[SLOTS], started, ended, bottleneck_free_at, most_in_flight;

int __wrap_clock_gettime(clockid_t clock, struct timespec *time); // NOLINT(*-reserved-identifier,cert-dcl*)
int __wrap_clock_gettime(clockid_t clock, struct timespec *time)  // NOLINT(*-reserved-identifier,cert-dcl*)
{
    (void)clock;
    clock_reads++;
    *time = clock_timespec(simulated_time);
    return 0;
}

static int start_afresh(void **unused)
{
    (void)unused;
    window_init(&window, LEAST, MOST);
    simulated_time = SECOND;
    started = ended = bottleneck_free_at = clock_reads = 0;
    return 0;
}

static uint64_t product_of(struct path path)
{
    return path.megabytes_a_second * path.round_trip_ms * 1000;
}

/* Keeps the window full. Returns the percentage of the path's rate that it reached. */
static uint64_t run(struct path path, uint64_t milliseconds)
{
    uint64_t began = simulated_time, ended_before = ended;
    most_in_flight = 0;
    while (simulated_time < began + milliseconds * MILLISECOND) {
        while (!window_is_full(&window)) {
            bottleneck_free_at =
                MAX(bottleneck_free_at, simulated_time) + OPERATION * MICROSECOND / path.megabytes_a_second;
            ends[started++ % SLOTS] = bottleneck_free_at + path.round_trip_ms * MILLISECOND;
            window_add(&window, OPERATION);
        }
        most_in_flight = MAX(most_in_flight, window.in_flight);
        simulated_time = MAX(simulated_time, ends[ended % SLOTS]);
        ended++;
        window_remove(&window, OPERATION);
    }
    return 100 * (ended - ended_before) * OPERATION * MICROSECOND / MAX(simulated_time - began, 1) /
           path.megabytes_a_second;
}

/* For long enough that the round trip is measured again several times. */
static void assert_fills(struct path path)
{
    assert_in_range(run(path, 60000), 95, 101);
    assert_in_range(most_in_flight, product_of(path), MAX(LEAST, 2 * product_of(path) + 6 * OPERATION));
}

UNIT(it_holds_twice_what_the_path_does)
{
    const struct path paths[] = {{200, 200}, {1000, 40}, {12500, 10}, {50, 600}, {10, 40}};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        start_afresh(NULL);
        run(paths[i], 12 * paths[i].round_trip_ms);
        assert_fills(paths[i]);
    }
}

UNIT(on_a_short_path_it_never_grows)
{
    assert_in_range(run((struct path){5000, 0}, 60000), 99, 100);
    assert_int_equal(most_in_flight, LEAST);
}

UNIT(it_follows_a_path_that_changes)
{
    const struct path paths[] = {{1000, 40}, {1000, 200}, {100, 200}, {1000, 20}, {2000, 100}};
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        run(paths[i], 20000);
        assert_fills(paths[i]);
    }
}

UNIT(it_has_a_limit)
{
    run((struct path){50000, 200}, 30000);
    assert_int_equal(most_in_flight, MOST);
}

UNIT(a_peer_that_pauses_does_not_inflate_it)
{
    for (int pause = 0; pause < 30; pause++) {
        bottleneck_free_at = simulated_time + SECOND;
        run((struct path){5000, 0}, 1500);
        assert_in_range(most_in_flight, LEAST, 2 * LEAST);
    }
}

UNIT(an_abort_is_no_round_trip)
{
    const struct path path = {200, 200};
    run(path, 3000);
    window_withdraw(&window, window.in_flight);
    window_add(&window, LEAST);
    simulated_time += MILLISECOND;
    window_withdraw(&window, LEAST);
    ended = started;
    bottleneck_free_at = 0;
    run(path, 1000);
    assert_in_range(run(path, 5000), 95, 101);
}

UNIT(small_requests_read_no_clock)
{
    for (int i = 0; i < 64; i++)
        window_add(&window, SMALL_REQUEST);
    for (int i = 0; i < 64; i++)
        window_remove(&window, SMALL_REQUEST);
    assert_int_equal(clock_reads, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(it_holds_twice_what_the_path_does, start_afresh),
        cmocka_unit_test_setup(on_a_short_path_it_never_grows, start_afresh),
        cmocka_unit_test_setup(it_follows_a_path_that_changes, start_afresh),
        cmocka_unit_test_setup(it_has_a_limit, start_afresh),
        cmocka_unit_test_setup(a_peer_that_pauses_does_not_inflate_it, start_afresh),
        cmocka_unit_test_setup(an_abort_is_no_round_trip, start_afresh),
        cmocka_unit_test_setup(small_requests_read_no_clock, start_afresh),
    };
    alarm(WATCHDOG_SECONDS);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
