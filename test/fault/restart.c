/* A peer comes back with the same name, port and memory. */
#include "work.h"
#include <stdio.h>
#include <sys/mman.h>

#define LENGTH (64 * KIB)

struct life {
    struct process *process;
    char where[80];
    void *address;
};

/* The first life is given port 0, and the next the port that it got. */
static void serve_area(struct process *parent)
{
    struct life life;
    xfer_listener *listener;
    xfer_region *region;
    hear(parent, &life, sizeof life);
    void *area = mmap(life.address, LENGTH, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    assert_ptr_equal(area, life.address);
    buffer_blank(area, LENGTH);
    xfer_agent *agent = agent_open(CONFIG(.name = "phoenix"));
    assert_ok(xfer_register(agent, area, LENGTH, ACCESS(.name = "area", .flags = XFER_BY_ADDRESS), &region));
    assert_ok(xfer_listen(agent, life.where, &listener));
    snprintf(life.where, sizeof life.where, "%s", xfer_listener_address(listener));
    tell(parent, &life, sizeof life);
    barrier(parent);
    assert_int_equal(agent_info(agent).peers, 1);
    assert_blank(area, LENGTH);
    agent_info(agent); /* as in end_synchronise */
    barrier(parent);
    barrier(parent);
    agent_close(agent);
    assert_pattern(area, LENGTH, AREA_SEED, 0);
}

static void begin_life(struct life *life)
{
    struct process *process = child_start(serve_area);
    tell(process, life, sizeof *life);
    hear(process, life, sizeof *life);
    life->process = process;
}

static void expect_refusal(const struct end *end, xfer_region *old, uint64_t offset)
{
    xfer_request *request;
    int status = xfer_put(end->region, 0, old, offset, LENGTH, NULL, &request);
    assert_status(status ? status : xfer_wait(request, PATIENCE_MS, NULL), -ECONNRESET);
}

TEST(old_keys_never_reach_the_new_process_and_reconnecting_works)
{
    /* Low, where neither a loader nor a sanitizer puts anything. */
    // NOLINTNEXTLINE(performance-no-int-to-ptr): both lives map it
    struct life life = {.where = "127.0.0.1:0", .address = (void *)(uintptr_t)0x10000000};
    struct end end = end_open((struct setup){.length = LENGTH});
    xfer_peer *old_peer, *found;
    xfer_region *imported;
    begin_life(&life);
    assert_ok(xfer_connect(end.agent, life.where, PATIENCE_MS, &old_peer));
    xfer_region *by_name = region_find(old_peer, "area"), *by_address = region_find(old_peer, NULL);
    xfer_region_info old = region_info(by_name);
    assert_done(post_rma(XFER_WRITE, (xfer_entry){end.region, 0, by_name, 0, LENGTH}, NULL));
    assert_done(
        post_rma(XFER_WRITE, (xfer_entry){end.region, 0, by_address, (uintptr_t)old.address, LENGTH}, NULL));
    child_kill(life.process);

    begin_life(&life);
    assert_ok(xfer_connect(end.agent, life.where, PATIENCE_MS, &end.peer));
    assert_ptr_not_equal(end.peer, old_peer);
    assert_ok(xfer_peer_find(end.agent, "phoenix", 0, &found));
    assert_ptr_equal(found, end.peer);
    end.remote = region_find(end.peer, "area");
    assert_ptr_equal(region_info(end.remote).address, old.address);
    assert_status(xfer_region_import(end.peer, old.key, sizeof old.key, &imported), -ESTALE);
    assert_error_names("restart");
    expect_refusal(&end, by_name, 0);
    expect_refusal(&end, by_address, (uintptr_t)old.address);
    barrier(life.process);
    barrier(life.process);

    assert_ok(work_try(&end, WORK_PUT, PATIENCE_MS));
    barrier(life.process);
    child_finish(life.process);
    end_close(&end);
}

TEST(an_old_address_is_unreachable)
{
    struct end end = end_open((struct setup){.length = LENGTH, .name = "caller"});
    struct setup setup = {.length = LENGTH, .name = "phoenix"};
    struct other first = other_start(setup);
    child_kill(first.process);
    struct other second = other_start(setup);
    assert_status(run_trial(&end, &first.card, PATIENCE_MS).status, -EHOSTUNREACH);
    assert_ok(run_trial(&end, &second.card, PATIENCE_MS).status);
    other_finish(&second);
    end_close(&end);
}
