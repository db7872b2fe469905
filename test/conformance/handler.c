/* Active messages and their allocators. */
#include "conformance/fixtures.h"

#define CHANNEL 5

struct inbox {
    atomic_int count;
    xfer_peer *from;
};

static uint64_t length_of(uint64_t tag)
{
    return tag % 8 == 1 ? LONG_LENGTH : tag % 8 * SHORT_LENGTH;
}

static void send_active(xfer_peer *peer, uint64_t tag)
{
    assert_ok(xfer_send(peer, tag, buffer_patterned(length_of(tag), tag), length_of(tag),
                        OPTIONS(.channel = CHANNEL, .immediate = ~tag), NULL));
}

static void check_in_order(void *context, const xfer_result *result)
{
    struct inbox *inbox = context;
    assert_ok(result->status);
    assert_int_equal(result->tag, inbox->count);
    assert_true(result->immediate == ~result->tag && result->channel == CHANNEL);
    assert_ptr_equal(result->peer, inbox->from);
    assert_int_equal(result->length, length_of(result->tag));
    assert_pattern(result->data, result->length, result->tag, 0);
    inbox->count++;
}

static void send_active_messages(struct process *parent)
{
    struct side side = side_dial(parent, NULL);
    for (uint64_t tag = 0; tag < 64; tag++)
        send_active(side.peer, tag);
    barrier(parent);
    agent_close(side.agent);
}

TEST(a_handler_gets_every_message_of_another_process_in_order)
{
    struct process *child = child_start(send_active_messages);
    struct side side = side_accept(child, NULL);
    struct inbox inbox = {.from = side.peer};
    /* Those that came before the handler are its too. */
    await_message(side, 1, OPTIONS(.channel = CHANNEL));
    assert_ok(xfer_set_handler(side.agent, CHANNEL, check_in_order, &inbox));
    assert_soon(inbox.count == 64);
    barrier(child);
    agent_close(side.agent);
}

TEST(a_handler_has_one_channel_until_it_is_removed)
{
    struct pair pair = pair_open(NULL, NULL);
    struct inbox inbox = {.from = pair.b.peer};
    assert_ok(xfer_set_handler(pair.b.agent, CHANNEL, check_in_order, &inbox));
    send_pattern(pair.a.peer, 1, SHORT_LENGTH);
    for (uint64_t tag = 0; tag < 10; tag++)
        send_active(pair.a.peer, tag);
    assert_soon(inbox.count == 10);
    expect_pattern(pair.b, 1, SHORT_LENGTH);
    assert_no_message(pair.b, CHANNEL);

    assert_ok(xfer_set_handler(pair.b.agent, CHANNEL, NULL, NULL));
    send_active(pair.a.peer, 10);
    await_message(pair.b, 10, OPTIONS(.channel = CHANNEL));
    pair_close(&pair);
    assert_int_equal(inbox.count, 10);
}

static void check_three_parts(void *context, const xfer_result *result)
{
    atomic_int *count = context;
    assert_int_equal(result->part_count, 3);
    assert_true(result->parts[0].length == 5 && result->parts[1].length == 0);
    assert_int_equal(result->parts[2].length, result->tag);
    assert_pattern(result->parts[0].data, 5, 1, 0);
    assert_pattern(result->parts[2].data, result->tag, 2, 0);
    ++*count;
}

TEST(a_handler_sees_parts_and_ends_a_synchronous_send)
{
    struct pair pair = pair_open(NULL, NULL);
    atomic_int count = 0;
    assert_ok(xfer_set_handler(pair.b.agent, 0, check_three_parts, &count));
    EACH_PROTOCOL (length) {
        xfer_part parts[] = {{buffer_patterned(5, 1), 5}, {NULL, 0}, {buffer_patterned(length, 2), length}};
        for (unsigned flags = 0; flags <= XFER_SYNC; flags += XFER_SYNC) {
            xfer_request *send;
            assert_ok(xfer_sendv(pair.a.peer, length, parts, 3, OPTIONS(.flags = flags), &send));
            assert_done(send);
        }
    }
    assert_soon(count == 4);
    pair_close(&pair);
}

static void echo(void *context, const xfer_result *result)
{
    (void)context;
    assert_done(post_send(result->peer, result->tag, result->data, result->length, NULL));
}

TEST(a_handler_may_reply_and_wait)
{
    struct pair pair = pair_open(NULL, NULL);
    assert_ok(xfer_set_handler(pair.b.agent, CHANNEL, echo, NULL));
    for (uint64_t tag = 0; tag < 10; tag++)
        send_active(pair.a.peer, tag);
    for (uint64_t tag = 0; tag < 10; tag++)
        expect_pattern(pair.a, tag, length_of(tag));
    pair_close(&pair);
}

struct placement {
    atomic_int calls;
    bool decline;
    void *buffer;
    uint64_t tag;
    xfer_peer *from, *to_abort;
};

static void *place(void *context, const xfer_result *message)
{
    struct placement *placement = context;
    assert_true(message->channel == CHANNEL && message->length == LONG_LENGTH && !message->data);
    assert_true(message->part_count == 1 && message->parts->length == LONG_LENGTH);
    placement->tag = message->tag;
    placement->from = message->peer;
    placement->buffer = placement->decline ? NULL : buffer_new(message->length);
    placement->calls++;
    return placement->buffer;
}

TEST(an_allocator_places_the_rendezvous_payloads_of_its_kind)
{
    xfer_memory other_kind = buffer_memory() == XFER_MEMORY_HOST ? XFER_MEMORY_CUDA : XFER_MEMORY_HOST;
    struct placement ours = {0}, other = {0};
    struct ending ending = {0};
    struct pair pair = pair_open(NULL, NULL);
    assert_ok(xfer_set_handler(pair.b.agent, CHANNEL, record_end, &ending));
    assert_ok(xfer_set_allocator(pair.b.agent, buffer_memory(), place, &ours));
    assert_ok(xfer_set_allocator(pair.b.agent, other_kind, place, &other));
    send_active(pair.a.peer, 2);
    send_active(pair.a.peer, 1);
    assert_soon(ending.count == 2);
    assert_true(ours.calls == 1 && ours.tag == 1 && ours.from == pair.b.peer);
    assert_ptr_equal(ending.result.data, ours.buffer);
    assert_pattern(ours.buffer, LONG_LENGTH, 1, 0);

    struct inbox inbox = {.count = 9, .from = pair.b.peer};
    assert_ok(xfer_set_handler(pair.b.agent, CHANNEL, check_in_order, &inbox));
    ours.decline = true;
    send_active(pair.a.peer, 9);
    assert_soon(inbox.count == 10);
    assert_int_equal(ours.calls, 2);

    assert_ok(xfer_set_allocator(pair.b.agent, buffer_memory(), NULL, NULL));
    inbox.count = 17;
    send_active(pair.a.peer, 17);
    assert_soon(inbox.count == 18);
    assert_true(ours.calls == 2 && other.calls == 0);
    pair_close(&pair);
}

/* The payload cannot follow once its sender has aborted. */
static void *place_and_abort(void *context, const xfer_result *message)
{
    struct placement *placement = context;
    int status = xfer_peer_close(placement->to_abort, XFER_ABORT, 0);
    assert_true(status == 0 || status == -EBUSY);
    return place(context, message);
}

TEST(a_handler_gets_the_allocators_buffer_back_after_a_failure)
{
    struct ending ending = {0};
    struct pair pair = pair_open(NULL, NULL);
    struct placement placement = {.to_abort = pair.a.peer};
    assert_ok(xfer_set_handler(pair.b.agent, CHANNEL, record_end, &ending));
    assert_ok(xfer_set_allocator(pair.b.agent, buffer_memory(), place_and_abort, &placement));
    send_active(pair.a.peer, 1);
    assert_soon(ending.count == 1);
    assert_true(ending.result.status < 0);
    assert_string_not_equal(ending.error, "");
    assert_non_null(placement.buffer);
    assert_ptr_equal(ending.result.data, placement.buffer);
    pair_close(&pair);
}

struct scene {
    struct pair pair;
    struct ending other;
    atomic_int calls;
};

/* Returns once the message has arrived. */
static void queue_active(struct pair *pair, uint64_t tag)
{
    send_active(pair->a.peer, tag);
    send_pattern(pair->a.peer, tag, 0);
    expect_pattern(pair->b, tag, 0);
}

static void resign(void *context, const xfer_result *result)
{
    struct scene *scene = context;
    (void)result;
    queue_active(&scene->pair, 2);
    assert_ok(xfer_set_handler(scene->pair.b.agent, CHANNEL, NULL, NULL));
    queue_active(&scene->pair, 3);
    scene->calls++;
}

TEST(messages_keep_their_order_when_their_handler_is_removed)
{
    struct scene scene = {.pair = pair_open(NULL, NULL)};
    struct side b = scene.pair.b;
    assert_ok(xfer_set_handler(b.agent, CHANNEL, resign, &scene));
    send_active(scene.pair.a.peer, 0);
    assert_soon(scene.calls == 1);
    await_message(b, 2, OPTIONS(.channel = CHANNEL));
    for (uint64_t tag = 2; tag <= 3; tag++) {
        xfer_request *request;
        assert_ok(xfer_recv(b.agent, b.peer, 0, 0, buffer_new(length_of(tag)), length_of(tag),
                            OPTIONS(.channel = CHANNEL), &request));
        assert_int_equal(assert_done(request).tag, tag);
    }
    pair_close(&scene.pair);
}

#define STREAM_LENGTH 500

static void keep_the_stream_going(void *context, const xfer_result *result)
{
    struct scene *scene = context;
    (void)result;
    /* A cancelled receive ends at once, where a send on an RDMA device would wait for the NIC. */
    if (!scene->calls++)
        assert_ok(xfer_cancel(post_recv(scene->pair.b, 1, NULL, 0, NOTING(&scene->other))));
    if (!scene->other.count && scene->calls < STREAM_LENGTH)
        queue_active(&scene->pair, 0);
}

TEST(a_stream_to_a_handler_leaves_turns_for_other_callbacks)
{
    struct scene scene = {.pair = pair_open(NULL, NULL)};
    assert_ok(xfer_set_handler(scene.pair.b.agent, CHANNEL, keep_the_stream_going, &scene));
    send_active(scene.pair.a.peer, 0);
    assert_soon(scene.other.count == 1);
    pair_close(&scene.pair);
    assert_true(scene.calls < STREAM_LENGTH);
}

static void reply_after_a_pass(void *context, const xfer_result *result)
{
    assert_in_range(xfer_progress(context, 0), 0, 1);
    echo(NULL, result);
}

TEST(the_last_call_before_a_counted_close_may_still_reply)
{
    struct pair pair = pair_open(NULL, NULL);
    assert_ok(xfer_set_handler(pair.b.agent, CHANNEL, reply_after_a_pass, pair.b.agent));
    assert_ok(xfer_peer_close_after(pair.b.peer, 1, 0));
    send_active(pair.a.peer, 2);
    expect_pattern(pair.a, 2, length_of(2));
    assert_soon(peer_info(pair.a.peer).status == -ESHUTDOWN);
    pair_close(&pair);
}
