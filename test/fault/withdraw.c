/* Memory is taken back in the middle of a peer's read or write. */
#include "work.h"
#include <sys/mman.h>

#define BRIEF_MS 20
#define PASSES (is_thorough() ? 20 : 1)

enum taking { BY_DEREGISTERING, BY_CLOSING_THE_PEER, BY_CLOSING_THE_AGENT };

static int take_back(struct end *end, enum taking taking, int timeout_ms)
{
    if (taking == BY_DEREGISTERING)
        return xfer_region_close(end->region, timeout_ms);
    if (taking == BY_CLOSING_THE_PEER)
        return xfer_peer_close(end->peer, XFER_ABORT, timeout_ms);
    return xfer_agent_close(end->agent, XFER_FORCE | XFER_ABORT, timeout_ms);
}

/* A late access from this process crashes on pages that are gone. One by the kernel shows on a canary, and a
 * peer that reads the canary fails. */
static void lay_trap(const struct end *end, bool unmaps)
{
    if (unmaps)
        assert_ptr_equal(
            mmap(end->data, end->setup.length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
            end->data);
    else
        buffer_blank(end->data, end->setup.length);
}

static void interrupt(struct duo *duo, enum work work, enum taking taking, bool freezes)
{
    struct end *end = &duo->end;
    bool stays_mapped = !end->setup.allocated || taking == BY_CLOSING_THE_PEER;
    bool unmaps = !end->setup.allocated && !freezes;
    other_stream(&duo->other, work);
    sleep_a_little();
    if (freezes)
        child_freeze(duo->other.process);
    int status = take_back(end, taking, freezes ? BRIEF_MS : PATIENCE_MS);
    if (freezes && status == -EBUSY) {
        assert_error_names("stopped");
        child_thaw(duo->other.process);
        status = take_back(end, taking, PATIENCE_MS);
    }
    assert_ok(status);
    if (stays_mapped)
        lay_trap(end, unmaps);
    child_thaw(duo->other.process);
    assert_status((int)errand_wait(&duo->other), taking == BY_DEREGISTERING ? -ESTALE : -ECONNRESET);
    if (stays_mapped && !unmaps)
        assert_blank(end->data, end->setup.length);
}

static void renew(struct duo *duo, enum taking taking)
{
    struct end *end = &duo->end;
    if (taking == BY_CLOSING_THE_PEER)
        assert_ok(xfer_region_close(end->region, PATIENCE_MS));
    area_free(end);
    if (taking == BY_CLOSING_THE_AGENT)
        *end = end_open(end->setup);
    else
        area_open(end);
    if (taking != BY_DEREGISTERING)
        end_dial(end, &duo->other.card);
    other_dial(&duo->other, end);
}

static void interrupt_each_work(struct setup setup, enum taking taking, enum work works)
{
    struct duo duo = duo_open(setup);
    for (int round = 0; round < PASSES * 2 * (int)works; round++) {
        interrupt(&duo, round / 2 % works, taking, round % 2);
        renew(&duo, taking);
    }
    errand_run(&duo.other, errand_work_all, 0);
    duo_close(&duo);
}

TEST_WITHIN(by_deregistering_it, 300)
{
    EACH_SETUP (setup)
        interrupt_each_work(setup, BY_DEREGISTERING, RMA_WORKS);
}

TEST_WITHIN(by_closing_the_peer, 300)
{
    EACH_SETUP (setup)
        interrupt_each_work(setup, BY_CLOSING_THE_PEER, WORK_GATHER);
}

TEST_WITHIN(by_closing_the_agent, 300)
{
    EACH_SETUP (setup)
        interrupt_each_work(setup, BY_CLOSING_THE_AGENT, WORK_GATHER);
}

/* Here the library itself unmaps the memory, while a provider may still be serving it. */
TEST_WITHIN(by_closing_the_agent_that_allocated_it, 300)
{
    interrupt_each_work((struct setup){.allocated = true}, BY_CLOSING_THE_AGENT, WORK_GATHER);
}

TEST(from_a_stopped_peer_that_is_then_killed)
{
    EACH_SETUP (setup) {
        struct duo duo = duo_open(setup);
        other_stream(&duo.other, WORK_PUT);
        sleep_a_little();
        child_freeze(duo.other.process);
        int status = xfer_region_close(duo.end.region, BRIEF_MS);
        int64_t deadline = other_kill(&duo.other);
        assert_ok(status == -EBUSY ? xfer_region_close(duo.end.region, ms_until(deadline)) : status);
        area_free(&duo.end);
        assert_soon(peer_info(duo.end.peer).status == -ECONNRESET);
        child_kill(duo.other.process);
        end_close(&duo.end);
    }
}
