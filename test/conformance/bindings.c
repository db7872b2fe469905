/* The calls with which a language binding avoids blocking, and leaves lifetimes to a garbage collector. */
#include "conformance/fixtures.h"

TEST(a_poll_keeps_the_handle_and_the_reason)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_request *request = post_recv(pair.b, 1, NULL, 0, NULL);
    assert_status(xfer_poll(request, 0), -EINPROGRESS);
    assert_status(xfer_poll(request, GLANCE_MS), -EINPROGRESS);
    send_pattern(pair.a.peer, 1, 77);
    for (int i = 0; i < 2; i++) {
        assert_status(xfer_poll(NULL, 0), -EINVAL);
        assert_status(xfer_poll(request, PATIENCE_MS), -EMSGSIZE);
        assert_error_names("77");
    }
    assert_int_equal(assert_ends(request, -EMSGSIZE).sent_length, 77);
    assert_status(xfer_poll(request, 0), -EBADF);
    pair_close(&pair);
}

TEST(a_search_for_a_region_can_be_a_request)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_region *found = NULL, *never = NULL;
    xfer_request *request;
    char name[] = "late";
    assert_ok(xfer_region_find_start(pair.a.peer, name, &found, NULL, &request));
    name[0] = 'g';
    assert_pending(request);
    region_register(pair.b.agent, buffer_new(64), 64, ACCESS(.name = "late"));
    assert_done(request);
    assert_int_equal(region_info(found).length, 64);

    assert_ok(
        xfer_region_find_start(pair.a.peer, name, &never, OPTIONS(.deadline_ms = slowed(500)), &request));
    assert_ends(request, -ENOENT);
    assert_error_names("gate");
    assert_ok(xfer_region_find_start(pair.a.peer, name, &never, NULL, &request));
    assert_ok(xfer_cancel(request));
    assert_ends(request, -ECANCELED);
    assert_status(xfer_region_find_start(pair.a.peer, "", &never, NULL, &request), -EINVAL);
    assert_null(never);
    assert_ok(xfer_region_find_start(pair.a.peer, NULL, &found, NULL, &request));
    assert_done(request);
    assert_int_equal(region_info(found).length, UINT64_MAX);
    pair_close(&pair);
}

TEST(a_wait_for_a_signal_can_be_a_request)
{
    struct pair pair = pair_open(NULL, NULL);
    struct ending ending = {0};
    xfer_region *words;
    xfer_request *request, *of_peer;
    void *address;
    assert_ok(xfer_allocate(pair.b.agent, 16, NULL, &address, &words));
    xfer_region *remote = region_import(pair.a.peer, words);
    assert_ok(xfer_signal_wait_start(words, 8, 5, NULL, NOTING(&ending), NULL));
    word_update(remote, 8, 8, XFER_SUM, 4, 0);
    sleep_ms(GLANCE_MS);
    assert_int_equal(ending.count, 0);
    word_update(remote, 8, 8, XFER_SUM, 2, 0);
    assert_soon(ending.count);
    assert_true(ending.result.status == 0 && ending.result.previous == 6);

    assert_ok(xfer_signal_wait_start(words, 8, 7, NULL, OPTIONS(.deadline_ms = 1), &request));
    assert_int_equal(assert_ends(request, -ETIMEDOUT).previous, 6);
    assert_status(xfer_signal_wait_start(words, 16, 1, NULL, NULL, &request), -ERANGE);
    assert_ok(xfer_signal_wait_start(words, 0, 1, NULL, NULL, &request));
    assert_ok(xfer_signal_wait_start(words, 0, 1, pair.b.peer, NULL, &of_peer));
    assert_ok(xfer_peer_close(pair.a.peer, 0, PATIENCE_MS));
    assert_ends(of_peer, -ESHUTDOWN);
    assert_ok(xfer_region_close(words, PATIENCE_MS));
    assert_ends(request, -ESTALE);
    pair_close(&pair);
}

TEST(a_connect_by_address_can_be_a_request)
{
    xfer_agent *a = agent_open(NULL), *b = agent_open(NULL);
    unsigned char address[XFER_ADDRESS_SIZE];
    xfer_request *request;
    assert_ok(xfer_agent_address(b, address));
    assert_status(xfer_connect_address_start(a, address, 3, NULL, &request), -EINVAL);
    assert_ok(xfer_connect_address_start(a, address, sizeof address, NULL, &request));
    xfer_peer *peer = assert_done(request).peer;
    assert_string_equal(peer_info(peer).name, agent_info(b).name);
    assert_ok(xfer_peer_close(peer, 0, PATIENCE_MS));
    assert_ok(xfer_agent_close(a, 0, PATIENCE_MS));
    agent_close(b);
}

TEST(releasing_the_peer_of_a_result_disconnects_nobody)
{
    struct pair pair = pair_open(NULL, NULL);
    send_pattern(pair.b.peer, 1, 0);
    assert_ok(xfer_peer_release(assert_done(post_recv(pair.a, 1, NULL, 0, NULL)).peer, 0));
    assert_ok(xfer_peer_release(pair.b.peer, 0));
    pair_exchange(&pair);

    send_pattern(pair.a.peer, 2, 0);
    assert_ok(xfer_peer_close(pair.a.peer, 0, PATIENCE_MS));
    assert_soon(peer_info(pair.b.peer).status);
    assert_ok(xfer_peer_release(pair.b.peer, 0));
    xfer_peer *sender = assert_done(post_recv((struct side){pair.b.agent, NULL}, 2, NULL, 0, NULL)).peer;
    assert_ptr_equal(sender, pair.b.peer);
    assert_ok(xfer_peer_release(sender, 0));
    assert_soon(xfer_peer_set_context(sender, NULL) == -EBADF);
    assert_ok(xfer_agent_close(pair.b.agent, 0, PATIENCE_MS));
    agent_close(pair.a.agent);
}

TEST(only_a_forced_release_stands_for_a_connect)
{
    struct pair pair = pair_open(NULL, NULL);
    assert_ok(xfer_peer_release(pair.a.peer, 0));
    assert_status(xfer_agent_close(pair.a.agent, 0, 0), -EBUSY);
    assert_ok(xfer_peer_release(pair.a.peer, XFER_FORCE));
    assert_ok(xfer_agent_close(pair.a.agent, 0, PATIENCE_MS));
    agent_close(pair.b.agent);
}

TEST(kept_memory_outlives_its_region_and_its_agent)
{
    xfer_agent *agent = agent_open(NULL);
    xfer_allocation *kept, *freed_first;
    xfer_region *region, *other;
    char *text, *other_text;
    assert_ok(xfer_allocate(agent, 5, NULL, (void **)&text, &region));
    assert_ok(xfer_allocate(agent, 5, NULL, (void **)&other_text, &other));
    assert_ok(xfer_allocation_keep(region, &kept));
    assert_status(xfer_allocation_keep(region, &freed_first), -EALREADY);
    assert_status(xfer_allocation_keep(region_register(agent, text, 5, NULL), &freed_first), -EINVAL);
    assert_ok(xfer_allocation_keep(other, &freed_first));
    assert_ok(xfer_allocation_free(freed_first));
    memcpy(text, memcpy(other_text, "kept", 5), 5);
    agent_close(agent);
    assert_string_equal(text, "kept");
    assert_ok(xfer_allocation_free(kept));
    assert_status(xfer_allocation_free(kept), -EBADF);
}
