/* How requests end: waits, callbacks, cancels and deadlines. */
#include "conformance/fixtures.h"

TEST(a_wait_times_out_and_keeps_the_request)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_request *request = post_recv(pair.b, 1, NULL, 0, NULL);
    assert_status(xfer_wait(request, 0, NULL), -EINPROGRESS);
    int64_t start = now_ms();
    assert_pending(request);
    assert_true(now_ms() - start >= GLANCE_MS);
    send_pattern(pair.a.peer, 1, 0);
    assert_ok(xfer_wait(request, XFER_FOREVER, NULL));
    assert_int_equal(agent_info(pair.b.agent).requests, 0);
    pair_close(&pair);
}

TEST(wait_any_takes_whichever_has_ended)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_request *requests[6] = {0};
    xfer_result result = {.size = sizeof result};
    size_t index, count = COUNT_OF(requests);
    for (size_t i = 1; i < count; i += 2)
        requests[i] = post_recv(pair.b, i, NULL, 0, NULL);
    assert_status(xfer_wait_any(requests, count, GLANCE_MS, &index, &result), -EINPROGRESS);

    send_pattern(pair.a.peer, 3, 0);
    assert_ok(xfer_wait_any(requests, count, PATIENCE_MS, &index, &result));
    assert_true(index == 3 && result.tag == 3 && !requests[3] && requests[1] && requests[5]);
    assert_ok(xfer_cancel(requests[5]));
    assert_status(xfer_wait_any(requests, count, PATIENCE_MS, &index, &result), -ECANCELED);
    assert_true(index == 5 && !requests[5]);
    send_pattern(pair.a.peer, 1, 0);
    assert_ok(xfer_wait_any(requests, count, XFER_FOREVER, &index, NULL));
    assert_int_equal(index, 1);
    assert_status(xfer_wait_any(requests, count, XFER_FOREVER, &index, NULL), -EINVAL);
    pair_close(&pair);
}

TEST(a_callback_runs_once_with_or_without_a_handle)
{
    struct ending waited = {0}, released = {0}, anonymous = {0}, failed = {0}, rejected = {0};
    struct pair pair = pair_open(NULL, NULL);
    unsigned char *data = buffer_new(SHORT_LENGTH);
    xfer_request *request = post_recv(pair.b, 1, NULL, 0, NOTING(&waited));
    assert_ok(xfer_release(post_recv(pair.b, 2, data, SHORT_LENGTH, NOTING(&released))));
    assert_ok(xfer_recv(pair.b.agent, NULL, 3, XFER_EXACT_TAG, NULL, 0, NOTING(&failed), NULL));
    assert_status(xfer_send(pair.a.peer, 1, NULL, 1, NOTING(&rejected), NULL), -EINVAL);
    assert_ok(xfer_send(pair.a.peer, 1, NULL, 0, NOTING(&anonymous), NULL));
    assert_done(request);
    assert_int_equal(waited.count, 1);

    send_pattern(pair.a.peer, 2, SHORT_LENGTH);
    send_pattern(pair.a.peer, 3, 77);
    assert_soon(released.count && anonymous.count && failed.count);
    assert_true(released.result.status == 0 && released.result.length == SHORT_LENGTH);
    assert_int_equal(released.result.size, sizeof(xfer_result));
    assert_pattern(data, SHORT_LENGTH, 2, 0);
    assert_status(failed.result.status, -EMSGSIZE);
    assert_contains(failed.error, "77");
    assert_soon(agent_info(pair.b.agent).requests == 0);
    pair_close(&pair);
    assert_true(waited.count == 1 && released.count == 1 && anonymous.count == 1 && failed.count == 1);
    assert_int_equal(rejected.count, 0);
}

TEST(a_callback_never_runs_inside_a_post)
{
    struct ending sent = {0}, received = {0};
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
    send_pattern(pair.b.peer, 1, 0);
    await_message(pair.a, 1, NULL);
    assert_ok(xfer_recv(pair.a.agent, NULL, 1, XFER_EXACT_TAG, NULL, 0, NOTING(&received), NULL));
    assert_ok(xfer_send(pair.a.peer, 1, NULL, 0, NOTING(&sent), NULL));
    assert_true(sent.count == 0 && received.count == 0);
    assert_status(xfer_arm(pair.a.agent), -EAGAIN);
    assert_status(xfer_progress(pair.a.agent, 0), 1);
    assert_int_equal(received.count, 1);
    assert_soon(xfer_progress(pair.a.agent, 0) >= 0 && sent.count == 1);
    pair_close(&pair);
}

struct chain {
    struct side side;
    atomic_int links;
};

static void extend_chain(void *context, const xfer_result *result)
{
    struct chain *chain = context;
    assert_ok(result->status);
    assert_done(post_send(chain->side.peer, result->tag, NULL, 0, NULL));
    if (result->tag < 20)
        assert_ok(xfer_recv(chain->side.agent, NULL, 0, 0, NULL, 0,
                            OPTIONS(.on_end = extend_chain, .context = chain), NULL));
    else
        assert_ok(xfer_peer_close(chain->side.peer, 0, PATIENCE_MS));
    chain->links++;
}

TEST(a_callback_may_post_wait_and_close_its_peer)
{
    struct pair pair = pair_open(NULL, NULL);
    struct chain chain = {.side = pair.b};
    assert_ok(xfer_recv(pair.b.agent, NULL, 0, 0, NULL, 0, OPTIONS(.on_end = extend_chain, .context = &chain),
                        NULL));
    for (uint64_t tag = 1; tag <= 20; tag++) {
        send_pattern(pair.a.peer, tag, 0);
        expect_pattern(pair.a, tag, 0);
    }
    assert_soon(chain.links == 20 && peer_info(pair.a.peer).status == -ESHUTDOWN);
    pair_close(&pair);
}

static void close_own_agent(void *context, const xfer_result *result)
{
    struct chain *chain = context;
    assert_ok(result->status);
    assert_status(xfer_agent_close(chain->side.agent, XFER_FORCE, PATIENCE_MS), -EDEADLK);
    chain->links++;
}

TEST(a_callback_may_not_close_its_agent)
{
    struct pair pair = pair_open(NULL, NULL);
    struct chain chain = {.side = pair.b};
    assert_ok(xfer_recv(pair.b.agent, NULL, 0, 0, NULL, 0,
                        OPTIONS(.on_end = close_own_agent, .context = &chain), NULL));
    send_pattern(pair.a.peer, 1, 0);
    assert_soon(chain.links == 1);
    pair_exchange(&pair);
    pair_close(&pair);
}

static void greet_and_release(void *context, const xfer_event *event)
{
    atomic_int *released = context;
    if (event->type == XFER_EVENT_CONNECTED)
        send_pattern(event->peer, 1, SHORT_LENGTH);
    if (event->type == XFER_EVENT_CLOSED) {
        assert_ok(xfer_peer_close(event->peer, 0, PATIENCE_MS));
        ++*released;
    }
}

TEST(a_server_may_live_in_its_events)
{
    char address[XFER_ADDRESS_SIZE];
    atomic_int released = 0;
    xfer_agent *server = agent_open(CONFIG(.on_event = greet_and_release, .context = &released));
    struct side client = {.agent = agent_open(NULL)};
    assert_ok(xfer_agent_address(server, address));
    assert_ok(xfer_connect_address(client.agent, address, sizeof address, PATIENCE_MS, &client.peer));
    expect_pattern(client, 1, SHORT_LENGTH);
    agent_close(client.agent);
    assert_soon(released == 1);
    assert_ok(xfer_agent_close(server, 0, PATIENCE_MS));
}

TEST(a_cancelled_or_expired_receive_takes_no_message)
{
    struct pair pair = pair_open(NULL, NULL);
    unsigned char *data = buffer_new(SHORT_LENGTH);
    int64_t start = now_ms();
    xfer_request *expiring = post_recv(pair.b, 1, data, SHORT_LENGTH, OPTIONS(.deadline_ms = GLANCE_MS));
    xfer_request *cancelled = post_recv(pair.b, 1, data, SHORT_LENGTH, NULL);
    assert_ok(xfer_cancel(cancelled));
    assert_ok(xfer_cancel(cancelled));
    assert_int_equal(assert_ends(cancelled, -ECANCELED).length, 0);
    assert_ends(expiring, -ETIMEDOUT);
    assert_true(now_ms() - start >= GLANCE_MS);

    struct ending unwatched = {0};
    assert_ok(
        xfer_recv(pair.b.agent, NULL, 0, 0, data, SHORT_LENGTH, NOTING(&unwatched, .deadline_ms = 1), NULL));
    assert_soon(unwatched.count == 1);
    assert_status(unwatched.result.status, -ETIMEDOUT);

    send_pattern(pair.a.peer, 1, SHORT_LENGTH);
    expect_pattern(pair.b, 1, SHORT_LENGTH);
    assert_blank(data, SHORT_LENGTH);
    pair_close(&pair);
}

TEST(a_receive_that_keeps_its_match_is_cancelled_only_before_it)
{
    const uint64_t length = 16 * MIB;
    const xfer_options *keeping = OPTIONS(.flags = XFER_KEEP_MATCH);
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
    unsigned char *sent = buffer_patterned(length, 1), *room = buffer_new(length);
    xfer_request *receive = post_recv(pair.a, 1, room, length, keeping);
    assert_ok(xfer_cancel(receive));
    assert_ends(receive, -ECANCELED);

    /* The receiver makes no progress between the match and the cancel, so the payload is still to come. */
    xfer_request *send = post_send(pair.b.peer, 1, sent, length, NULL);
    await_message(pair.a, 1, NULL);
    receive = post_recv(pair.a, 1, room, length, keeping);
    assert_ok(xfer_cancel(receive));
    assert_done(receive);
    assert_pattern(room, length, 1, 0);
    assert_soon(xfer_progress(pair.a.agent, 0) >= 0 && xfer_wait(send, 0, NULL) == 0);
    pair_close(&pair);
}

TEST(a_cancelled_or_expired_send_is_withdrawn)
{
    struct pair pair = pair_open(NULL, NULL);
    unsigned char *data = buffer_patterned(LONG_LENGTH, 9);
    xfer_request *cancelled = post_send(pair.a.peer, 1, data, LONG_LENGTH, NULL);
    await_message(pair.b, 1, NULL);
    assert_ok(xfer_cancel(cancelled));
    assert_ends(cancelled, -ECANCELED);
    assert_ends(post_send(pair.a.peer, 1, data, LONG_LENGTH, OPTIONS(.deadline_ms = GLANCE_MS)), -ETIMEDOUT);
    buffer_free(data);

    pair_exchange(&pair);
    send_pattern(pair.a.peer, 1, LONG_LENGTH);
    expect_pattern(pair.b, 1, LONG_LENGTH);
    pair_close(&pair);
}

TEST(a_cancel_or_deadline_after_the_end_changes_nothing)
{
    struct ending ending = {0};
    struct pair pair = pair_open(NULL, NULL);
    send_pattern(pair.a.peer, 1, 0);
    await_message(pair.b, 1, NULL);
    xfer_request *request = post_recv(pair.b, 1, NULL, 0, NOTING(&ending, .deadline_ms = GLANCE_MS / 2));
    assert_soon(ending.count == 1);
    sleep_ms(GLANCE_MS);
    assert_ok(xfer_cancel(request));
    assert_done(request);
    assert_int_equal(ending.count, 1);
    pair_close(&pair);
}

TEST(a_cancelled_transfer_gives_its_buffer_back_and_spares_others)
{
    struct arena arena = arena_open(8 * MIB, NULL);
    xfer_entry long_one = arena_entry(&arena, 0, 0, 7 * MIB),
               other = arena_entry(&arena, 7 * MIB, 7 * MIB, MIB);
    EACH_DIRECTION (direction) {
        arena_prepare(&arena, direction);
        xfer_request *cancelled = post_rma(direction, long_one, NULL);
        xfer_request *spared = post_rma(direction, other, NULL);
        assert_ok(xfer_cancel(cancelled));
        int status = xfer_wait(cancelled, PATIENCE_MS, NULL);
        if (status == 0)
            arena_take(&arena, direction, long_one);
        else
            assert_status(status, -ECANCELED);
        buffer_blank(arena.near, long_one.length);
        assert_done(spared);
        arena_take(&arena, direction, other);
        pair_exchange(&arena.pair);
        assert_blank(arena.near, long_one.length);
    }
    pair_close(&arena.pair);
}

TEST(wait_any_refuses_a_handle_that_is_gone)
{
    struct side side = {.agent = agent_open(NULL)};
    xfer_request *request = post_recv(side, 1, NULL, 0, NULL);
    size_t index;
    assert_ok(xfer_cancel(request));
    assert_ends(request, -ECANCELED);
    assert_status(xfer_wait_any(&request, 1, 0, &index, NULL), -EBADF);
    assert_int_equal(index, 1);
    assert_int_equal(agent_info(side.agent).requests, 0);
    agent_close(side.agent);
}
