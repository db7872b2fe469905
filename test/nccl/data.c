/* Sends, receives and registrations. */
#include "nccl/spy.h"
#include <poll.h>

#define REQUESTS 32
#define GROUP 8
#define SLOT (72 * KIB)

static void each_size_fills_a_larger_receive(struct end *end)
{
    const size_t sizes[] = {0, 1, 4 * KIB, 8 * KIB + 1, 32 * KIB - 1, 32 * KIB, 64 * KIB + 1, 2 * MIB + 3};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        buffer_blank(end->buffer, sizes[i] + 200);
        if (end->sends)
            pattern_fill(end->buffer + 3, sizes[i], i, 0);
        size_t offset = end->sends ? 3 : 5;
        assert_int_equal(finish(end, post(end, offset, sizes[i] + (end->sends ? 0 : 100), -7)), sizes[i]);
        assert_blank(end->buffer, offset);
        assert_pattern(end->buffer + offset, sizes[i], i, 0);
        assert_blank(end->buffer + offset + sizes[i], 100);
    }
    /* Neither a size nor a registration, and no place for the size. */
    struct end bare = *end;
    bare.memory = NULL;
    assert_ok(outcome(&bare, post(&bare, 0, 0, 0), NULL));
}

static size_t size_of_message(int index)
{
    return index % 9 == 0 ? SLOT - (size_t)index : (size_t)index * 7 % 3000;
}

/* Tags come in pairs, and the senders take their turns backwards. */
static void send_groups(struct end *end)
{
    void *requests[REQUESTS * GROUP];
    for (int i = 0; i < REQUESTS * GROUP; i++) {
        int index = i ^ (GROUP - 2);
        pattern_fill(end->buffer + index * SLOT, size_of_message(index), (uint64_t)index, 0);
        requests[i] = post(end, index * SLOT, size_of_message(index), index % GROUP / 2);
    }
    assert_null(try_send(end, 0, 1, 0));
    for (int i = 0; i < REQUESTS * GROUP; i++)
        assert_int_equal(finish(end, requests[i]), size_of_message(i ^ (GROUP - 2)));
}

static void receive_groups(struct end *end)
{
    void *requests[REQUESTS], *data[GROUP], *memories[GROUP];
    size_t rooms[GROUP];
    int tags[GROUP];
    for (int i = 0; i < REQUESTS * GROUP; i++) {
        data[i % GROUP] = end->buffer + i * SLOT;
        rooms[i % GROUP] = SLOT;
        tags[i % GROUP] = i % GROUP / 2;
        memories[i % GROUP] = end->memory;
        requests[i / GROUP] = STALE;
        if (i % GROUP == GROUP - 1)
            assert_ok(
                host_receive(end->host, end->comm, GROUP, data, rooms, tags, memories, &requests[i / GROUP]));
    }
    assert_null(try_receive(end, 0, 1, 0));
    for (int group = 0; group < REQUESTS; group++) {
        int sizes[GROUP + 1] = {[GROUP] = -1};
        void *flush = STALE;
        assert_ok(outcome(end, requests[group], sizes));
        assert_int_equal(sizes[GROUP], -1);
        for (int i = 0; i < GROUP; i++)
            data[i] = end->buffer + (group * GROUP + i) * SLOT;
        assert_ok(host_flush(end->host, end->comm, GROUP, data, sizes, memories, &flush));
        assert_ptr_not_equal(flush, STALE);
        if (flush)
            assert_ok(outcome(end, flush, NULL));
        for (int i = 0; i < GROUP; i++) {
            assert_int_equal(sizes[i], size_of_message(group * GROUP + i));
            assert_pattern(data[i], (size_t)sizes[i], (uint64_t)(group * GROUP + i), 0);
        }
    }
}

static void a_group_waits_for_all_its_sends(struct end *end)
{
    void *request = NULL, *data[] = {end->buffer, end->buffer + 8}, *memories[] = {end->memory, end->memory};
    int sizes[2];
    if (end->sends) {
        finish(end, post(end, 0, 3, 1));
        barrier(end->other);
        barrier(end->other);
        finish(end, post(end, 0, 0, 2));
        return;
    }
    assert_ok(
        host_receive(end->host, end->comm, 2, data, (size_t[]){8, 8}, (int[]){1, 2}, memories, &request));
    while (poll(&(struct pollfd){end->other->fd, POLLIN, 0}, 1, 1) == 0)
        assert_false(is_done(end, request, sizes));
    barrier(end->other);
    assert_false(is_done(end, request, sizes));
    barrier(end->other);
    assert_ok(outcome(end, request, sizes));
    assert_true(sizes[0] == 3 && sizes[1] == 0);
}

/* Once a send is done, its sender calls nothing until the receiver has it. */
static void a_finished_send_needs_no_more_calls(struct end *end)
{
    for (size_t size = 1; size <= MIB; size *= 32) {
        move(end, size, size);
        barrier(end->other);
    }
}

static void bad_posts_are_refused_and_have_no_effect(struct end *end)
{
    void *request = STALE, *data[GROUP + 1] = {end->buffer - 1}, *memories[GROUP + 1] = {end->memory};
    size_t sizes[GROUP + 1] = {8};
    int tags[GROUP + 1] = {0};
    if (end->sends) {
        assert_status(host_send(end->host, end->comm, *data, 8, 0, end->memory, &request), RESULT_ARGUMENT);
        assert_status(host_send(end->host, end->comm, end->buffer, SIZE_MAX, 0, end->memory, &request),
                      RESULT_ARGUMENT);
    } else {
        for (int count = 0; count <= GROUP + 1; count++)
            assert_status(host_receive(end->host, end->comm, count, data, sizes, tags, memories, &request),
                          RESULT_ARGUMENT);
    }
    assert_null(request);
    assert_status(host_register(end->host, end->comm, end->buffer, 8, 3, memories), RESULT_ARGUMENT);
    move(end, 8, 1);
}

BOTH_ENDS(messages_follow_the_rules, REQUESTS *GROUP *SLOT)
{
    each_size_fills_a_larger_receive(end);
    (end->sends ? send_groups : receive_groups)(end);
    a_group_waits_for_all_its_sends(end);
    a_finished_send_needs_no_more_calls(end);
    bad_posts_are_refused_and_have_no_effect(end);
}

struct counts {
    uint64_t sends, receives, puts, gets, message_bytes, written;
};

static struct counts count(void)
{
    xfer_agent *agent = spy.agent;
    return (struct counts){
        COUNTED(agent, NULL, "operations", .operation = "send"),
        COUNTED(agent, NULL, "operations", .operation = "receive"),
        COUNTED(agent, NULL, "operations", .operation = "put"),
        COUNTED(agent, NULL, "operations", .operation = "get"),
        COUNTED(agent, NULL, "bytes", .operation = "send"),
        COUNTED(agent, NULL, "bytes", .operation = "put", .role = "initiator", .method = "native"),
    };
}

/* Each side sends one message: the advertisement, or the notice. An owner counts the puts that its CPU
 * served. */
BOTH_ENDS(a_large_step_is_one_advertisement_and_one_write_with_its_notice, LONG_MESSAGE)
{
    bool writes = sends_are_writes();
    for (uint64_t step = 0; step < 3; step++) {
        struct counts before = count();
        barrier(end->other);
        move(end, LONG_MESSAGE, step);
        struct counts after = count();
        barrier(end->other);
        assert_int_equal(after.sends - before.sends, writes || end->sends);
        assert_int_equal(after.receives - before.receives, writes || !end->sends);
        assert_int_equal(after.puts - before.puts, writes && end->sends);
        assert_int_equal(after.gets, 0);
        if (!writes || testing_provider("shm"))
            continue;
        assert_int_equal(after.written - before.written, end->sends ? LONG_MESSAGE : 0);
        assert_in_range(after.message_bytes - before.message_bytes, 0, end->sends ? 0 : 128);
    }
}

BOTH_ENDS(registrations_are_counted_and_come_and_go, LONG_MESSAGE)
{
    struct end second = end_open(end->host, 0, end->other, end->sends, 0);
    second.buffer = end->buffer;
    assert_ok(
        host_register(end->host, second.comm, second.buffer, LONG_MESSAGE, pointer_kind(), &second.memory));
    move(&second, LONG_MESSAGE, 1);
    assert_ok(host_deregister(end->host, second.comm, second.memory));
    move(end, LONG_MESSAGE, 2);
    /* More buffers than the sender keeps track of. */
    for (uint64_t i = 0; i < 52; i++) {
        end_register(&second, KIB);
        move(&second, KIB, i);
        assert_ok(host_deregister(end->host, second.comm, second.memory));
        buffer_free(second.buffer);
    }
    second.buffer = NULL;
    end_close(&second);
}
