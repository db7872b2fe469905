#include "paths/traffic.h"
#include <sys/param.h>

#define BULK (2 * MIB)
#define MESSAGE_MAX (300 * KIB)
#define SOURCE_SEED 7
#define STOP_TAG UINT64_MAX

/* Offsets in each side's memory. A round reads from a little further on than the one before. */
#define WRITTEN 0
#define READ BULK
#define MESSAGES (2 * BULK + 4 * KIB)
#define MEMORY (MESSAGES + ROUND_MESSAGES * MESSAGE_MAX)

enum channel { CHANNEL_MESSAGES, CHANNEL_NOTICES };

static uint64_t length_of(uint64_t tag)
{
    static const uint64_t lengths[] = {8, 40 * KIB, 100, MESSAGE_MAX, 0, 60 * KIB};
    return lengths[tag % COUNT_OF(lengths)];
}

static uint64_t shift_of(uint64_t round)
{
    return round % (4 * KIB);
}

static xfer_result receive_next(struct side side, enum channel channel, void *data, uint64_t room)
{
    xfer_request *request;
    assert_ok(xfer_recv(side.agent, side.peer, 0, 0, data, room, OPTIONS(.channel = channel), &request));
    /* The test may keep the rounds waiting for long, and has a watchdog. */
    xfer_result result = {.size = sizeof result};
    assert_ok(xfer_wait(request, XFER_FOREVER, &result));
    return result;
}

static void serve(struct side side)
{
    unsigned char *memory = buffer_new(MEMORY);
    pattern_fill(memory + READ, MESSAGES - READ, SOURCE_SEED, 0);
    region_register(side.agent, memory, MESSAGES, ACCESS(.name = "memory"));
    for (uint64_t round = 0, notice = 0;; round++) {
        if (receive_next(side, CHANNEL_NOTICES, &notice, sizeof notice).tag == STOP_TAG)
            return;
        assert_int_equal(notice, round);
        assert_pattern(memory + WRITTEN, BULK, round, 0);
        for (uint64_t tag = round * ROUND_MESSAGES; tag < (round + 1) * ROUND_MESSAGES; tag++) {
            xfer_result result = receive_next(side, CHANNEL_MESSAGES, memory + MESSAGES, MESSAGE_MAX);
            assert_int_equal(result.tag, tag);
            assert_int_equal(result.length, length_of(tag));
            assert_pattern(memory + MESSAGES, result.length, tag, 0);
        }
        assert_done(post_send(side.peer, round, NULL, 0, NULL));
    }
}

struct traffic traffic_connect(struct process *b, const struct setup *setup)
{
    struct traffic traffic = {.memory = buffer_new(MEMORY)};
    assert_ok(hosts_connect(b, setup, serve, &traffic.side));
    traffic.local = region_register(traffic.side.agent, traffic.memory, MESSAGES, NULL);
    traffic.remote = region_find(traffic.side.peer, "memory");
    return traffic;
}

void traffic_post(struct traffic *traffic)
{
    uint64_t round = traffic->round;
    traffic->posted_ms = now_ms();
    pattern_fill(traffic->memory + WRITTEN, BULK, round, 0);
    traffic->reply = post_recv(traffic->side, round, NULL, 0, NULL);
    traffic->read = post_rma(
        XFER_READ, (xfer_entry){traffic->local, READ, traffic->remote, READ + shift_of(round), BULK}, NULL);
    traffic->write =
        post_rma(XFER_WRITE, (xfer_entry){traffic->local, WRITTEN, traffic->remote, WRITTEN, BULK},
                 OPTIONS(.channel = CHANNEL_NOTICES, .notice = &round, .notice_length = sizeof round));
    for (uint64_t i = 0, tag = round * ROUND_MESSAGES; i < ROUND_MESSAGES; i++, tag++) {
        unsigned char *data = traffic->memory + MESSAGES + i * MESSAGE_MAX;
        pattern_fill(data, length_of(tag), tag, 0);
        traffic->sends[i] = post_send(traffic->side.peer, tag, data, length_of(tag), NULL);
    }
}

void traffic_await(struct traffic *traffic)
{
    traffic->read_method = assert_done(traffic->read).method;
    assert_pattern(traffic->memory + READ, BULK, SOURCE_SEED, shift_of(traffic->round));
    buffer_blank(traffic->memory + READ, BULK);
    assert_done(traffic->write);
    for (size_t i = 0; i < ROUND_MESSAGES; i++)
        assert_done(traffic->sends[i]);
    assert_done(traffic->reply);
    traffic->round++;
    int64_t took_ms = now_ms() - traffic->posted_ms;
    traffic->longest_ms = MAX(traffic->longest_ms, took_ms);
}

void traffic_round(struct traffic *traffic)
{
    traffic_post(traffic);
    traffic_await(traffic);
}

void traffic_until_used(struct traffic *traffic, int cable)
{
    uint64_t sent = cable_bytes(cable, "tx") + 2 * BULK, received = cable_bytes(cable, "rx") + 2 * BULK;
    traffic_until(traffic, cable_bytes(cable, "tx") > sent && cable_bytes(cable, "rx") > received);
}

uint64_t traffic_streamed(const struct traffic *traffic)
{
    return COUNTED(traffic->side.agent, traffic->side.peer, "link_bytes", .method = "stream");
}

void traffic_until_streamed(struct traffic *traffic)
{
    uint64_t before = traffic_streamed(traffic);
    traffic_until(traffic, traffic_streamed(traffic) > before);
}

void traffic_assert_untouched(struct traffic *traffic)
{
    assert_blank(traffic->memory + READ, BULK);
    assert_done(
        post_rma(XFER_READ, (xfer_entry){traffic->local, READ, traffic->remote, WRITTEN, BULK}, NULL));
    assert_pattern(traffic->memory + READ, BULK, traffic->round - 1, 0);
    buffer_blank(traffic->memory + READ, BULK);
}

void traffic_finish(struct process *b, struct traffic *traffic)
{
    assert_done(post_send(traffic->side.peer, STOP_TAG, NULL, 0,
                          OPTIONS(.channel = CHANNEL_NOTICES, .flags = XFER_SYNC)));
    hosts_finish(b, traffic->side);
}
