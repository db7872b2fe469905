/* Workers on the simulated host, whose NICs refuse any misuse of a port, a key or an endpoint. */
#include "bench/host/hosts.h"
#include "support/harness.h"

static void open_with(const char *workers)
{
    hosts_connect(&(struct simulation){0}, workers);
    hosts_open_every_link();
}

static void post_from_every_gpu(xfer_request *requests[NICS], unsigned shift)
{
    for (unsigned gpu = 0; gpu < NICS; gpu++)
        requests[gpu] = post_small_pieces(gpu % 2 ? XFER_READ : XFER_WRITE, gpu, (gpu + shift) % NICS);
}

static uint64_t all_moved(void)
{
    uint64_t sum = 0;
    for (unsigned i = 0; i < NICS * NICS; i++)
        sum += hosts.simulation->moved[i / NICS][i % NICS];
    return sum;
}

static bool a_worker_posts(unsigned shift)
{
    xfer_request *requests[NICS];
    uint64_t before = all_moved();
    hosts.simulation->posted_elsewhere = false;
    post_from_every_gpu(requests, shift);
    for (unsigned gpu = 0; gpu < NICS; gpu++)
        hosts_wait_native(requests[gpu]);
    assert_int_equal(all_moved() - before, NICS * SMALL_PIECES * SMALL_PIECE);
    return hosts.simulation->posted_elsewhere;
}

TEST(workers_post_each_piece_once)
{
    open_with("3");
    assert_soon(a_worker_posts(0));
    assert_soon(a_worker_posts(3));
    hosts_close();
}

TEST(an_agent_with_no_progress_thread_starts_no_worker_unasked)
{
    open_with(NULL);
    assert_false(a_worker_posts(0));
    hosts_close();
}

TEST(batches_that_workers_hold_survive_a_dead_rail)
{
    xfer_request *requests[NICS];
    open_with("3");
    assert_soon(a_worker_posts(0));
    hosts.simulation->dead_rails = 1U << 2;
    post_from_every_gpu(requests, 0);
    for (unsigned gpu = 0; gpu < NICS; gpu++)
        hosts_wait_native(requests[gpu]);
    hosts_close();
}

TEST(batches_that_workers_hold_can_be_cancelled_and_closed_on)
{
    xfer_request *requests[NICS];
    open_with("3");
    assert_soon(a_worker_posts(0));
    hosts.simulation->dead_rails = 1U << 2;
    post_from_every_gpu(requests, 0);
    hosts_run(1e-3);
    assert_ok(xfer_cancel(requests[2]));
    int status;
    assert_soon((hosts_run(1e-3), (status = xfer_wait(requests[2], 0, NULL)) != -EINPROGRESS));
    assert_status(status, -ECANCELED);
    post_from_every_gpu(requests, 0);
    hosts_run(1e-4);
    hosts_close();
}
