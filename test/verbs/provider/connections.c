/* Opening and closing connections while packets are on them. */
#include "verbs/provider/fixtures.h"

#define ROUNDS 4
#define MESSAGES 48
#define LENGTH (40 * KIB)

static bool hides_shared_receives;

REPLACES_A_VERB void *ibv_create_srq(void *domain, void *attributes);
void *ibv_create_srq(void *domain, void *attributes)
{
    void *(*real)(void *, void *);
    *(void **)&real = real_verb(__func__);
    errno = EOPNOTSUPP;
    return hides_shared_receives ? NULL : real(domain, attributes);
}

/* The receiver makes progress only if it is given. */
static void send_packet(struct rig *sender, struct provider_endpoint *endpoint, struct job *job,
                        struct rig *receiver)
{
    job->status = -EAGAIN;
    while (job->status == -EAGAIN || job->status == -EINPROGRESS) {
        if (job->status == -EAGAIN)
            job->status = sender->provider->send(endpoint, &job->op);
        sender->provider->progress(sender->port);
        if (receiver)
            receiver->provider->progress(receiver->port);
    }
    assert_int_equal(job->status, 0);
}

/* Soft-RoCE keeps the completions of a queue pair that is destroyed, and libfabric's RxM crashes on them. */
TEST(a_port_closes_with_packets_that_it_has_not_looked_at)
{
    const size_t length = 100;
    struct rig sender, receiver;
    rig_open_on_device(&sender);
    rig_open_on_device(&receiver);
    struct provider_endpoint *endpoint = rig_connect(&sender, &receiver.traits);
    struct job job = {.op = {.data = pages_patterned(length, length), .length = length, .ended = job_ended}};
    job.op.memory = rig_register(&sender, job.op.data, length);
    send_packet(&sender, endpoint, &job, &receiver);
    rig_run_until(&receiver, receiver.received == 1);
    for (int i = 0; i < 4; i++)
        send_packet(&sender, endpoint, &job, NULL);

    receiver.provider->close(receiver.port);
    assert_int_equal(receiver.received, 1);
    sender.provider->disconnect(endpoint);
    sender.provider->deregister_memory(sender.port, job.op.memory);
    sender.provider->close(sender.port);
    assert_int_equal(pinned_bytes(), 0);
}

/* An unregistered packet takes a bounce buffer until the sender has seen it end. */
TEST_ON("ofi", peers_share_bounce_buffers_and_get_more_only_when_those_are_stuck)
{
    enum { SHARED = 32, RECEIVERS = SHARED + 2, SHORT = 100 };
    static struct rig sender, receivers[RECEIVERS];
    static struct job jobs[RECEIVERS];
    struct provider_endpoint *endpoints[RECEIVERS];
    void *data = pages_patterned(SHORT, SHORT);
    uint64_t before = 0;
    rig_open_on_device(&sender);
    for (size_t i = 0; i < RECEIVERS; i++)
        rig_open_on_device(&receivers[i]);
    for (size_t i = 0; i < RECEIVERS; i++) {
        endpoints[i] = rig_connect(&sender, &receivers[i].traits);
        jobs[i].op = (struct provider_op){.data = data, .length = SHORT, .ended = job_ended};
        send_packet(&sender, endpoints[i], &jobs[i], &receivers[i]);
    }
    for (size_t i = 0; i < RECEIVERS; i++) {
        int status = sender.provider->send(endpoints[i], &jobs[i].op);
        before = i ? before : pinned_bytes();
        assert_int_equal(status, i < SHARED ? -EINPROGRESS : -EAGAIN);
        jobs[i].status = -EINPROGRESS;
    }
    assert_int_equal(pinned_bytes(), before);
    for (size_t i = SHARED; i < RECEIVERS; i++)
        assert_soon(sender.provider->send(endpoints[i], &jobs[i].op) == -EINPROGRESS);

    rig_run_until(&sender, all_ended(jobs, RECEIVERS));
    for (size_t i = 0; i < RECEIVERS; i++) {
        rig_run_until(&receivers[i], receivers[i].received == 2);
        sender.provider->disconnect(endpoints[i]);
        receivers[i].provider->close(receivers[i].port);
    }
    sender.provider->close(sender.port);
    assert_int_equal(pinned_bytes(), 0);
}

/* UCX 1.13 aborts if it has to take back a connection request that waits on its keepalive lane. */
TEST(a_port_closes_while_it_connects_to_one_that_has_gone)
{
    struct rig port, gone;
    rig_open_on_device(&port);
    rig_open_on_device(&gone);
    gone.provider->close(gone.port);
    struct provider_endpoint *endpoint = rig_connect(&port, &gone.traits);
    rig_run_for(&port, GLANCE_MS);
    port.provider->disconnect(endpoint);
    port.provider->close(port.port);
    assert_int_equal(pinned_bytes(), 0);
}

static void send_burst(xfer_peer *peer, const unsigned char *data)
{
    for (uint64_t tag = 0; tag < MESSAGES; tag++)
        assert_ok(xfer_send(peer, tag, data, LENGTH, NULL, NULL));
}

static void close_during_bursts(void)
{
    const xfer_config *config = CONFIG(.devices = first_device());
    unsigned char *data = buffer_patterned(LENGTH, 1), *received = buffer_new(LENGTH);
    xfer_agent *survivor = agent_open(config);
    for (int round = 0; round < ROUNDS; round++) {
        struct pair pair = pair_connect(agent_open(config), survivor);
        send_burst(pair.a.peer, data);
        for (uint64_t tag = 0; tag < MESSAGES; tag++) {
            assert_done(post_recv(pair.b, tag, received, LENGTH, NULL));
            assert_pattern(received, LENGTH, 1, 0);
        }
        send_burst(pair.a.peer, data);
        send_burst(pair.b.peer, data);
        if (round % 2)
            assert_ok(xfer_peer_close(pair.b.peer, XFER_ABORT, PATIENCE_MS));
        assert_ok(xfer_agent_close(pair.a.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    }
    agent_close(survivor);
    assert_int_equal(pinned_bytes(), 0);
}

TEST(either_side_may_close_while_both_send)
{
    close_during_bursts();
}

TEST_ON("ofi", a_device_needs_no_shared_receive_queue)
{
    hides_shared_receives = true;
    close_during_bursts();
    hides_shared_receives = false;
}

static void serve_a_region(struct process *parent)
{
    struct rig rig;
    rig_open_on_device(&rig);
    unsigned char *region = pages_patterned(LENGTH, 1);
    rig_introduce(&rig, parent, region, rig_register(&rig, region, LENGTH));
    /* UCX runs its datagram timers only while it is connecting to something. */
    struct provider_traits silent;
    rig_run_until_told(&rig, parent);
    hear(parent, &silent, sizeof silent);
    rig_connect(&rig, &silent);
    for (;;)
        rig_step(&rig, -1, GLANCE_MS);
}

/* The first target wakes to a request whose sender has gone. UCX would give up its reply after 30 to 40
 * seconds, and then abort the target. The second never answers. They share the wait. */
TEST_ON("ucx", a_connection_that_is_never_completed_harms_neither_side)
{
    struct rig rig, gone;
    struct peer abandoned, silent;
    struct job job;
    rig_open_on_device(&rig);
    rig_open_on_device(&gone);
    struct provider_op read = {.data = pages_patterned(LENGTH, 2), .length = LENGTH};
    read.memory = rig_register(&rig, read.data, LENGTH);
    peer_hear_of(&rig, &abandoned, child_start(serve_a_region));
    peer_hear_of(&rig, &silent, child_start(serve_a_region));
    child_freeze(abandoned.process);
    child_freeze(silent.process);

    struct provider_endpoint *endpoint = rig_connect(&gone, &abandoned.traits);
    rig_run_for(&gone, slowed(GLANCE_MS));
    gone.provider->disconnect(endpoint);
    gone.provider->close(gone.port);
    child_thaw(abandoned.process);
    tell(abandoned.process, &silent.traits, sizeof silent.traits);
    int64_t given_up = now_ms() + 42000;

    rig_rma(&rig, &silent, &job, read);
    while (job.status == -EINPROGRESS || now_ms() < given_up)
        rig_step(&rig, -1, GLANCE_MS);
    assert_true(job.status < 0);
    assert_soon(!rig.provider->progress(rig.port) && rig.provider->arm(rig.port) == 0);
    child_kill(silent.process);
    child_kill(abandoned.process); /* which must still be alive */

    peer_disconnect(&rig, &abandoned);
    peer_disconnect(&rig, &silent);
    rig.provider->deregister_memory(rig.port, read.memory);
    rig.provider->close(rig.port);
}
