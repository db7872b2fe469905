/* A race between two ways whose rates are given. */
#include "unit/unit.h"

#include "base/limits.h"
#include "base/race.h"
#include <sys/param.h>

#define STEP (64 * KIB)

/* Returns the rate of five seconds, in percent of the faster way's. The rates are in bytes a nanosecond. */
static uint64_t run(struct race *race, double first, double second)
{
    uint64_t time = 0, bytes = 0;
    for (; time < 5 * SECOND; bytes += STEP) {
        uint64_t taken = (uint64_t)(STEP / (race->runner ? second : first));
        race_add(race, STEP, taken, MILLISECOND);
        time += taken;
    }
    return (uint64_t)(100 * (double)bytes / (double)time / MAX(first, second));
}

static void trying_the_slower_costs_little_whatever_the_lead(void **unused)
{
    static const double slower[] = {9.9, 9, 7, 4, 1};
    (void)unused;
    for (size_t i = 0; i < sizeof slower / sizeof *slower; i++) {
        assert_in_range(run(&(struct race){0}, 10, slower[i]), 98, 100);
        assert_in_range(run(&(struct race){0}, slower[i], 10), 98, 100);
    }
}

static void it_notices_that_either_way_has_changed(void **unused)
{
    struct race race = {0};
    (void)unused;
    run(&race, 10, 5);
    assert_in_range(run(&race, 10, 14), 97, 100); /* the loser has got faster */
    assert_in_range(run(&race, 10, 4), 98, 100);  /* the leader has got slower */
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(trying_the_slower_costs_little_whatever_the_lead),
        cmocka_unit_test(it_notices_that_either_way_has_changed),
    };
    alarm(WATCHDOG_SECONDS);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
