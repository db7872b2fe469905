/* How connections end: gracefully, by abort, after a count of receives, and by death. */
#include "conformance/fixtures.h"

static void assert_closed_once(struct events *events, xfer_peer *peer, int status)
{
    assert_soon(events->of[XFER_EVENT_CLOSED].count > 0);
    assert_int_equal(events->of[XFER_EVENT_CLOSED].count, 1);
    assert_ptr_equal(events->of[XFER_EVENT_CLOSED].event.peer, peer);
    assert_status(events->of[XFER_EVENT_CLOSED].event.status, status);
}

static void assert_posts_fail(struct side side, int status)
{
    xfer_request *request;
    assert_status(xfer_send(side.peer, 9, NULL, 0, NULL, &request), status);
    assert_status(
        outcome(xfer_recv(side.agent, side.peer, 9, XFER_EXACT_TAG, NULL, 0, NULL, &request), &request),
        status);
    assert_status(peer_info(side.peer).status, status);
}

TEST(a_graceful_close_is_reported_on_both_sides)
{
    struct events a_events = {0}, b_events = {0};
    struct pair pair = pair_open(RECORDING(&a_events, .name = "leaver"), RECORDING(&b_events));
    xfer_request *ours = post_recv(pair.a, 1, NULL, 0, NULL), *theirs = post_recv(pair.b, 1, NULL, 0, NULL);
    xfer_request *from_anyone = post_recv((struct side){.agent = pair.b.agent}, 1, NULL, 0, NULL);
    assert_ok(xfer_peer_close(pair.a.peer, 0, PATIENCE_MS));

    assert_ends(ours, -ECANCELED);
    assert_ends(theirs, -ESHUTDOWN);
    assert_error_names("leaver");
    assert_pending(from_anyone);
    assert_closed_once(&a_events, pair.a.peer, 0);
    assert_closed_once(&b_events, pair.b.peer, 0);
    assert_posts_fail(pair.b, -ESHUTDOWN);
    assert_string_equal(peer_info(pair.b.peer).name, "leaver");
    assert_ok(xfer_peer_close(pair.b.peer, 0, 0));
    pair_close(&pair);
    assert_true(a_events.of[XFER_EVENT_CLOSED].count == 1 && b_events.of[XFER_EVENT_CLOSED].count == 1);
}

static void note_link_failure(void *context, xfer_log_level level, const char *line)
{
    (void)level;
    *(atomic_int *)context += strstr(line, "link") && strstr(line, "failed");
}

TEST(a_graceful_close_is_no_failure_of_a_link)
{
    atomic_int failures = 0;
    const xfer_config *config = CONFIG(.on_log = note_link_failure, .log = "info", .context = &failures);
    for (int round = 0; round < 4; round++) {
        struct pair pair = pair_open(config, config);
        send_pattern(pair.a.peer, 1, SHORT_LENGTH);
        expect_pattern(pair.b, 1, SHORT_LENGTH);
        failures = 0; /* connecting may take several tries */
        assert_ok(xfer_peer_close((round % 2 ? pair.a : pair.b).peer, 0, PATIENCE_MS));
        pair_close(&pair);
        assert_int_equal(failures, 0);
    }
}

TEST(a_graceful_close_finishes_pending_transfers)
{
    struct arena arena = arena_open(4 * MIB, NULL);
    xfer_entry whole = arena_entry(&arena, 0, 0, arena.length);
    arena_prepare(&arena, XFER_WRITE);
    xfer_request *put = post_rma(XFER_WRITE, whole, OPTIONS(.notice = "!", .notice_length = 1));
    assert_ok(xfer_peer_close(arena.pair.a.peer, 0, PATIENCE_MS));
    assert_ok(xfer_wait(put, 0, NULL));
    arena_take(&arena, XFER_WRITE, whole);
    assert_int_equal(await_message(arena.pair.b, 0, NULL).sent_length, 1);
    pair_close(&arena.pair);
}

static void send_and_leave(struct process *parent)
{
    struct side side = side_dial(parent, NULL);
    for (uint64_t tag = 0; tag < 100; tag++)
        send_pattern(side.peer, tag, tag % 25 ? SHORT_LENGTH : LONG_LENGTH);
    agent_close(side.agent);
}

TEST(messages_outlive_a_sender_that_closed_and_exited)
{
    struct process *child = child_start(send_and_leave);
    char address[XFER_ADDRESS_SIZE];
    struct side side = {.agent = agent_open(NULL)};
    assert_ok(xfer_agent_address(side.agent, address));
    tell(child, address, sizeof address);
    child_finish(child);

    side.peer = await_message(side, 99, NULL).peer;
    assert_soon(peer_info(side.peer).status == -ESHUTDOWN);
    for (uint64_t tag = 0; tag < 2; tag++) {
        uint64_t length = tag ? SHORT_LENGTH : LONG_LENGTH;
        unsigned char *data = buffer_new(length);
        xfer_result claim = await_message(side, tag, OPTIONS(.flags = XFER_CLAIM));
        assert_int_equal(claim.sent_length, length);
        assert_done(post_recv(side, tag, data, length, OPTIONS(.message = claim.message)));
        assert_pattern(data, length, tag, 0);
    }
    for (uint64_t tag = 99; tag >= 2; tag--)
        expect_pattern(side, tag, tag % 25 ? SHORT_LENGTH : LONG_LENGTH);
    assert_posts_fail(side, -ESHUTDOWN);
    agent_close(side.agent);
}

TEST(a_message_that_its_closing_sender_cancelled_keeps_its_envelope)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_request *send =
        post_send(pair.a.peer, 7, buffer_new(LONG_LENGTH), LONG_LENGTH, OPTIONS(.immediate = 8));
    xfer_message *claimed = await_message(pair.b, 7, OPTIONS(.flags = XFER_CLAIM)).message;
    /* Keeps the connection open while the receiver tries to fetch the message. */
    xfer_request *last = post_send(pair.a.peer, 9, buffer_new(LONG_LENGTH), LONG_LENGTH, NULL);
    assert_ok(xfer_cancel(send));
    assert_ends(send, -ECANCELED);
    assert_ok(xfer_peer_close(pair.a.peer, 0, PATIENCE_MS));
    assert_done(last);

    xfer_result result = assert_ends(post_recv(pair.b, 0, NULL, 0, OPTIONS(.message = claimed)), -ECANCELED);
    assert_ptr_equal(result.peer, pair.b.peer);
    assert_int_equal(result.tag, 7);
    assert_int_equal(result.immediate, 8);
    pair_close(&pair);
}

TEST(an_abort_ends_the_requests_of_both_sides)
{
    struct events a_events = {0}, b_events = {0};
    struct pair pair = pair_open(RECORDING(&a_events), RECORDING(&b_events));
    xfer_request *ours = post_send(pair.a.peer, 1, buffer_new(LONG_LENGTH), LONG_LENGTH, NULL);
    xfer_request *theirs = post_send(pair.b.peer, 1, buffer_new(LONG_LENGTH), LONG_LENGTH, NULL);
    xfer_request *receive = post_recv(pair.b, 2, NULL, 0, NULL);
    pair_exchange(&pair);
    assert_ok(xfer_peer_close(pair.a.peer, XFER_ABORT, PATIENCE_MS));

    assert_ends(ours, -ECANCELED);
    assert_ends(theirs, -ECONNRESET);
    assert_ends(receive, -ECONNRESET);
    assert_closed_once(&a_events, pair.a.peer, -ECANCELED);
    assert_closed_once(&b_events, pair.b.peer, -ECONNRESET);
    assert_posts_fail(pair.b, -ECONNRESET);
    pair_close(&pair);
}

TEST(a_close_that_runs_out_of_time_aborts)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_request *unmatched = post_send(pair.a.peer, 1, NULL, 0, OPTIONS(.flags = XFER_SYNC));
    int status = xfer_peer_close(pair.a.peer, 0, GLANCE_MS);
    /* On a busy machine the peer may be late to confirm the abort. */
    if (status == -EBUSY)
        status = xfer_peer_close(pair.a.peer, 0, PATIENCE_MS);
    assert_status(status, -ETIMEDOUT);
    assert_ends(unmatched, -ECANCELED);
    assert_soon(peer_info(pair.b.peer).status == -ECONNRESET);
    pair_close(&pair);
}

TEST(a_closed_peer_cannot_reach_memory)
{
    struct arena arena = arena_open(4096, NULL);
    xfer_request *request;
    assert_done(post_rma(XFER_WRITE, arena_entry(&arena, 0, 0, 4096), NULL));
    arena_prepare(&arena, XFER_WRITE);
    assert_ok(xfer_peer_close(arena.pair.b.peer, XFER_ABORT, PATIENCE_MS));
    assert_status(outcome(xfer_put(arena.local, 0, arena.remote, 0, 4096, NULL, &request), &request),
                  -ECONNRESET);
    assert_nothing_else_moved(&arena, XFER_WRITE);
    assert_ok(xfer_region_close(arena.remote, 0));
    pair_close(&arena.pair);
}

static void deliver(struct pair *pair, int messages)
{
    for (int i = 0; i < messages; i++) {
        assert_ok(peer_info(pair->b.peer).status);
        send_pattern(pair->a.peer, 1, SHORT_LENGTH);
        expect_pattern(pair->b, 1, SHORT_LENGTH);
    }
}

static void close_after(uint64_t receives, unsigned flags, int still_to_come)
{
    struct events a_events = {0}, b_events = {0};
    struct pair pair = pair_open(RECORDING(&a_events), RECORDING(&b_events));
    deliver(&pair, 2);
    assert_status(xfer_peer_close_after(pair.b.peer, 1, XFER_FROM_START), -EINVAL);
    assert_ok(xfer_peer_close_after(pair.b.peer, receives, flags));
    if (still_to_come)
        assert_status(xfer_peer_close_after(pair.b.peer, 5, 0), -EALREADY);
    deliver(&pair, still_to_come);
    assert_closed_once(&a_events, pair.a.peer, 0);
    assert_closed_once(&b_events, pair.b.peer, 0);
    assert_int_equal(peer_info(pair.b.peer).messages_received, 2 + still_to_come);
    assert_posts_fail(pair.a, -ESHUTDOWN);
    pair_close(&pair);
}

TEST(close_after_counts_from_now)
{
    close_after(3, 0, 3);
}

TEST(close_after_counts_from_the_start)
{
    close_after(3, XFER_FROM_START, 1);
}

TEST(close_after_a_count_just_reached_closes_now)
{
    close_after(2, XFER_FROM_START, 0);
}

static void await_death(struct process *parent)
{
    char address[XFER_ADDRESS_SIZE];
    struct side side = side_accept(parent, CONFIG(.name = "victim"));
    region_register(side.agent, buffer_new(LONG_LENGTH), LONG_LENGTH, ACCESS(.name = "memory"));
    send_pattern(side.peer, 1, SHORT_LENGTH);
    assert_ok(xfer_agent_address(side.agent, address));
    tell(parent, address, sizeof address);
    sleep_forever();
}

TEST(a_killed_peer_ends_its_requests_and_no_others)
{
    char address[XFER_ADDRESS_SIZE];
    struct events events = {0};
    struct process *child = child_start(await_death);
    struct side side = side_dial(child, RECORDING(&events));
    struct pair living = pair_connect(side.agent, agent_open(NULL));
    unsigned char *data = buffer_new(LONG_LENGTH);
    xfer_region *local = region_register(side.agent, data, LONG_LENGTH, NULL);
    xfer_entry entry = {local, 0, region_find(side.peer, "memory"), 0, LONG_LENGTH};
    hear(child, address, sizeof address);
    await_message(side, 1, NULL);
    assert_done(post_rma(XFER_WRITE, entry, NULL));

    child_freeze(child);
    xfer_request *failing[] = {
        post_recv(side, 2, NULL, 0, NULL),
        post_send(side.peer, 3, data, LONG_LENGTH, NULL),
        post_send(side.peer, 4, data, 1, OPTIONS(.flags = XFER_SYNC)),
    };
    xfer_request *put = post_rma(XFER_WRITE, entry, NULL);
    xfer_request *from_anyone = post_recv((struct side){.agent = side.agent}, 2, NULL, 0, NULL);
    bool direct = testing_passive_target();
    if (direct)
        assert_done(put);
    child_kill(child);
    if (!direct)
        assert_ends(put, -ECONNRESET);
    for (size_t i = 0; i < COUNT_OF(failing); i++) {
        assert_ptr_equal(assert_ends(failing[i], -ECONNRESET).peer, side.peer);
        assert_error_names("victim");
    }
    assert_closed_once(&events, side.peer, -ECONNRESET);
    assert_contains(events.of[XFER_EVENT_CLOSED].text, "victim");
    assert_posts_fail(side, -ECONNRESET);
    assert_status(xfer_get(local, 0, entry.remote, 0, 1, NULL, NULL), -ECONNRESET);
    assert_status(xfer_region_find(side.peer, "more", PATIENCE_MS, &entry.remote), -ECONNRESET);
    expect_pattern(side, 1, SHORT_LENGTH);

    send_pattern(living.b.peer, 2, 0);
    assert_ptr_equal(assert_done(from_anyone).peer, living.a.peer);
    assert_ok(xfer_peer_close(side.peer, 0, PATIENCE_MS));
    assert_status(xfer_connect_address(side.agent, address, sizeof address, PATIENCE_MS, &side.peer),
                  -EHOSTUNREACH);
    assert_ok(xfer_region_close(local, PATIENCE_MS));
    pair_exchange(&living);
    pair_close(&living);
}

struct letter {
    struct pair pair;
    atomic_int read;
};

static void receive_once_the_sender_has_left(void *context, const xfer_result *result)
{
    struct letter *letter = context;
    assert_ok(xfer_peer_close_after(letter->pair.a.peer, 0, 0));
    assert_soon(xfer_progress(letter->pair.b.agent, 0) >= 0 && peer_info(result->peer).status == -ESHUTDOWN);
    expect_pattern(letter->pair.b, 1, LONG_LENGTH);
    letter->read++;
}

TEST(a_callback_may_wait_for_the_message_of_a_sender_that_closes)
{
    struct letter letter = {.pair = pair_open(NULL, NULL)};
    assert_ok(xfer_set_handler(letter.pair.b.agent, 5, receive_once_the_sender_has_left, &letter));
    send_pattern(letter.pair.a.peer, 1, LONG_LENGTH);
    assert_ok(xfer_send(letter.pair.a.peer, 0, NULL, 0, OPTIONS(.channel = 5), NULL));
    assert_soon(letter.read);
    pair_close(&letter.pair);
}

TEST(a_long_notice_outlives_a_close_that_began_before_it)
{
    static char notice[XFER_MAX_NOTICE] = "first";
    struct arena arena = arena_open(4 * MIB, NULL);
    unsigned char *received = buffer_new(sizeof notice);
    xfer_request *put = post_rma(XFER_WRITE, arena_entry(&arena, 0, 0, arena.length),
                                 OPTIONS(.notice = notice, .notice_length = sizeof notice));
    assert_ok(xfer_peer_close(arena.pair.a.peer, 0, PATIENCE_MS));
    assert_done(put);
    assert_done(post_recv(arena.pair.b, 0, received, sizeof notice, NULL));
    assert_bytes(received, notice, sizeof notice);
    pair_close(&arena.pair);
}
