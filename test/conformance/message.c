/* The bytes of messages: every length, lengths that do not fit, and several parts. */
#include "conformance/fixtures.h"

#define MARGIN 16

/* Odd, and different for the two sides. */
static uint64_t odd_offset(size_t index, bool sending)
{
    return (2 * index + (sending ? 1 : 7)) % MARGIN;
}

static void send_edges(struct process *other, struct side side, bool expected)
{
    const uint64_t *lengths;
    for (size_t i = 0, count = edge_lengths(&lengths); i < count; i++) {
        unsigned char *buffer = buffer_new(lengths[i] + MARGIN), *data = buffer + odd_offset(i, true);
        pattern_fill(data, lengths[i], i, 0);
        if (expected)
            barrier(other);
        xfer_result result = assert_done(post_send(side.peer, i, data, lengths[i], NULL));
        assert_int_equal(result.length, lengths[i]);
        if (lengths[i] >= LONG_LENGTH)
            assert_rendezvous_method(result.method, lengths[i]);
        /* The buffer is the sender's again. */
        buffer_blank(data, lengths[i]);
        buffer_free(buffer);
    }
}

static void receive_edges(struct process *other, struct side side, bool expected)
{
    const uint64_t *lengths;
    for (size_t i = 0, count = edge_lengths(&lengths); i < count; i++) {
        uint64_t offset = odd_offset(i, false), length = lengths[i];
        unsigned char *buffer = buffer_new(length + MARGIN);
        if (!expected)
            assert_int_equal(await_message(side, i, NULL).sent_length, length);
        xfer_request *request = post_recv(side, i, buffer + offset, length + i % 2, NULL);
        if (expected)
            barrier(other);
        assert_int_equal(assert_done(request).length, length);
        assert_blank(buffer, offset);
        assert_pattern(buffer + offset, length, i, 0);
        assert_blank(buffer + offset + length, MARGIN - offset);
        buffer_free(buffer);
    }
}

static void mirror_edges(struct process *parent)
{
    struct side side = side_accept(parent, NULL);
    receive_edges(parent, side, true);
    send_edges(parent, side, false);
    barrier(parent);
    agent_close(side.agent);
}

TEST(every_edge_length_crosses_between_processes)
{
    struct process *child = child_start(mirror_edges);
    struct side side = side_dial(child, NULL);
    send_edges(child, side, true);
    receive_edges(child, side, false);
    barrier(child);
    agent_close(side.agent);
}

#define STREAM_LENGTH 400

static uint64_t streamed_length(uint64_t index)
{
    uint64_t random = test_seed() + index;
    uint64_t limit = (uint64_t)1 << random_below(&random, 20);
    return random_below(&random, limit);
}

static void stream_both_ways(struct process *other, struct side side)
{
    for (uint64_t i = 0; i < STREAM_LENGTH; i++)
        send_pattern(side.peer, i % 3, streamed_length(i));
    for (uint64_t i = 0; i < STREAM_LENGTH; i++)
        expect_pattern(side, i % 3, streamed_length(i));
    barrier(other);
    agent_close(side.agent);
}

static void stream_back(struct process *parent)
{
    stream_both_ways(parent, side_accept(parent, NULL));
}

TEST(two_processes_stream_random_lengths_at_each_other)
{
    struct process *child = child_start(stream_back);
    stream_both_ways(child, side_dial(child, NULL));
}

TEST(a_high_threshold_still_delivers_long_messages)
{
    struct pair pair = pair_open(CONFIG(.rendezvous_threshold = UINT64_MAX), NULL);
    const uint64_t *lengths;
    for (size_t i = 0, count = edge_lengths(&lengths); i < count; i++) {
        send_pattern(pair.a.peer, i, lengths[i]);
        expect_pattern(pair.b, i, lengths[i]);
    }
    pair_close(&pair);
}

static void receive_wrong_length(struct pair *pair, uint64_t sent, uint64_t room, unsigned flags)
{
    uint64_t stored = sent < room ? sent : room;
    for (int expected = 0; expected < 2; expected++) {
        unsigned char *data = buffer_new(room);
        xfer_request *receive = expected ? post_recv(pair->b, 1, data, room, OPTIONS(.flags = flags)) : NULL;
        xfer_request *send = post_send(pair->a.peer, 1, buffer_patterned(sent, 40), sent, NULL);
        send_pattern(pair->a.peer, 1, 33);
        if (!expected) {
            pair_exchange(pair);
            receive = post_recv(pair->b, 1, data, room, OPTIONS(.flags = flags));
        }
        xfer_result result = assert_ends(receive, -EMSGSIZE);
        assert_error_names_number(" ", sent);
        assert_error_names_number(" ", room);
        assert_true(result.length == stored && result.sent_length == sent);
        assert_pattern(data, stored, 40, 0);
        assert_blank(data + stored, room - stored);
        assert_done(send);
        expect_pattern(pair->b, 1, 33);
    }
}

TEST(a_message_too_long_fills_the_buffer_and_spares_the_next)
{
    struct pair pair = pair_open(NULL, NULL);
    EACH_PROTOCOL (length) {
        receive_wrong_length(&pair, length, length - 1, 0);
        receive_wrong_length(&pair, length, 7, 0);
        receive_wrong_length(&pair, length, 0, 0);
    }
    pair_close(&pair);
}

TEST(an_exact_length_refuses_any_other)
{
    struct pair pair = pair_open(NULL, NULL);
    EACH_PROTOCOL (length) {
        receive_wrong_length(&pair, length, length + 1, XFER_EXACT_LENGTH);
        receive_wrong_length(&pair, length, length - 1, XFER_EXACT_LENGTH);
        unsigned char *data = buffer_new(length);
        send_pattern(pair.a.peer, 1, length);
        assert_done(post_recv(pair.b, 1, data, length, OPTIONS(.flags = XFER_EXACT_LENGTH)));
        assert_pattern(data, length, 1, 0);
    }
    pair_close(&pair);
}

TEST(a_receive_allocates_for_any_length)
{
    const uint64_t lengths[] = {0, 1, SHORT_LENGTH, LONG_LENGTH};
    const xfer_options *allocate = OPTIONS(.flags = XFER_ANY_LENGTH);
    struct pair pair = pair_open(NULL, NULL);
    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        uint64_t length = lengths[i / 2];
        xfer_request *receive = i % 2 ? post_recv(pair.b, i, NULL, 0, allocate) : NULL;
        send_pattern(pair.a.peer, i, length);
        if (!receive) {
            await_message(pair.b, i, NULL);
            receive = post_recv(pair.b, i, NULL, 0, allocate);
        }
        xfer_result result = assert_done(receive);
        assert_true(result.length == length && result.part_count == 1 && result.parts[0].length == length);
        assert_pattern(result.data, length, i, 0);
        assert_pattern(result.parts[0].data, length, i, 0);
        free(result.data);
    }
    pair_close(&pair);
}

/* Cuts a length at random places, some of them twice, into buffers that hold the pattern if seeded. */
static void cut_into_parts(xfer_part *parts, size_t count, uint64_t length, uint64_t *random, uint64_t seed)
{
    uint64_t position = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t left = length - position;
        uint64_t share = i == count - 1 ? left
                         : i % 4 == 0   ? 0
                                        : random_below(random, 2 * left / (count - i) + 1);
        parts[i] = (xfer_part){share ? buffer_new(share) : NULL, share};
        if (seed)
            pattern_fill(parts[i].data, share, seed, position);
        position += share;
    }
}

static void assert_parts_hold(const xfer_part *parts, size_t count, uint64_t seed)
{
    for (uint64_t i = 0, position = 0; i < count; position += parts[i++].length)
        assert_pattern(parts[i].data, parts[i].length, seed, position);
}

static void send_parts(xfer_peer *peer, const xfer_part *parts, size_t count)
{
    xfer_part copy[XFER_MAX_PARTS];
    memcpy(copy, parts, count * sizeof *parts);
    assert_ok(xfer_sendv(peer, 1, copy, count, NULL, NULL));
    explicit_bzero(copy, sizeof copy);
}

TEST(parts_are_filled_wherever_the_senders_ended)
{
    const size_t counts[] = {1, 2, 7, XFER_MAX_PARTS};
    static xfer_part sent[XFER_MAX_PARTS], received[XFER_MAX_PARTS];
    uint64_t random = test_seed(), seed = 0;
    struct pair pair = pair_open(NULL, NULL);
    EACH_PROTOCOL (length) {
        for (size_t i = 0; i < COUNT_OF(counts) * COUNT_OF(counts); i++) {
            size_t sent_count = counts[i / COUNT_OF(counts)], received_count = counts[i % COUNT_OF(counts)];
            xfer_request *request;
            cut_into_parts(sent, sent_count, length, &random, ++seed);
            cut_into_parts(received, received_count, length, &random, 0);
            send_parts(pair.a.peer, sent, sent_count);
            assert_ok(xfer_recvv(pair.b.agent, pair.b.peer, 1, XFER_EXACT_TAG, received, received_count, NULL,
                                 &request));
            assert_int_equal(assert_done(request).length, length);
            assert_parts_hold(received, received_count, seed);
        }
    }
    pair_close(&pair);
}

static void assert_same_lengths(const xfer_result *result, const xfer_part *parts, size_t count)
{
    assert_int_equal(result->part_count, count);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(result->parts[i].length, parts[i].length);
}

TEST(a_message_keeps_its_parts_even_empty_ones)
{
    const size_t counts[] = {2, 9, XFER_MAX_PARTS};
    const uint64_t lengths[] = {0, SHORT_LENGTH, LONG_LENGTH};
    static xfer_part parts[XFER_MAX_PARTS + 1];
    uint64_t random = test_seed();
    struct pair pair = pair_open(NULL, NULL);
    for (size_t i = 0; i < COUNT_OF(counts) * COUNT_OF(lengths); i++) {
        size_t count = counts[i % COUNT_OF(counts)];
        cut_into_parts(parts, count, lengths[i / COUNT_OF(counts)], &random, i + 1);
        send_parts(pair.a.peer, parts, count);
        xfer_result claim = await_message(pair.b, 1, OPTIONS(.flags = XFER_CLAIM));
        assert_same_lengths(&claim, parts, count);
        xfer_result result = assert_done(
            post_recv(pair.b, 1, NULL, 0, OPTIONS(.flags = XFER_ANY_LENGTH, .message = claim.message)));
        assert_same_lengths(&result, parts, count);
        assert_parts_hold(result.parts, count, i + 1);
        free(result.data);
    }
    assert_ok(xfer_sendv(pair.a.peer, 2, NULL, 0, NULL, NULL));
    expect_pattern(pair.b, 2, 0);

    assert_status(xfer_sendv(pair.a.peer, 1, parts, XFER_MAX_PARTS + 1, NULL, NULL), -E2BIG);
    assert_status(xfer_recvv(pair.b.agent, NULL, 1, 0, parts, XFER_MAX_PARTS + 1, NULL, NULL), -E2BIG);
    pair_close(&pair);
}

TEST(a_receive_that_allocates_may_list_empty_parts)
{
    struct pair pair = pair_open(NULL, NULL);
    const xfer_part nothing[2] = {{NULL, 0}, {NULL, 0}};
    EACH_PROTOCOL (length) {
        xfer_request *request;
        send_pattern(pair.a.peer, 1, length);
        assert_ok(
            xfer_recvv(pair.b.agent, NULL, 0, 0, nothing, 2, OPTIONS(.flags = XFER_ANY_LENGTH), &request));
        xfer_result result = assert_done(request);
        assert_int_equal(result.length, length);
        assert_pattern(result.data, length, 1, 0);
        free(result.data);
    }
    pair_close(&pair);
}
