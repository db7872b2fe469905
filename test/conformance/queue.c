/* Completion queues. */
#include "conformance/fixtures.h"
#include <poll.h>
#include <pthread.h>

static bool is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) == 1;
}

/* As an event loop does: it takes only when the fd says so. */
static void *take_when_readable(xfer_queue *queue, int fd)
{
    void *context = NULL;
    for (int64_t give_up = now_ms() + PATIENCE_MS; now_ms() < give_up;) {
        assert_true(is_readable(fd, PATIENCE_MS));
        int count = xfer_queue_take(queue, 0, &context, 1);
        assert_in_range(count, 0, 1);
        if (count)
            break;
    }
    return context;
}

static bool settles(xfer_queue *queue, int fd)
{
    void *context;
    assert_int_equal(xfer_queue_take(queue, 0, &context, 1), 0);
    return !is_readable(fd, GLANCE_MS);
}

static void *send_numbered(void *peer)
{
    uint64_t state = test_seed();
    for (uint64_t tag = 0; tag < 40; tag++) {
        sleep_ms((int)random_below(&state, 3));
        send_pattern(peer, tag, tag % 8 ? SHORT_LENGTH : LONG_LENGTH);
    }
    return NULL;
}

TEST(the_fd_of_a_queue_wakes_an_event_loop_in_either_mode)
{
    for (unsigned flags = 0; flags <= XFER_MANUAL; flags++) {
        struct pair pair = pair_open(CONFIG(.flags = flags), NULL);
        unsigned char *data = buffer_new(LONG_LENGTH);
        xfer_queue *queue;
        pthread_t sender;
        int fd;
        assert_ok(xfer_queue_open(pair.a.agent, &fd, &queue));
        pthread_create(&sender, NULL, send_numbered, pair.b.peer);
        for (uint64_t tag = 0; tag < 40; tag++) {
            xfer_request *request = post_recv(pair.a, tag, data, LONG_LENGTH, NULL);
            int status = xfer_queue_add(queue, request, request);
            if (status)
                assert_status(status, -EALREADY);
            else
                assert_ptr_equal(take_when_readable(queue, fd), request);
            xfer_result result = {.size = sizeof result};
            assert_ok(xfer_wait(request, 0, &result));
            assert_pattern(data, result.length, tag, 0);
        }
        pthread_join(sender, NULL);
        if (!flags ||
            testing_provider("shm")) /* without a thread, the fd also says when to poll a provider */
            assert_soon(settles(queue, fd));
        pair_close(&pair);
    }
}

TEST(each_add_is_reported_once_in_the_order_of_the_ends)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_request *requests[3];
    xfer_queue *queue, *other, *closed;
    void *contexts[4];
    assert_ok(xfer_queue_open(pair.b.agent, NULL, &queue));
    assert_ok(xfer_queue_open(pair.b.agent, NULL, &other));
    assert_ok(xfer_queue_open(pair.b.agent, NULL, &closed));
    for (size_t i = 0; i < 3; i++) {
        requests[i] = post_recv(pair.b, i, NULL, 0, NULL);
        assert_ok(xfer_queue_add(queue, requests[i], &requests[i]));
        assert_ok(xfer_queue_add(closed, requests[i], NULL));
    }
    assert_ok(xfer_queue_add(other, requests[0], other));
    assert_ok(xfer_queue_close(closed));
    assert_status(xfer_queue_take(closed, 0, contexts, 1), -EBADF);
    assert_int_equal(xfer_queue_take(queue, GLANCE_MS, contexts, 4), 0);

    assert_ok(xfer_cancel(requests[2]));
    assert_ok(xfer_release(requests[1]));
    send_pattern(pair.a.peer, 1, 0);
    send_pattern(pair.a.peer, 0, 0);
    assert_int_equal(xfer_queue_take(other, PATIENCE_MS, contexts, 4), 1);
    assert_ptr_equal(contexts[0], other);
    assert_int_equal(xfer_queue_take(queue, 0, contexts, 2), 2);
    assert_int_equal(xfer_queue_take(queue, 0, contexts + 2, 2), 1);
    assert_true(contexts[0] == &requests[2] && contexts[1] == &requests[1] && contexts[2] == &requests[0]);
    assert_status(xfer_queue_add(queue, requests[0], NULL), -EALREADY);
    assert_done(requests[0]);
    assert_ends(requests[2], -ECANCELED);
    assert_int_equal(agent_info(pair.b.agent).requests, 0);
    pair_close(&pair);
}

TEST(a_queue_refuses_what_it_cannot_report)
{
    struct pair pair = pair_open(NULL, NULL);
    struct ending ending = {0};
    xfer_queue *queue;
    void *context;
    assert_ok(xfer_queue_open(pair.b.agent, NULL, &queue));
    assert_status(xfer_queue_add(queue, post_recv(pair.b, 1, NULL, 0, NOTING(&ending)), NULL), -EINVAL);
    assert_status(xfer_queue_add(queue, post_recv(pair.a, 1, NULL, 0, NULL), NULL), -EINVAL);
    assert_status(xfer_queue_take(queue, 0, &context, 0), -EINVAL);
    assert_ok(xfer_queue_add(queue, post_recv(pair.b, 2, NULL, 0, NULL), NULL));
    assert_status(xfer_agent_close(pair.b.agent, 0, 0), -EBUSY);
    assert_error_names("1 queue");
    pair_close(&pair);
    assert_status(xfer_queue_close(queue), -EBADF);
}

TEST(receives_that_a_close_cancels_are_reported_in_the_order_posted)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_request *receives[3];
    void *ended[COUNT_OF(receives)];
    xfer_queue *queue;
    char room;
    assert_ok(xfer_queue_open(pair.a.agent, NULL, &queue));
    for (size_t i = 0; i < COUNT_OF(receives); i++)
        receives[i] = post_recv(pair.a, 1, &room, 1, OPTIONS(.flags = i == 1 ? XFER_EXACT_LENGTH : 0));
    for (size_t i = 0; i < COUNT_OF(receives); i++)
        assert_ok(xfer_queue_add(queue, receives[i], receives[i]));
    assert_ok(xfer_peer_close(pair.a.peer, 0, PATIENCE_MS));
    assert_int_equal(xfer_queue_take(queue, 0, ended, COUNT_OF(ended)), COUNT_OF(ended));
    assert_memory_equal(ended, receives, sizeof ended);
    pair_close(&pair);
}
