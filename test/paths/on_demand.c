/* What is opened and registered only when it is needed, on the simulated host. Other threads do that work,
 * so these tests run by the real clock. */
#include "bench/host/hosts.h"
#include "support/harness.h"

#define BIT(number) (1U << (number))
#define EARLY_LINKS 2

/* A loaded machine can hold a port back for so long that another link is taken meanwhile. */
static void assert_soon_moves_between(unsigned direction, unsigned gpu, unsigned remote_gpu)
{
    assert_soon(moves_between(direction, gpu, remote_gpu, gpu, remote_gpu));
}

static void await_stalled(unsigned count)
{
    assert_soon((hosts_run(1e-3), hosts.simulation->stalled == count));
}

TEST(ports_open_for_the_gpus_that_are_used)
{
    hosts_connect(&(struct simulation){USUAL_NICS}, NULL);
    assert_int_equal(hosts.simulation->ports, HOSTS * EARLY_LINKS);
    assert_soon_moves_between(XFER_WRITE, 3, 3);
    assert_int_equal(hosts.simulation->ports, HOSTS * (EARLY_LINKS + 1));
    assert_soon_moves_between(XFER_READ, 2, 5);
    assert_int_equal(hosts.simulation->ports, HOSTS * (EARLY_LINKS + 3));
    hosts_close();
}

TEST(a_busy_peer_opens_no_further_port)
{
    hosts_connect(&(struct simulation){USUAL_NICS}, NULL);
    hosts.second_is_busy = true;
    xfer_request *send = post_send(hosts.duo.peers[0], 1, NULL, 0, NULL);
    hosts_run(2.5);
    hosts.second_is_busy = false;
    hosts_wait(send);
    hosts_run(0.3);
    assert_int_equal(hosts.simulation->ports, HOSTS * EARLY_LINKS);
    hosts_close();
}

TEST(agents_connect_though_the_first_and_the_last_rail_are_dead)
{
    hosts_connect(&(struct simulation){USUAL_NICS, .dead_rails = BIT(0) | BIT(NICS - 1)}, NULL);
    assert_soon_moves_between(XFER_READ, 4, 4);
    hosts_wait_native(post_transfer(XFER_READ, 0, 0, MIB));
    hosts_close();
}

TEST(a_late_link_takes_over_when_the_open_ones_die)
{
    hosts_connect(&(struct simulation){USUAL_NICS}, NULL);
    assert_soon_moves_between(XFER_WRITE, 0, 0);
    hosts.simulation->dead_rails = BIT(0) | BIT(NICS - 1);
    hosts_wait_native(post_transfer(XFER_WRITE, 0, 0, MIB));
    hosts_close();
}

TEST(a_gpu_whose_port_cannot_open_takes_another_nic)
{
    hosts_connect(&(struct simulation){USUAL_NICS, .unopenable = BIT(3)}, NULL);
    hosts_wait_native(post_transfer(XFER_WRITE, 3, 3, MIB));
    hosts_wait_native(post_transfer(XFER_READ, 3, 3, MIB));
    assert_soon_moves_between(XFER_READ, 4, 4);
    hosts_close();
}

TEST(a_fabric_that_has_worked_is_not_given_up_while_it_is_slow)
{
    char address[XFER_ADDRESS_SIZE];
    xfer_peer *peer;
    hosts_connect(&(struct simulation){USUAL_NICS}, NULL);
    for (unsigned host = 0; host < HOSTS; host++)
        assert_soon((hosts_run(1e-3), xfer_peer_close(hosts.duo.peers[host], XFER_ABORT, 0) == 0));
    hosts.simulation->dead_rails = EVERY_GPU;
    assert_ok(xfer_agent_address(hosts.duo.agents[1], address));
    assert_ok(xfer_connect_address(hosts.duo.agents[0], address, sizeof address, 0, &peer));
    xfer_request *send = post_send(peer, 1, NULL, 0, NULL);
    hosts_run(3.5);
    hosts.simulation->dead_rails = 0;
    hosts_wait(send);
    hosts_close();
}

TEST(a_slow_registration_holds_up_only_its_own_transfers)
{
    for (unsigned host = 0; host < HOSTS; host++) {
        hosts_connect(&(struct simulation){USUAL_NICS, .registers_concurrently = true}, NULL);
        hosts.simulation->stalled_gpus = BIT(host * NICS + 2);
        xfer_request *held = post_transfer(XFER_READ, 2, 2, MIB),
                     *cancelled = post_transfer(XFER_WRITE, 2, 2, MIB);
        await_stalled(1);
        assert_soon_moves_between(XFER_READ, 0, 0);
        hosts_wait(post_send(hosts.duo.peers[0], 1, NULL, 0, NULL));
        assert_ok(xfer_cancel(cancelled));
        assert_status(xfer_wait(cancelled, 0, NULL), -ECANCELED);
        assert_status(xfer_wait(held, 0, NULL), -EINPROGRESS);
        hosts.simulation->stalled_gpus = 0;
        hosts_wait_native(held);
        hosts_close();
    }
}

TEST(closes_say_that_a_registration_is_still_running)
{
    hosts_connect(&(struct simulation){USUAL_NICS, .registers_concurrently = true}, NULL);
    hosts.simulation->stalled_gpus = BIT(0);
    assert_status(xfer_region_prepare(hosts.own[0][0], hosts.duo.peers[0], 1), -ETIMEDOUT);
    await_stalled(1);
    assert_status(xfer_region_close(hosts.own[0][0], 0), -EBUSY);
    assert_contains(xfer_error(), "registering");
    assert_status(xfer_agent_close(hosts.duo.agents[0], XFER_FORCE | XFER_ABORT, 0), -EBUSY);
    assert_contains(xfer_error(), "driver");
    hosts.simulation->stalled_gpus = 0;
    assert_ok(xfer_region_close(hosts.own[0][0], PATIENCE_MS));
    assert_int_equal(hosts.simulation->registered_on[0], 0);
    hosts_close();
}

TEST(a_message_is_registered_while_many_regions_are_stalled)
{
    enum { REGIONS = 20 };
    char *sent = (char *)gpu_memory(0, 7) + REGION_BYTES;
    xfer_request *receive;
    hosts_connect(&(struct simulation){USUAL_NICS, .registers_concurrently = true, .stalled_gpus = BIT(0)},
                  NULL);
    xfer_region *region = NULL;
    for (int i = 0; i < REGIONS; i++) {
        region = region_register(hosts.duo.agents[0], gpu_memory(0, 0), MIB, NULL);
        assert_status(xfer_region_prepare(region, hosts.duo.peers[0], 0), -ETIMEDOUT);
    }
    assert_ok(xfer_region_close(region, 0)); /* its turn has not come */
    assert_ok(xfer_recv(hosts.duo.agents[1], NULL, 1, XFER_EXACT_TAG, gpu_memory(1, 7), MIB, NULL, &receive));
    hosts_wait_native(post_send(hosts.duo.peers[0], 1, sent, MIB, NULL));
    hosts.simulation->stalled_gpus = 0;
    hosts_close();
}

TEST(preparing_registers_on_the_near_nic_or_reports_its_refusal)
{
    hosts_connect(&(struct simulation){USUAL_NICS, .registers_concurrently = true, .refused_gpus = BIT(1)},
                  NULL);
    assert_ok(xfer_region_prepare(hosts.own[0][5], hosts.duo.peers[0], PATIENCE_MS));
    assert_int_equal(hosts.simulation->registered_on[5], BIT(5));
    assert_status(xfer_region_prepare(hosts.own[0][1], hosts.duo.peers[0], PATIENCE_MS), -EFAULT);
    hosts_close();
}
