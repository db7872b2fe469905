/* Flow control: what a receiver that posts nothing will hold, and what still gets past it. */
#include "base/limits.h"
#include "conformance/fixtures.h"

#define LIMIT (256 * KIB)
#define PIECE (2 * KIB)
#define PIECES (4 * LIMIT / PIECE)

/* Sends more than the limit, and returns how many sends ended with no receive. */
static size_t flood(struct pair *pair, xfer_request **sends)
{
    size_t ended = 0;
    unsigned char *data = buffer_patterned(PIECES * PIECE, 1);
    for (size_t i = 0; i < PIECES; i++)
        sends[i] = post_send(pair->a.peer, i, data + i * PIECE, PIECE, NULL);
    await_message(pair->b, PIECES - 1, NULL);
    pair_exchange(pair);
    for (size_t i = 0; i < PIECES; i++) {
        int status = xfer_wait(sends[i], 0, NULL);
        if (status == -EINPROGRESS)
            continue;
        assert_ok(status);
        sends[i] = NULL;
        ended++;
    }
    return ended;
}

static void drain(struct pair *pair, xfer_request **sends)
{
    unsigned char *data = buffer_new(PIECES * PIECE);
    for (size_t i = 0; i < PIECES; i++) {
        xfer_request *receive;
        assert_ok(xfer_recv(pair->b.agent, NULL, 0, 0, data + i * PIECE, PIECE, NULL, &receive));
        assert_int_equal(assert_done(receive).tag, i);
    }
    assert_pattern(data, PIECES * PIECE, 1, 0);
    for (size_t i = 0; i < PIECES; i++)
        if (sends[i])
            assert_done(sends[i]);
    pair_exchange(pair);
}

TEST(a_receiver_holds_no_more_than_its_limit_and_gives_credit_back)
{
    xfer_request *sends[PIECES];
    struct pair pair = pair_open(NULL, CONFIG(.unexpected_limit = LIMIT));
    for (int round = 0; round < 3; round++) {
        assert_in_range(flood(&pair, sends) * PIECE, LIMIT / 4, LIMIT);
        drain(&pair, sends);
    }
    pair_close(&pair);
}

TEST(a_flood_holds_up_nothing_else)
{
    xfer_request *sends[PIECES];
    struct pair pair = pair_open(NULL, CONFIG(.unexpected_limit = LIMIT));
    unsigned char *far = buffer_new(PIECE), *notice = buffer_new(4);
    xfer_region *local = region_register(pair.a.agent, buffer_patterned(PIECE, 2), PIECE, NULL);
    flood(&pair, sends);

    region_register(pair.b.agent, far, PIECE, ACCESS(.name = "late"));
    xfer_request *noticed = post_recv(pair.b, 0, notice, 4, OPTIONS(.channel = 1));
    assert_done(post_rma(XFER_WRITE, (xfer_entry){local, 0, region_find(pair.a.peer, "late"), 0, PIECE},
                         OPTIONS(.channel = 1, .notice = "done", .notice_length = 4)));
    assert_done(noticed);
    assert_bytes(notice, "done", 4);
    assert_pattern(far, PIECE, 2, 0);
    send_pattern(pair.a.peer, PIECES, PIECE);
    expect_pattern(pair.b, PIECES, PIECE);
    drain(&pair, sends);
    pair_close(&pair);
}

static void note_warning(void *context, xfer_log_level level, const char *line)
{
    *(atomic_int *)context += level == XFER_LOG_WARN && strstr(line, "receives their notices");
}

TEST(a_get_whose_notice_is_not_received_says_why_it_is_pending)
{
    xfer_request *sends[PIECES];
    atomic_int warnings = 0;
    struct pair pair =
        pair_open(CONFIG(.on_log = note_warning, .context = &warnings), CONFIG(.unexpected_limit = LIMIT));
    unsigned char *notice = buffer_new(PIECE), text[PIECE] = "done";
    xfer_region *local = region_register(pair.a.agent, buffer_new(PIECE), PIECE, NULL);
    xfer_region *remote =
        region_import(pair.a.peer, region_register(pair.b.agent, buffer_new(PIECE), PIECE, NULL));
    flood(&pair, sends);
    assert_string_equal(peer_info(pair.a.peer).waiting, "");

    xfer_request *get = post_rma(XFER_READ, (xfer_entry){local, 0, remote, 0, PIECE},
                                 OPTIONS(.channel = 1, .notice = text, .notice_length = sizeof text));
    assert_soon(warnings == 1);
    assert_pending(get);
    assert_contains(peer_info(pair.a.peer).waiting, "XFER_UNEXPECTED");
    assert_done(post_recv(pair.b, 0, notice, PIECE, OPTIONS(.channel = 1)));
    assert_done(get);
    assert_string_equal(peer_info(pair.a.peer).waiting, "");
    drain(&pair, sends);
    pair_close(&pair);
    assert_int_equal(warnings, 1);
}

TEST(too_many_unmatched_sends_are_refused_on_their_channel_only)
{
    const uint64_t unmatched_max = PENDING_SENDS_PER_CHANNEL;
    struct pair pair = pair_open(NULL, CONFIG(.unexpected_limit = LIMIT));
    uint64_t accepted = 0;
    int status = 0;
    while (accepted < 2 * unmatched_max &&
           (status = xfer_send(pair.a.peer, accepted, NULL, 0, NULL, NULL)) == 0)
        accepted++;
    assert_status(status, -EAGAIN);
    assert_true(accepted >= unmatched_max);
    pair_exchange(&pair);

    xfer_request *last = NULL;
    for (uint64_t i = 0; i < accepted; i++)
        assert_ok(xfer_recv(pair.b.agent, NULL, 0, 0, NULL, 0, NULL, i == accepted - 1 ? &last : NULL));
    assert_int_equal(assert_done(last).tag, accepted - 1);
    assert_no_message(pair.b, 0);
    pair_exchange(&pair);
    send_pattern(pair.a.peer, 1, SHORT_LENGTH);
    expect_pattern(pair.b, 1, SHORT_LENGTH);
    pair_close(&pair);
}

TEST(a_send_that_expects_more_leaves_even_if_none_follows)
{
    struct pair pair = pair_open(NULL, NULL);
    unsigned char *sent = buffer_patterned(PIECE, 1), *received = buffer_new(PIECE);
    pair_exchange(&pair);
    xfer_request *send = post_send(pair.a.peer, 1, sent, PIECE, OPTIONS(.flags = XFER_MORE));
    assert_done(post_recv(pair.b, 1, received, PIECE, NULL));
    assert_pattern(received, PIECE, 1, 0);
    assert_done(send);
    pair_close(&pair);
}

TEST(a_first_send_leaves_at_once_even_after_receives_that_returned_credit)
{
    enum { COUNT = 12, LENGTH = 2 * KIB };
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL, .unexpected_limit = 64 * KIB), NULL);
    static char bytes[LENGTH], room[LENGTH];
    for (int i = 0; i < COUNT; i++)
        assert_ok(xfer_send(pair.b.peer, i, bytes, LENGTH, NULL, NULL));
    await_message(pair.a, COUNT - 1, NULL);
    for (int i = 0; i < COUNT; i++)
        assert_ok(xfer_recv(pair.a.agent, pair.a.peer, i, XFER_EXACT_TAG, room, LENGTH, NULL, NULL));
    assert_ok(xfer_send(pair.a.peer, 1, NULL, 0, NULL, NULL));
    assert_ok(xfer_wait(post_recv(pair.b, 1, NULL, 0, NULL), PATIENCE_MS, NULL));
    agent_close(pair.a.agent);
    agent_close(pair.b.agent);
}

TEST(long_eager_messages_reach_more_peers_than_there_are_bulk_rings)
{
    enum { PEERS = SHM_BULK_LEASES + 2, LENGTH = SHM_EAGER_MAX };
    if (!testing_provider("shm"))
        return;
    struct pair pairs[PEERS];
    xfer_request *sends[PEERS];
    xfer_agent *hub = agent_open(NULL);
    unsigned char *sent = buffer_patterned(LENGTH, 3);
    for (size_t i = 0; i < PEERS; i++)
        pairs[i] = pair_connect(hub, agent_open(NULL));
    for (size_t i = 0; i < PEERS; i++)
        sends[i] = post_send(pairs[i].a.peer, i, sent, LENGTH, NULL);
    for (size_t i = 0; i < PEERS; i++) {
        unsigned char *received = buffer_new(LENGTH);
        assert_done(post_recv(pairs[i].b, i, received, LENGTH, NULL));
        assert_pattern(received, LENGTH, 3, 0);
    }
    assert_string_equal(assert_done(sends[0]).method, "eager");
    for (size_t i = 1; i < PEERS; i++)
        assert_done(sends[i]);
    agent_close(hub);
    for (size_t i = 0; i < PEERS; i++)
        agent_close(pairs[i].b.agent);
}

TEST(a_message_too_long_for_a_peer_without_a_bulk_ring_holds_up_nothing)
{
    enum { PEERS = SHM_BULK_LEASES + 2, LENGTH = SHM_EAGER_MAX / 2 };
    if (!testing_provider("shm"))
        return;
    struct pair pairs[PEERS], *tried = &pairs[PEERS - 2], *parted = &pairs[PEERS - 1];
    xfer_request *send;
    xfer_agent *hub = agent_open(NULL);
    unsigned char *sent = buffer_patterned(LENGTH, 3), *received = buffer_new(LENGTH);
    const xfer_part halves[] = {{sent, LENGTH / 2}, {sent + LENGTH / 2, LENGTH / 2}};
    for (size_t i = 0; i < PEERS; i++)
        pairs[i] = pair_connect(hub, agent_open(NULL));
    for (size_t i = 0; i < SHM_BULK_LEASES; i++)
        assert_done(post_send(pairs[i].a.peer, 1, sent, PIECE, NULL));

    /* It goes only if a lease has already run out. Neither frame that follows fits in a slot. */
    int status = xfer_try_send(tried->a.peer, 1, sent, LENGTH, NULL);
    assert_true(!status || status == -EAGAIN);
    assert_ok(xfer_sendv(parted->a.peer, 2, halves, 2, NULL, &send));
    assert_done(post_send(tried->a.peer, 2, sent, SHORT_LENGTH, NULL));
    assert_done(post_recv(parted->b, 2, received, LENGTH, NULL));
    assert_pattern(received, LENGTH, 3, 0);
    assert_done(send);
    agent_close(hub);
    for (size_t i = 0; i < PEERS; i++)
        agent_close(pairs[i].b.agent);
}
