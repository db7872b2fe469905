/* Counters of agents, peers and links. */
#include "conformance/fixtures.h"

#define OF(side, ...) COUNTED((side).agent, (side).peer, __VA_ARGS__)
#define TOTAL(side, ...) COUNTED((side).agent, NULL, __VA_ARGS__)

/* For a side whose agent has one peer. */
static void assert_moved(struct side side, xfer_counter like, uint64_t operations, uint64_t bytes)
{
    for (int of_peer = 0; of_peer < 2; of_peer++) {
        like.name = "operations";
        assert_int_equal(counter_sum(side.agent, of_peer ? side.peer : NULL, like), operations);
        like.name = "bytes";
        assert_int_equal(counter_sum(side.agent, of_peer ? side.peer : NULL, like), bytes);
    }
}

static bool is_packed(const char *method)
{
    return strcmp(method, "ring") == 0 || strcmp(method, "served") == 0;
}

static const char *operation_of(unsigned direction)
{
    return direction == XFER_READ ? "get" : "put";
}

TEST(both_sides_count_messages_by_method)
{
    EACH_PROTOCOL (length) {
        struct pair pair = pair_open(NULL, NULL);
        unsigned char *data = buffer_new(length);
        xfer_request *send = post_send(pair.a.peer, 1, buffer_patterned(length, 1), length, NULL);
        const char *received = assert_done(post_recv(pair.b, 1, data, length, NULL)).method;
        const char *sent = assert_done(send).method;
        assert_moved(pair.a, (xfer_counter){.operation = "send", .method = sent}, 1, length);
        assert_moved(pair.b, (xfer_counter){.operation = "receive", .method = received}, 1, length);
        assert_moved(pair.a, (xfer_counter){0}, 1, length);
        assert_moved(pair.b, (xfer_counter){0}, 1, length);
        assert_int_equal(OF(pair.b, "latency_ns_bucket", .operation = "receive", .below_ns = UINT64_MAX),
                         length == LONG_LENGTH);
        assert_true(peer_info(pair.a.peer).bytes_sent == length && peer_info(pair.a.peer).messages_sent == 1);
        assert_true(peer_info(pair.b.peer).bytes_received == length &&
                    peer_info(pair.b.peer).messages_received == 1);
        pair_close(&pair);
    }
}

TEST(an_owner_counts_the_transfers_that_it_serves)
{
    const uint64_t length = 3 * MIB + 5; /* several frames, and several read requests */
    EACH_DIRECTION (direction) {
        struct arena arena = arena_open(length, NULL);
        struct side a = arena.pair.a, b = arena.pair.b;
        const char *operation = operation_of(direction);
        const char *method = assert_done(post_rma(direction, arena_entry(&arena, 0, 0, length), NULL)).method;
        uint64_t served = is_packed(method) ? length : 0;
        assert_soon(OF(b, "link_bytes", .method = "stream") == OF(a, "link_bytes", .method = "stream"));
        assert_moved(a, (xfer_counter){.operation = operation, .role = "initiator", .method = method}, 1,
                     length);
        assert_moved(a, (xfer_counter){0}, 1, length);
        assert_moved(b, (xfer_counter){.operation = operation, .role = "owner", .method = method},
                     served != 0, served);
        assert_moved(b, (xfer_counter){0}, served != 0, served);
        xfer_peer_info initiator = peer_info(a.peer), owner = peer_info(b.peer);
        assert_int_equal(direction == XFER_READ ? initiator.bytes_read : initiator.bytes_written, length);
        assert_int_equal(direction == XFER_READ ? owner.bytes_read_by_peer : owner.bytes_written_by_peer,
                         served);
        assert_int_equal(TOTAL(a, "errors") + TOTAL(b, "refusals"), 0);
        /* Whether a peer's GPU memory can be mapped shows only on trying. */
        assert_int_equal(TOTAL(a, "fallbacks"), TOTAL(a, "fallbacks", .method = "ipc"));
        pair_close(&arena.pair);
    }
}

TEST(an_atomic_and_a_notice_count_and_a_signal_does_not)
{
    struct pair pair = pair_open(NULL, NULL);
    uint64_t words[3] = {0};
    xfer_region *local = region_register(pair.a.agent, words, 8, NULL);
    xfer_region *remote = region_import(pair.a.peer, region_register(pair.b.agent, words + 1, 16, NULL));
    const char *method = word_update(remote, 0, 4, XFER_SUM, 1, 0).method;
    assert_done(
        post_rma(XFER_READ, (xfer_entry){local, 0, remote, 0, 8},
                 OPTIONS(.signal = remote, .signal_offset = 8, .notice = "done", .notice_length = 4)));
    await_message(pair.b, 0, NULL);
    assert_moved(pair.a, (xfer_counter){.operation = "atomic", .role = "initiator", .method = method}, 1, 4);
    assert_moved(pair.b, (xfer_counter){.operation = "atomic", .role = "owner", .method = method}, 1, 4);
    assert_moved(pair.a, (xfer_counter){.operation = "get"}, 1, 8);
    assert_moved(pair.a, (xfer_counter){.operation = "send", .method = "eager"}, 1, 4);
    assert_moved(pair.b, (xfer_counter){.operation = "receive", .method = "eager"}, 1, 4);
    pair_close(&pair);
}

TEST(errors_refusals_and_fallbacks_are_counted_by_cause)
{
    struct arena arena = arena_open(SHORT_LENGTH, NULL);
    struct side a = arena.pair.a, b = arena.pair.b, anyone = {.agent = a.agent};
    assert_ok(xfer_region_close(arena.target, PATIENCE_MS));
    EACH_DIRECTION (direction)
        assert_ends(post_rma(direction, arena_entry(&arena, 0, 0, SHORT_LENGTH), NULL), -ESTALE);
    assert_ends(post_recv(a, 1, NULL, 0, OPTIONS(.deadline_ms = 1)), -ETIMEDOUT);
    assert_ends(post_recv(anyone, 1, NULL, 0, OPTIONS(.deadline_ms = 1)), -ETIMEDOUT);
    assert_status(xfer_put(arena.local, 1, arena.remote, 0, SHORT_LENGTH, NULL, NULL), -ERANGE);

    assert_int_equal(OF(a, "errors", .cause = "ESTALE"), 2);
    assert_int_equal(OF(a, "errors", .cause = "ETIMEDOUT"), 1);
    assert_int_equal(TOTAL(a, "errors", .cause = "ETIMEDOUT"), 2);
    assert_int_equal(TOTAL(a, "errors"), 4);
    assert_int_equal(OF(b, "refusals", .cause = "ESTALE"), 2);
    assert_int_equal(TOTAL(a, "operations") + TOTAL(b, "operations") + TOTAL(b, "errors"), 0);
    /* Only the owner says why, so a method that does without it gives up first. */
    if (uses_native_network())
        assert_int_equal(OF(a, "fallbacks", .method = "native"), 2);
    else if (strcmp(tested_rma(), "served") == 0)
        assert_int_equal(OF(a, "fallbacks"), 0);
    else if (testing_provider("shm") && buffer_memory() == XFER_MEMORY_HOST)
        assert_int_equal(OF(a, "fallbacks", .method = "cma"), 2);
    pair_close(&arena.pair);
}

TEST(the_histogram_holds_the_time_of_each_result)
{
    struct arena arena = arena_open(MIB, NULL);
    uint64_t times[8], sum = 0;
    for (size_t i = 0; i < COUNT_OF(times); i++)
        sum += times[i] =
            assert_done(post_rma(XFER_READ, arena_entry(&arena, 0, 0, MIB >> 2 * i), NULL)).nanoseconds;
    assert_int_equal(OF(arena.pair.a, "latency_ns_sum", .operation = "get"), sum);
    for (uint64_t bound = 256; bound < 20 * 1000000000ULL; bound *= 2) {
        uint64_t below = 0;
        for (size_t i = 0; i < COUNT_OF(times); i++)
            below += times[i] < bound;
        assert_int_equal(TOTAL(arena.pair.a, "latency_ns_bucket", .operation = "get", .below_ns = bound),
                         below);
    }
    assert_int_equal(TOTAL(arena.pair.a, "latency_ns_bucket", .below_ns = UINT64_MAX), COUNT_OF(times));
    pair_close(&arena.pair);
}

TEST(links_count_packets_and_native_operations)
{
    struct arena arena = arena_open(LONG_LENGTH, NULL);
    struct side a = arena.pair.a, b = arena.pair.b;
    const char *method =
        assert_done(post_rma(XFER_READ, arena_entry(&arena, 0, 0, LONG_LENGTH), NULL)).method;
    uint64_t packed = strcmp(method, "served") ? 0 : LONG_LENGTH;
    assert_int_equal(OF(a, "link_bytes", .operation = "get", .method = "native"),
                     strcmp(method, "native") ? 0 : LONG_LENGTH);
    packed -= OF(a, "link_bytes", .operation = "receive", .method = "stream");
    assert_in_range(OF(a, "link_bytes", .operation = "receive", .method = "packet"), packed,
                    packed + 16 * KIB);
    assert_in_range(OF(b, "link_bytes", .operation = "send", .method = "packet"), packed, packed + 16 * KIB);
    assert_int_equal(OF(a, "link_operations") != 0, !testing_provider("shm"));
    assert_int_equal(OF(a, "link_operations", .device = "") + OF(a, "link_errors"), 0);
    pair_close(&arena.pair);
}

TEST(registered_bytes_follow_a_region)
{
    const uint64_t length = 16 * MIB; /* far more than the packets, which come and go */
    struct arena arena = arena_open(length, NULL);
    struct side b = arena.pair.b;
    bool native =
        strcmp(assert_done(post_rma(XFER_READ, arena_entry(&arena, 0, 0, 8), NULL)).method, "native") == 0;
    assert_int_equal(TOTAL(b, "registered_bytes") >= length, native);
    assert_int_equal(TOTAL(b, "pinned_bytes") + TOTAL(b, "pinned_gpu_bytes") >= length,
                     native && testing_rdma());
    assert_ok(xfer_region_close(arena.target, PATIENCE_MS));
    assert_in_range(TOTAL(b, "registered_bytes"), 0, length / 2);
    assert_in_range(TOTAL(b, "pinned_bytes") + TOTAL(b, "pinned_gpu_bytes"), 0, length / 2);
    pair_close(&arena.pair);
}

struct census {
    xfer_agent *agent;
    uint64_t last_id, peers;
};

static void note_peer(void *context, const xfer_counter *counter)
{
    struct census *census = context;
    assert_int_equal(counter->size, sizeof *counter);
    assert_true(counter->peer_id >= census->last_id);
    assert_string_equal(counter->peer, counter->peer_id ? "client" : "");
    census->peers += counter->peer_id != census->last_id;
    census->last_id = counter->peer_id;
    agent_synchronise(census->agent); /* which would hang if the lock were held */
}

TEST(totals_span_peers_and_outlive_them)
{
    xfer_agent *server = agent_open(NULL);
    struct pair pairs[2];
    for (uint64_t i = 0; i < 2; i++) {
        pairs[i] = pair_connect(agent_open(CONFIG(.name = "client")), server);
        /* The name finds the first client until the second has arrived. */
        assert_soon(agent_info(server).peers == i + 1);
        assert_ok(xfer_peer_find(server, "client", 0, &pairs[i].b.peer));
        send_pattern(pairs[i].a.peer, 1, 10 + i);
        expect_pattern(pairs[i].b, 1, 10 + i);
        assert_int_equal(OF(pairs[i].b, "bytes", .peer = "client"), 10 + i);
    }
    struct census census = {server, 0, 0};
    assert_ok(xfer_list_counters(server, NULL, note_peer, &census));
    assert_int_equal(census.peers, 2);
    assert_status(xfer_list_counters(server, pairs[0].a.peer, note_peer, NULL), -EINVAL);
    assert_status(xfer_list_counters(server, NULL, NULL, NULL), -EINVAL);

    for (int i = 0; i < 2; i++) {
        assert_ok(xfer_peer_close(pairs[i].a.peer, i ? XFER_ABORT : 0, PATIENCE_MS));
        assert_soon(peer_info(pairs[i].b.peer).status);
        assert_ok(xfer_peer_close(pairs[i].b.peer, 0, PATIENCE_MS));
        assert_status(xfer_list_counters(server, pairs[i].b.peer, note_peer, NULL), -EBADF);
        assert_int_equal(TOTAL(pairs[i].a, "peer_failures"), 0);
        agent_close(pairs[i].a.agent);
    }
    assert_int_equal(COUNTED(server, NULL, "bytes"), 21);
    assert_int_equal(COUNTED(server, NULL, "peer_failures", .cause = "ECONNRESET"), 1);
    agent_close(server);
}
