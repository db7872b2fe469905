/* The contract of module/provider.h when peers stop or die, and when work is taken back. */
#include "unit/provider_scene.h"

static void abort_against_stopped_peer(bool write)
{
    child_freeze(peer.process);
    if (!write)
        buffer_blank(local, REGION_SIZE);
    post_pieces(&peer, jobs, write);
    rig_send(&rig, peer.endpoint, &jobs[PIECES], LARGE_PACKET);
    rig_run_for(&rig, GLANCE_MS);
    rig.provider->abort_rma(peer.endpoint);
    for (size_t i = 0; i < PIECES; i++)
        assert_int_equal(jobs[i].status, -ECANCELED);

    /* A late read would spoil the blank here, and a late write would carry it to the peer. */
    buffer_blank(local, REGION_SIZE);
    child_thaw(peer.process);
    assert_all_end(&jobs[PIECES], 1, 0);
    rig_run_for(&rig, 2 * GLANCE_MS);
    assert_blank(local, REGION_SIZE);
    read_and_check(&peer, REGION_SEED);
}

PROVIDER_TEST(abort_gives_memory_back_and_spares_packets)
{
    start(variant);
    peer_ask(&rig, &peer, ORDER_SEND, 8);
    read_and_check(&peer, REGION_SEED);
    uint64_t fds = count_fds(), peer_fds = peer_ask(&rig, &peer, ORDER_COUNT_FDS, 0);
    for (int round = 0; round < 4; round++)
        abort_against_stopped_peer(round % 2);
    assert_int_equal(peer_ask(&rig, &peer, ORDER_AWAIT, 4), 4);
    peer_ask(&rig, &peer, ORDER_SEND, 8);
    rig_run_until(&rig, rig.received == 2);
    assert_int_equal(count_fds(), fds);
    assert_soon(peer_ask(&rig, &peer, ORDER_COUNT_FDS, 0) == peer_fds);
    finish();
}

/* In the middle of a reply, an abort can spoil the library's state, which shows only later. */
PROVIDER_TEST(aborts_at_any_moment)
{
    uint64_t state = test_seed();
    start(variant);
    for (uint64_t round = 1; round <= (variant == VARIANT_RXM ? 4 : 40); round++) {
        post_pieces(&peer, jobs, false);
        for (uint64_t steps = random_below(&state, 12); steps > 0 && !all_ended(jobs, PIECES); steps--)
            rig_step(&rig, -1, 1);
        rig.provider->abort_rma(peer.endpoint);
        for (size_t i = 0; i < PIECES; i++)
            assert_true(jobs[i].status == 0 || jobs[i].status == -ECANCELED);
        peer_ask(&rig, &peer, ORDER_SEND, 1000);
        rig_run_until(&rig, rig.received == round);
    }
    read_and_check(&peer, REGION_SEED);
    finish();
}

PROVIDER_TEST(aborts_a_read_whose_first_bytes_have_come)
{
    start(variant);
    read_and_check(&peer, REGION_SEED);
    const unsigned char first = local[0];
    local[0] = (unsigned char)~first;
    rig_rma(
        &rig, &peer, jobs,
        (struct provider_op){.data = local,
                             .length = rig.traits.rma_max < REGION_SIZE ? rig.traits.rma_max : REGION_SIZE,
                             .memory = memory});
    rig_run_until(&rig, *(volatile unsigned char *)local == first);
    rig.provider->abort_rma(peer.endpoint);
    assert_true(jobs->status == 0 || jobs->status == -ECANCELED);
    read_and_check(&peer, REGION_SEED);
    finish();
}

PROVIDER_TEST(abort_leaves_another_peer_usable)
{
    struct peer other;
    start(variant);
    peer_start(&rig, &other);
    read_and_check(&peer, REGION_SEED);
    read_and_check(&other, REGION_SEED);
    child_freeze(peer.process);
    post_pieces(&peer, jobs, true);
    post_pieces(&other, jobs + PIECES, false);
    rig.provider->abort_rma(peer.endpoint);
    assert_true(all_ended(jobs, PIECES));
    rig_run_until(&rig, all_ended(jobs + PIECES, PIECES));
    for (size_t i = 0; i < PIECES; i++)
        assert_true(jobs[PIECES + i].status == 0 || jobs[PIECES + i].status == -ECANCELED);
    read_and_check(&other, REGION_SEED);
    child_thaw(peer.process);
    peer_finish(&rig, &other);
    finish();
}

PROVIDER_TEST(survives_a_killed_peer)
{
    struct peer victim;
    struct job writes[PIECES];
    start(variant);
    peer_start(&rig, &victim);
    read_and_check(&victim, REGION_SEED);
    jam(&victim, jobs, OVERFLOW);
    post_pieces(&victim, writes, true);
    rig_run_for(&rig, GLANCE_MS);
    child_kill(victim.process);

    rig_run_until(&rig, all_ended(writes, PIECES));
    for (size_t i = 0; i < PIECES; i++)
        assert_true(writes[i].status < 0 && writes[i].status != -ECANCELED);
    if (variant != VARIANT_RXM) { /* which waits for ever for the peer to fetch a large packet */
        rig_run_until(&rig, all_ended(jobs, OVERFLOW) && rig.failures);
        assert_true(jobs[OVERFLOW - 1].status < 0);
        assert_int_equal(rig.failures, 1);
        rig_send(&rig, victim.endpoint, jobs, 8);
        assert_true(jobs->status < 0 && jobs->status != -EINPROGRESS);
    }
    peer_disconnect(&rig, &victim);
    rig.failures = 0;
    assert_sleeps();
    rig_send_and_wait(&rig, peer.endpoint, 8);
    read_and_check(&peer, REGION_SEED);
    finish();
}

static void access_until_killed(struct process *parent)
{
    rig_open(&rig, (enum variant)hear_number(parent));
    local = buffer_new(REGION_SIZE);
    memory = rig_register(&rig, local, REGION_SIZE);
    peer_hear_of(&rig, &peer, parent);
    bool write = hear_number(parent);
    move_region(&peer, write);
    barrier(parent);
    barrier(parent);
    post_pieces(&peer, jobs, write);
    rig_run_for(&rig, GLANCE_MS);
    barrier(parent);
    sleep_forever();
}

/* UCX's emulated RMA aborts a target that has several requests of a dead initiator left to answer. */
PROVIDER_TEST(a_target_survives_a_killed_initiator)
{
    start(variant);
    for (int write = 0; write <= 1; write++) {
        struct process *initiator = child_start(access_until_killed);
        tell_number(initiator, variant);
        rig_introduce(&rig, initiator, local, memory);
        tell_number(initiator, (uint64_t)write);
        rig_run_until_told(&rig, initiator);
        for (int step = 0; step < 3; step++)
            barrier(initiator);
        child_kill(initiator);
        rig_run_for(&rig, 2 * GLANCE_MS);
        rig_send_and_wait(&rig, peer.endpoint, 8);
    }
    finish();
}

TEST(takes_back_the_packets_of_lost_peers_rxm)
{
    enum { STUCK = 20 };
    start(VARIANT_RXM);
    /* The first stay in the endpoint that is the port's address. The others come back. */
    for (size_t round = 0; round < 3; round++) {
        struct peer victim;
        peer_start(&rig, &victim);
        jam(&victim, jobs + round * STUCK, STUCK);
        child_kill(victim.process);
        peer_disconnect(&rig, &victim);
        rig_run_for(&rig, GLANCE_MS);
        assert_true(round == 0 || all_ended(jobs + round * STUCK, STUCK));
        rig_send_and_wait(&rig, peer.endpoint, LARGE_PACKET);
    }
    assert_int_equal(peer_ask(&rig, &peer, ORDER_AWAIT, 3), 3);
    finish();
}

PROVIDER_TEST(senders_stopped_in_mid_packet_block_nobody)
{
    struct peer stopped[6];
    start(variant);
    for (size_t i = 0; i < COUNT_OF(stopped); i++) {
        peer_start(&rig, &stopped[i]);
        peer_ask(&rig, &stopped[i], ORDER_SEND, 8);
    }
    for (size_t i = 0; i < COUNT_OF(stopped); i++) {
        peer_order(&stopped[i], ORDER_FLOOD, variant == VARIANT_RXM ? WINDOW : 64);
        hear_number(stopped[i].process);
        child_freeze(stopped[i].process);
    }
    uint64_t before;
    do {
        before = rig.received;
        rig_run_for(&rig, 5 * GLANCE_MS);
    } while (rig.received != before);

    peer_ask(&rig, &peer, ORDER_SEND, LARGE_PACKET);
    rig_run_until(&rig, rig.received > before);
    for (size_t i = 0; i < COUNT_OF(stopped); i++) {
        peer_disconnect(&rig, &stopped[i]);
        child_kill(stopped[i].process);
    }
    finish();
}

PROVIDER_TEST(closes_with_work_pending)
{
    start(variant); /* the library may keep something from its first use */
    read_and_check(&peer, REGION_SEED);
    finish();
    uint64_t fds = count_fds();

    start(variant);
    read_and_check(&peer, REGION_SEED);
    size_t count = variant == VARIANT_RXM ? WINDOW : OVERFLOW;
    jam(&peer, jobs, count);
    peer_disconnect(&rig, &peer);
    close_port();
    assert_int_equal(jobs[count - 1].status, -EINPROGRESS);

    child_thaw(peer.process);
    sleep_ms(GLANCE_MS);
    tell_number(peer.process, ORDER_QUIT);
    child_finish(peer.process);
    if (variant != VARIANT_RXM) /* in 2.6, the packets that it dropped keep its domain open */
        assert_int_equal(count_fds(), fds);
}
