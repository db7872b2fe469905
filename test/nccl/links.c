/* Fused devices, between two hosts with two cables. */
#include "nccl/rig.h"
#include "paths/hosts.h"
#include <stdio.h>
#include <stdlib.h>

#define STEPS 8
#define ROUNDS 4
#define SHARE (2 * MIB) /* what each cable must carry */

static int fuse_both(struct host *host, bool on_a)
{
    struct properties first, second, fused;
    char name[128];
    int count, device;
    assert_ok(host_devices(host, &count));
    assert_int_equal(count, 2); /* and not loopback */
    assert_ok(host_fuse(host, (int[]){0, 1}, 2, &device));
    assert_ok(host_properties(host, 0, &first));
    assert_ok(host_properties(host, 1, &second));
    assert_ok(host_properties(host, device, &fused));
    assert_int_not_equal(first.guid, second.guid);
    if (on_a)
        assert_string_equal(first.name, cable_device(0));
    snprintf(name, sizeof name, "%s+%s", first.name, second.name);
    assert_string_equal(fused.name, name);
    assert_int_equal(fused.speed, first.speed + second.speed);
    assert_true(fused.member_count == 2 && fused.members[0] == 0 && fused.members[1] == 1);
    return device;
}

/* With `b`, cuts a cable while the steps are in flight. */
static void move_steps(struct end *end, uint64_t seed, struct process *b)
{
    void *requests[STEPS];
    if (end->sends)
        pattern_fill(end->buffer, STEPS * LONG_MESSAGE, seed, 0);
    for (size_t i = 0; i < STEPS; i++)
        requests[i] = post(end, i * LONG_MESSAGE, LONG_MESSAGE, 0);
    if (b)
        cable_cut(b, 0);
    barrier(end->other);
    for (size_t i = 0; i < STEPS; i++)
        assert_int_equal(finish(end, requests[i]), LONG_MESSAGE);
    assert_pattern(end->buffer, STEPS * LONG_MESSAGE, seed, 0);
}

/* A link's share follows its speed, so the rounds go on until each has had enough. Host A counts. */
static void use_both_cables(struct end *end, bool on_a)
{
    const uint64_t before[] = {on_a ? cable_bytes(0, "tx") : 0, on_a ? cable_bytes(1, "tx") : 0};
    int64_t start = now_ms();
    for (uint64_t seed = ROUNDS, enough = false; !enough; seed++, pause_polling(start)) {
        move_steps(end, seed, NULL);
        if (on_a)
            tell_number(end->other, enough = cable_bytes(0, "tx") - before[0] > SHARE &&
                                             cable_bytes(1, "tx") - before[1] > SHARE);
        else
            enough = hear_number(end->other);
    }
}

/* Host A sends, and has `b`. */
static void run_job(struct process *other, struct process *b)
{
    EACH_VERSION_FROM (version, 9) {
        struct host host = host_open(version);
        struct end end = end_open(&host, fuse_both(&host, b), other, b, STEPS * LONG_MESSAGE);
        use_both_cables(&end, b);
        for (uint64_t round = 0; version == NEWEST_VERSION && round < ROUNDS; round++)
            move_steps(&end, round, round ? NULL : b);
        barrier(other);
        if (b && version == NEWEST_VERSION)
            cables_mend(b);
        end_close(&end);
        host_close(&host);
    }
}

static void receive_on_b(struct process *a)
{
    hosts_join_b((pid_t)hear_number(a));
    run_job(a, NULL);
}

static void stripe_and_cut(struct process *b, const char *provider)
{
    setenv("XFER_PROVIDERS", provider, 1);
    cables_lay(b, 2);
    struct process *receiver = child_start(receive_on_b);
    tell_number(receiver, (uint64_t)b->pid);
    run_job(receiver, b);
    child_finish(receiver);
    child_kill(b);
}

HOSTS_TEST(a_fused_device_survives_a_cut_cable_on_ucx)
{
    stripe_and_cut(b, "ucx");
}

HOSTS_TEST(a_fused_device_survives_a_cut_cable_on_ofi)
{
    stripe_and_cut(b, "ofi");
}
