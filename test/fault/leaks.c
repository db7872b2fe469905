/* Connections come and go, and leave nothing behind on either side. */
#include "usage.h"
#include "work.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FULL_CYCLES 2000
#define AREA (128 * KIB)
/* Pools and the allocator's arenas grow with the most that was ever in flight, which varies a little. */
#define MAPPINGS_SLACK 16
#define RESIDENT_SLACK (8 * MIB)

static void cycle(struct end *end, const struct card *card, int number)
{
    bool aborts = number % 2;
    end_dial(end, card);
    assert_ok(work_try(end, number / 2 % 2 ? WORK_GET : WORK_PUT, PATIENCE_MS));
    xfer_request *last = work_post(end, number / 4 % 2 ? WORK_SEND : WORK_PUT, NULL);
    assert_ok(xfer_region_close(end->remote, 0));
    assert_ok(xfer_peer_close(end->peer, aborts ? XFER_ABORT : 0, PATIENCE_MS));
    int status = xfer_wait(last, 0, NULL);
    if (status != -ECANCELED || !aborts)
        assert_ok(status);
}

/* UCX destroys a queue pair that it has closed only after IBV_EVENT_QP_LAST_WQE_REACHED, which Soft-RoCE does
 * not send. Each keeps one mapping. */
static size_t count_closed_queue_pairs(void)
{
    char line[512], task[64];
    size_t count = 0;
    if (!testing_provider("ucx") || strncmp(tested_devices(), "rxe", 3) != 0)
        return 0;
    FILE *listing = popen("PATH=$PATH:/usr/sbin:/sbin rdma resource show qp", "re"); // NOLINT(cert-env33-c)
    assert_non_null(listing);
    while (fgets(line, sizeof line, listing)) {
        const char *creator = strstr(line, " pid ");
        snprintf(task, sizeof task, "/proc/self/task/%ld", creator ? strtol(creator + 5, NULL, 10) : 0);
        count += strstr(line, " state ERR ") && access(task, F_OK) == 0;
    }
    assert_int_equal(pclose(listing), 0);
    return count;
}

static struct usage live_usage(void)
{
    struct usage usage = usage_now();
    usage.mappings -= SANITIZED ? 0 : count_closed_queue_pairs();
    return usage;
}

static struct usage baseline;

static int64_t note_usage(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    assert_soon(!end || agent_info(end->agent).peers == 0);
    baseline = live_usage();
    return 0;
}

static int64_t expect_flat_usage(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    assert_soon(!end || (agent_info(end->agent).peers == 0 && agent_info(end->agent).requests == 0));
    struct usage now = live_usage();
    for (int64_t give_up = now_ms() + PATIENCE_MS; now.fds > baseline.fds && now_ms() < give_up; sleep_ms(5))
        now = live_usage();
    assert_in_range(now.fds, 0, baseline.fds);
    assert_in_range(now.threads, 0, baseline.threads);
    assert_in_range(now.mappings, 0, baseline.mappings + MAPPINGS_SLACK);
    assert_in_range(now.resident_bytes, 0, baseline.resident_bytes + RESIDENT_SLACK);
    return 0;
}

static void run_cycles(struct setup setup, int cycles, bool renews_agent)
{
    const int warm_up = 8;
    setup.length = AREA;
    struct end end = end_open(setup);
    setup.closes_peers = true;
    struct other server = other_start(setup);
    for (int number = 0; number < warm_up + cycles; number++) {
        if (renews_agent) {
            end_close(&end);
            end = end_open(end.setup);
        }
        cycle(&end, &server.card, number);
        /* An abort takes a provider's connection for RMA with it, so measure after a graceful close. */
        if (number != warm_up - 2 && number != warm_up + cycles - 2)
            continue;
        errand *measure = number < warm_up ? note_usage : expect_flat_usage;
        /* How much of a new agent's pools is resident depends on where malloc put them. */
        if (renews_agent)
            end_close(&end);
        measure(renews_agent ? NULL : &end, NULL, 0);
        if (renews_agent)
            end = end_open(end.setup);
        errand_run(&server, measure, 0);
    }
    other_finish(&server);
    end_close(&end);
}

TEST_WITHIN(between_two_agents, 900)
{
    bool is_quick = testing_provider("shm") && setup_count() > 1;
    run_cycles((struct setup){0}, is_quick || is_thorough() ? FULL_CYCLES : thinned(96 / 8, 3) * 8, false);
    if (is_quick)
        run_cycles((struct setup){.allocated = true}, is_thorough() ? FULL_CYCLES : 96, false);
}

TEST_WITHIN(with_a_new_agent_each_time, 900)
{
    run_cycles((struct setup){0}, is_thorough() ? FULL_CYCLES : thinned(24 / 8, 1) * 8, true);
}
