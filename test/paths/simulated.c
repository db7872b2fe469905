/* The choice of NICs, and the links' queues, on the simulated host of test/bench/host. Its clock is virtual,
 * so every figure is a count. */
#include "bench/host/hosts.h"
#include "support/harness.h"

#define BIT(number) (1U << (number))
#define RAIL_ENDPOINTS (HOSTS * NICS)

static const unsigned directions[] = {XFER_READ, XFER_WRITE};

static unsigned registered_on(unsigned host, unsigned gpu)
{
    return hosts.simulation->registered_on[host * NICS + gpu];
}

TEST(every_pair_of_gpus_uses_and_registers_on_only_its_near_nics)
{
    hosts_open();
    assert_int_equal(hosts.simulation->endpoints, RAIL_ENDPOINTS);
    assert_true(moves_between(XFER_READ, 2, 5, 2, 5));
    assert_int_equal(hosts.simulation->endpoints, RAIL_ENDPOINTS + 2);
    assert_int_equal(registered_on(0, 5) | registered_on(1, 2), 0);
    for (size_t i = 0; i < COUNT_OF(directions); i++)
        assert_int_equal(count_near_pairs(directions[i]), NICS * NICS);
    for (unsigned gpu = 0; gpu < NICS; gpu++)
        assert_int_equal(registered_on(0, gpu) | registered_on(1, gpu), BIT(gpu));
    hosts_close();
}

TEST(host_memory_reaches_a_gpu_of_the_other_socket_by_its_nic)
{
    xfer_region *local;
    hosts_open();
    unsigned char *memory = buffer_patterned(MIB, 1);
    assert_ok(xfer_register(hosts.duo.agents[0], memory, MIB, NULL, &local));
    uint64_t by_near_nic = 0;
    for (unsigned gpu = 0; gpu < NICS; gpu += NICS - 1) {
        hosts_wait_native(post_rma(XFER_WRITE, (xfer_entry){local, 0, hosts.remote[gpu], 0, MIB}, NULL));
        for (unsigned nic = 0; nic < NICS; nic++)
            by_near_nic += hosts.simulation->moved[nic][gpu];
        assert_int_equal(registered_on(1, gpu), BIT(gpu));
    }
    assert_int_equal(by_near_nic, 2 * MIB);
    hosts_close();
}

TEST(batches_of_eight_gpus_run_side_by_side)
{
    hosts_open();
    for (unsigned shift = 0; shift <= 3; shift += 3)
        for (size_t i = 0; i < COUNT_OF(directions); i++)
            assert_in_range(100 * utilisation_by_batches(directions[i], MIB, shift), 90, 100);
    hosts_close();
}

TEST(messages_of_eight_gpus_run_side_by_side_from_near_to_near)
{
    hosts_open();
    assert_in_range(100 * utilisation_by_messages(3), 90, 100);
    for (unsigned gpu = 0; gpu < NICS; gpu++)
        assert_int_equal(hosts.simulation->moved[gpu][(gpu + 3) % NICS], REGION_BYTES / 2);
    hosts_close();
}

TEST(a_short_message_outside_any_region_is_registered_once_a_side)
{
    xfer_request *receive;
    hosts_open();
    assert_ok(xfer_recv(hosts.duo.agents[0], NULL, 1, XFER_EXACT_TAG, buffer_new(MIB), MIB, NULL, &receive));
    xfer_request *send = post_send(hosts.duo.peers[1], 1, buffer_new(MIB), MIB, NULL);
    hosts_wait_native(receive);
    hosts_wait(send);
    assert_int_equal(hosts.simulation->registrations, 2);
    hosts_close();
}

TEST(gpu_memory_outside_any_region_is_registered_while_its_message_lasts)
{
    const uint64_t lengths[] = {8, MIB, 64 * MIB};
    char *sent = (char *)gpu_memory(0, 2) + REGION_BYTES, *room = (char *)gpu_memory(1, 5) + REGION_BYTES;
    hosts_open();
    const atomic_uint *registered_on = hosts.simulation->registered_on;
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        xfer_request *receive,
            *send = post_send(hosts.duo.peers[0], 1, sent, lengths[i], OPTIONS(.flags = XFER_SYNC));
        hosts_run(1e-3);
        assert_int_equal(registered_on[2], lengths[i] <= MIB ? BIT(2) : 0);
        assert_ok(xfer_recv(hosts.duo.agents[1], NULL, 1, XFER_EXACT_TAG, room, lengths[i], NULL, &receive));
        hosts_wait_native(send);
        hosts_wait_native(receive);
        assert_int_equal(registered_on[2] | registered_on[NICS + 5], 0);
    }
    hosts_close();
}

TEST(a_message_gets_further_keys_when_its_near_nic_dies)
{
    xfer_request *receive;
    hosts_open();
    assert_ok(xfer_recv(hosts.duo.agents[0], NULL, 1, XFER_EXACT_TAG, gpu_memory(0, 1), REGION_BYTES, NULL,
                        &receive));
    xfer_request *send = post_send(hosts.duo.peers[1], 1, gpu_memory(1, 6), REGION_BYTES, NULL);
    hosts_run(1e-3);
    hosts.simulation->dead_rails = BIT(6);
    hosts_wait_native(receive);
    hosts_wait(send);
    hosts_close();
}

TEST(a_longer_path_gets_a_larger_window)
{
    hosts_open();
    hosts.simulation->latency = 30 * MICROSECOND;
    utilisation_by_batches(XFER_READ, MIB, 0);
    assert_in_range(100 * utilisation_by_batches(XFER_READ, MIB, 0), 90, 100);
    hosts_close();
}

TEST(a_small_put_waits_for_a_megabyte_at_most)
{
    hosts_open();
    assert_in_range(bytes_before_small_put(BIT(0), 1e-3), 1, MIB);
    assert_in_range(bytes_before_small_put(EVERY_GPU, 1e-3), 1, MIB);
    hosts_close();
}

TEST(separate_rails_carry_it_all_from_the_nic_near_the_source)
{
    hosts_open();
    hosts.simulation->separate_rails = true;
    for (unsigned gpu = 0; gpu < NICS; gpu++) {
        unsigned remote = (gpu + 3) % NICS;
        double start = now();
        assert_true(moves_between(XFER_READ, gpu, remote, remote, remote));
        assert_true(moves_between(XFER_WRITE, gpu, remote, gpu, gpu));
        assert_true(now() - start < (gpu ? 0.01 : 1));
        assert_int_equal(registered_on(1, remote), BIT(gpu) | BIT(remote));
        hosts_run(2);
    }
    assert_int_equal(hosts.simulation->endpoints, RAIL_ENDPOINTS + 1);

    hosts.simulation->separate_rails = false;
    hosts_run(60);
    moves_between(XFER_READ, 0, 3, 0, 3); /* a second try is not waited for */
    assert_int_equal(count_near_pairs(XFER_READ), NICS * NICS);
    hosts_close();
}

TEST(a_cross_link_that_falls_silent_is_left_and_taken_again)
{
    for (size_t i = 0; i < COUNT_OF(directions); i++) {
        hosts_open();
        xfer_request *request = post_transfer(directions[i], 1, 6, REGION_BYTES);
        hosts_run(1e-3);
        assert_in_range(hosts.simulation->moved[1][6], 1, REGION_BYTES / 2);
        hosts.simulation->separate_rails = true;
        hosts_wait_native(request);
        hosts.simulation->separate_rails = false;
        hosts_run(2);
        moves_between(directions[i], 1, 6, 1, 6);
        assert_true(moves_between(directions[i], 1, 6, 1, 6));
        hosts_close();
    }
}

TEST(other_nics_take_over_from_a_near_one_that_dies)
{
    static const struct {
        unsigned gpu, remote, dead;
    } cases[] = {{4, 4, 4}, {1, 6, 1}, {1, 6, 6}};
    for (size_t i = 0; i < COUNT_OF(cases) * COUNT_OF(directions); i++) {
        unsigned gpu = cases[i / 2].gpu, remote = cases[i / 2].remote, direction = directions[i % 2];
        hosts_open();
        xfer_request *request = post_transfer(direction, gpu, remote, REGION_BYTES);
        hosts_run(1e-3);
        hosts.simulation->dead_rails = BIT(cases[i / 2].dead);
        hosts_wait_native(request);
        hosts.simulation->dead_rails = 0;
        hosts_run(10);
        moves_between(direction, gpu, remote, gpu, remote);
        assert_true(moves_between(direction, gpu, remote, gpu, remote));
        hosts_close();
    }
}

TEST(a_transfer_that_waits_for_a_cross_link_holds_up_nothing_and_can_be_cancelled)
{
    hosts_open();
    hosts.simulation->separate_rails = true;
    xfer_request *waiting = post_transfer(XFER_READ, 0, 1, MIB),
                 *at_close = post_transfer(XFER_READ, 2, 3, MIB);
    assert_true(moves_between(XFER_READ, 0, 0, 0, 0));
    assert_status(xfer_wait(waiting, 0, NULL), -EINPROGRESS);
    assert_ok(xfer_cancel(waiting));
    assert_status(xfer_wait(waiting, 0, NULL), -ECANCELED);
    assert_status(xfer_wait(at_close, 0, NULL), -EINPROGRESS);
    hosts_close();
}

TEST(a_put_takes_the_key_that_it_has_if_the_owner_is_too_busy_to_give_a_better_one)
{
    hosts_open();
    assert_true(moves_between(XFER_READ, 1, 1, 1, 1));
    hosts.second_is_busy = true;
    assert_true(moves_between(XFER_WRITE, 0, 1, 1, 1));
    hosts.second_is_busy = false;
    hosts_close();
}

TEST(a_region_that_closes_while_a_key_is_requested_refuses_the_put)
{
    hosts_open();
    hosts.simulation->separate_rails = true;
    assert_true(moves_between(XFER_READ, 0, 1, 1, 1));
    xfer_request *put = post_transfer(XFER_WRITE, 0, 1, MIB);
    assert_status(xfer_region_close(hosts.own[1][1], 0), -EBUSY);
    hosts_run(0.1);
    assert_status(xfer_wait(put, 0, NULL), -ESTALE);
    assert_ok(xfer_region_close(hosts.own[1][1], 0));
    assert_int_equal(registered_on(1, 1), 0);
    hosts_close();
}
