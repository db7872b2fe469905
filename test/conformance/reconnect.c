/* A connect that overlaps the last close of the same agent's peer. That agent is stopped, to fix the order.
 */
#include "conformance/fixtures.h"
#include <pthread.h>

struct overlap {
    struct process *target;
    char address[XFER_ADDRESS_SIZE];
    struct side first;
    xfer_peer *second;
};

static void receive_until_tag_0(struct process *parent)
{
    char address[XFER_ADDRESS_SIZE];
    struct side side = {.agent = agent_open(NULL)};
    assert_ok(xfer_agent_address(side.agent, address));
    tell(parent, address, sizeof address);
    for (uint64_t tags = hear_number(parent); tags--;)
        expect_pattern(side, tags, SHORT_LENGTH);
    barrier(parent);
    agent_close(side.agent);
}

static struct overlap overlap_start(void)
{
    struct overlap overlap = {.target = child_start(receive_until_tag_0), .first.agent = agent_open(NULL)};
    hear(overlap.target, overlap.address, sizeof overlap.address);
    child_freeze(overlap.target);
    assert_ok(xfer_connect_address(overlap.first.agent, overlap.address, XFER_ADDRESS_SIZE, 0,
                                   &overlap.first.peer));
    return overlap;
}

static void overlap_finish(struct overlap *overlap, pthread_t thread, uint64_t messages)
{
    child_thaw(overlap->target);
    pthread_join(thread, NULL);
    tell_number(overlap->target, messages);
    send_pattern(overlap->second, 0, SHORT_LENGTH);
    barrier(overlap->target);
    agent_close(overlap->first.agent);
}

static void *connect_second(void *argument)
{
    struct overlap *overlap = argument;
    assert_ok(xfer_connect_address(overlap->first.agent, overlap->address, XFER_ADDRESS_SIZE, PATIENCE_MS,
                                   &overlap->second));
    return NULL;
}

static void close_during_a_connect(unsigned flags)
{
    pthread_t thread;
    struct overlap overlap = overlap_start();
    assert_ok(pthread_create(&thread, NULL, connect_second, &overlap));
    assert_soon(agent_info(overlap.first.agent).requests == 1);
    assert_ok(xfer_peer_close(overlap.first.peer, flags, PATIENCE_MS));
    overlap_finish(&overlap, thread, 1);
}

TEST(a_pending_connect_outlives_a_graceful_close)
{
    close_during_a_connect(0);
}

TEST(a_pending_connect_outlives_an_abort)
{
    close_during_a_connect(XFER_ABORT);
}

static void *close_first(void *argument)
{
    assert_ok(xfer_peer_close(((struct overlap *)argument)->first.peer, 0, PATIENCE_MS));
    return NULL;
}

TEST(a_connect_during_a_graceful_close_leaves_it_its_queued_sends)
{
    pthread_t thread;
    struct overlap overlap = overlap_start();
    xfer_request *unmatched = post_recv(overlap.first, 9, NULL, 0, NULL);
    send_pattern(overlap.first.peer, 1, SHORT_LENGTH);
    assert_ok(pthread_create(&thread, NULL, close_first, &overlap));
    assert_status(xfer_wait(unmatched, PATIENCE_MS, NULL), -ECANCELED);
    assert_ok(
        xfer_connect_address(overlap.first.agent, overlap.address, XFER_ADDRESS_SIZE, 0, &overlap.second));
    overlap_finish(&overlap, thread, 2);
}
