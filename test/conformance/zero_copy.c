/* Long messages that the receiver's NIC reads: what is copied and registered, and how they are cancelled. On
 * the other paths the same messages must behave alike. */
#include "conformance/fixtures.h"

#define OLD_SEED 1
#define NEW_SEED 2
/* Far more than the frames of one message, and far less than its payload. */
#define HEADERS (16 * KIB)

enum home { IN_NO_REGION, IN_A_REGION, IN_A_LOCAL_REGION, HOMES, IN_AN_RMA_REGION };
#define EACH_HOME(each, end) for (enum home each = 0; (each) < (end); (each)++)

struct buffer {
    unsigned char *data;
    xfer_region *region;
};

/* It starts inside its region, at an odd place. */
static struct buffer buffer_in(xfer_agent *agent, enum home home, uint64_t length)
{
    unsigned char *whole = buffer_new(length + 2 * KIB);
    const xfer_access *access = ACCESS(.flags = home == IN_A_LOCAL_REGION  ? XFER_LOCAL
                                                : home == IN_AN_RMA_REGION ? XFER_RMA_ONLY
                                                                           : 0);
    return (struct buffer){whole + KIB + 1, home == IN_NO_REGION
                                                ? NULL
                                                : region_register(agent, whole, length + 2 * KIB, access)};
}

static struct buffer message_in(xfer_agent *agent, enum home home, uint64_t length)
{
    struct buffer buffer = buffer_in(agent, home, length);
    pattern_fill(buffer.data, length, OLD_SEED, 0);
    agent_synchronise(agent);
    return buffer;
}

/* With no wait, since a message that has ended leaves nothing behind. */
static void buffer_close(struct buffer buffer)
{
    if (buffer.region)
        assert_ok(xfer_region_close(buffer.region, 0));
    buffer_free(buffer.data - KIB - 1);
}

static bool is_read_natively(enum home sent_from)
{
    return uses_native_network() && (testing_rdma() || sent_from == IN_A_REGION);
}

static uint64_t natively_read(struct side side)
{
    return COUNTED(side.agent, side.peer, "link_bytes", .operation = "get", .method = "native");
}

static uint64_t in_packets(struct side side)
{
    return COUNTED(side.agent, side.peer, "link_bytes", .method = "packet");
}

static uint64_t registered(struct side side)
{
    return COUNTED(side.agent, NULL, "registered_bytes");
}

static void move_and_count(struct pair *pair, enum home from, enum home into, uint64_t length, bool native)
{
    struct buffer sent = message_in(pair->a.agent, from, length),
                  room = buffer_in(pair->b.agent, into, length);
    uint64_t read = natively_read(pair->b), packed = in_packets(pair->b);
    xfer_request *send = post_send(pair->a.peer, 1, sent.data, length, NULL);
    if (into == from)
        await_message(pair->b, 1, NULL);
    const char *method = assert_done(post_recv(pair->b, 1, room.data, length, NULL)).method;
    assert_pattern(room.data, length, OLD_SEED, 0);
    assert_string_equal(assert_done(send).method, method);
    assert_int_equal(natively_read(pair->b) - read, native ? length : 0);
    if (native) {
        assert_string_equal(method, "native");
        assert_in_range(in_packets(pair->b) - packed, 0, HEADERS);
    } else if (!testing_provider("shm")) {
        assert_string_equal(method, "served");
    }
    if (!testing_provider("shm")) { /* where a GPU's handle may outlast the message */
        buffer_close(sent);
        buffer_close(room);
    }
}

TEST(no_byte_of_a_long_message_is_copied)
{
    struct pair pair = pair_open(NULL, NULL);
    EACH_HOME (from, HOMES) {
        EACH_HOME (into, HOMES)
            move_and_count(&pair, from, into, 256 * KIB, is_read_natively(from));
        /* The receiver has to ask for this one's key. */
        if (is_read_natively(from) && from != IN_A_LOCAL_REGION)
            move_and_count(&pair, from, IN_NO_REGION, LOANS_AHEAD_BYTES + 1, true);
    }
    assert_int_equal(COUNTED(pair.b.agent, NULL, "fallbacks", .method = "native"), 0);
    pair_close(&pair);
}

TEST(a_shorter_one_is_read_only_between_regions)
{
    struct pair pair = pair_open(NULL, NULL);
    EACH_HOME (from, HOMES)
        EACH_HOME (into, HOMES)
            move_and_count(&pair, from, into, NET_EAGER_MAX + 1,
                           uses_native_network() && from == IN_A_REGION && into != IN_NO_REGION);
    pair_close(&pair);
}

TEST(a_region_for_rma_only_serves_no_message)
{
    struct pair pair = pair_open(NULL, NULL);
    move_and_count(&pair, IN_AN_RMA_REGION, IN_A_REGION, NET_EAGER_MAX + 1, false);
    move_and_count(&pair, IN_A_REGION, IN_AN_RMA_REGION, NET_EAGER_MAX + 1, false);
    pair_close(&pair);
}

TEST(it_may_be_received_in_parts_in_part_or_into_new_memory)
{
    const uint64_t head = 10, cut = 300 * KIB;
    struct pair pair = pair_open(NULL, NULL);
    struct buffer sent = message_in(pair.a.agent, IN_A_REGION, LONG_LENGTH);
    xfer_part parts[] = {{NULL, 0},
                         {buffer_new(head), head},
                         {buffer_in(pair.b.agent, IN_A_REGION, cut).data, cut},
                         {buffer_new(LONG_LENGTH), LONG_LENGTH}};
    xfer_request *sends[4], *receive;
    for (size_t i = 0; i < COUNT_OF(sends); i++)
        sends[i] = post_send(pair.a.peer, 1, sent.data, LONG_LENGTH, NULL);

    assert_ok(
        xfer_recvv(pair.b.agent, pair.b.peer, 1, XFER_EXACT_TAG, parts, COUNT_OF(parts), NULL, &receive));
    assert_done(receive);
    assert_pattern(parts[1].data, head, OLD_SEED, 0);
    assert_pattern(parts[2].data, cut, OLD_SEED, head);
    assert_pattern(parts[3].data, LONG_LENGTH - head - cut, OLD_SEED, head + cut);

    unsigned char *room = buffer_new(cut);
    assert_int_equal(assert_ends(post_recv(pair.b, 1, room, cut, NULL), -EMSGSIZE).length, cut);
    assert_pattern(room, cut, OLD_SEED, 0);
    assert_ends(post_recv(pair.b, 1, NULL, 0, NULL), -EMSGSIZE);

    void *data = assert_done(post_recv(pair.b, 1, NULL, 0, OPTIONS(.flags = XFER_ANY_LENGTH))).data;
    assert_pattern(data, LONG_LENGTH, OLD_SEED, 0);
    free(data);
    for (size_t i = 0; i < COUNT_OF(sends); i++)
        assert_done(sends[i]);
    assert_int_equal(natively_read(pair.b), is_read_natively(IN_A_REGION) ? 2 * LONG_LENGTH + cut : 0);
    pair_close(&pair);
}

/* Packets are registered too, but these messages need few. */
TEST(waiting_messages_pin_a_bounded_amount_and_a_region_once)
{
    const uint64_t count = 32, packets = 4 * MIB;
    struct pair pair = pair_open(NULL, NULL);
    EACH_HOME (home, IN_A_LOCAL_REGION) {
        struct buffer sent = message_in(pair.a.agent, home, MIB);
        xfer_request *sends[32];
        for (uint64_t tag = 0; tag < count; tag++) {
            sends[tag] = post_send(pair.a.peer, tag, sent.data, MIB, NULL);
            await_message(pair.b, tag, NULL);
        }
        uint64_t ahead = !is_read_natively(home) || !testing_rdma() ? 0
                         : sent.region                              ? MIB
                                                                    : LOANS_AHEAD_BYTES;
        assert_in_range(registered(pair.a), ahead, ahead + packets);
        unsigned char *room = buffer_new(MIB);
        assert_done(post_recv(pair.b, count - 1, room, MIB, NULL));
        assert_pattern(room, MIB, OLD_SEED, 0);
        assert_done(sends[count - 1]);
        for (uint64_t tag = 0; tag < count - 1; tag++)
            assert_ok(xfer_cancel(sends[tag]));
        for (uint64_t tag = 0; tag < count - 1; tag++)
            assert_ends(sends[tag], -ECANCELED);
        pair_exchange(&pair);
        assert_in_range(registered(pair.a), 0, MIB + packets);
    }
    pair_close(&pair);
}

TEST(a_waiting_message_outlives_its_region)
{
    struct pair pair = pair_open(NULL, NULL);
    struct buffer sent = message_in(pair.a.agent, IN_A_REGION, LONG_LENGTH);
    unsigned char *room = buffer_new(LONG_LENGTH);
    xfer_request *send = post_send(pair.a.peer, 1, sent.data, LONG_LENGTH, NULL);
    await_message(pair.b, 1, NULL);
    assert_ok(xfer_region_close(sent.region, PATIENCE_MS));
    assert_done(post_recv(pair.b, 1, room, LONG_LENGTH, NULL));
    assert_pattern(room, LONG_LENGTH, OLD_SEED, 0);
    assert_done(send);
    pair_close(&pair);
}

/* ---- Endings. `a` is manual in these, so it stands for a stopped process whenever it is not driven. */

static xfer_result end_beside(xfer_agent *manual, xfer_request *request)
{
    xfer_result result = {.size = sizeof result};
    assert_soon(xfer_progress(manual, 0) >= 0 && xfer_wait(request, 0, &result) != -EINPROGRESS);
    return result;
}

/* From `b` to `a`. The first also connects the queue pairs, so that later reads need no progress. */
static void deliver(struct pair *pair, struct buffer sent, unsigned char *room, uint64_t seed)
{
    xfer_request *send = post_send(pair->b.peer, 9, sent.data, LONG_LENGTH, NULL);
    assert_done(post_recv(pair->a, 9, room, LONG_LENGTH, NULL));
    assert_ok(end_beside(pair->a.agent, send).status);
    assert_pattern(room, LONG_LENGTH, seed, 0);
    buffer_blank(room, LONG_LENGTH);
}

static void reuse(xfer_agent *agent, struct buffer sent)
{
    agent_synchronise(agent);
    pattern_fill(sent.data, LONG_LENGTH, NEW_SEED, 0);
    agent_synchronise(agent);
}

enum ending_by { BY_CANCEL, BY_DEADLINE, BY_ABORT };

/* The receiver has not heard of the end when it posts its receive, so it reads with the key that it has. */
static void end_before_the_receive(enum home home, enum ending_by by)
{
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
    struct buffer sent = message_in(pair.b.agent, home, LONG_LENGTH);
    unsigned char *room = buffer_new(LONG_LENGTH);
    deliver(&pair, sent, room, OLD_SEED);
    xfer_request *send = post_send(pair.b.peer, 1, sent.data, LONG_LENGTH,
                                   OPTIONS(.deadline_ms = by == BY_DEADLINE ? GLANCE_MS : 0));
    /* A deadline may pass at any time, and the receiver may then hear of it first. */
    if (by == BY_DEADLINE)
        xfer_probe(pair.a.agent, pair.a.peer, 1, XFER_EXACT_TAG, NULL, GLANCE_MS, NULL);
    else
        await_message(pair.a, 1, NULL);
    if (by != BY_DEADLINE)
        assert_ok(by == BY_CANCEL ? xfer_cancel(send)
                                  : xfer_peer_close(pair.b.peer, XFER_ABORT, PATIENCE_MS));
    assert_ends(send, by == BY_DEADLINE ? -ETIMEDOUT : -ECANCELED);
    reuse(pair.b.agent, sent);

    xfer_request *receive;
    int posted = xfer_recv(pair.a.agent, pair.a.peer, 1, XFER_EXACT_TAG, room, LONG_LENGTH,
                           OPTIONS(.deadline_ms = by == BY_DEADLINE ? 5 * GLANCE_MS : 0), &receive);
    int status = outcome(posted, &receive);
    if (by != BY_DEADLINE || status != -ETIMEDOUT)
        assert_status(status, by == BY_ABORT ? -ECONNRESET : -ECANCELED);
    assert_blank(room, LONG_LENGTH);
    if (by != BY_ABORT)
        deliver(&pair, sent, room, NEW_SEED);
    assert_ok(xfer_agent_close(pair.a.agent, XFER_FORCE, PATIENCE_MS));
    agent_close(pair.b.agent);
}

TEST(a_send_that_has_ended_cannot_be_read)
{
    for (enum ending_by by = BY_CANCEL; by <= BY_ABORT; by++)
        EACH_HOME (home, uses_native_network() && testing_rdma() ? IN_A_LOCAL_REGION : IN_A_REGION)
            end_before_the_receive(uses_native_network() && !testing_rdma() ? IN_A_REGION : home, by);
}

struct reuser {
    struct buffer buffer;
    atomic_int status;
};

/* On the agent's thread, so that ThreadSanitizer sees no race with a provider that serves reads there. */
static void reuse_at_once(void *context, const xfer_result *result)
{
    struct reuser *reuser = context;
    pattern_fill(reuser->buffer.data, LONG_LENGTH, NEW_SEED, 0);
    reuser->status = result->status;
}

/* A get keeps the region's key alive, so only the sender's word can fail this receive. */
TEST(a_receive_never_succeeds_with_bytes_from_after_its_send)
{
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
    struct buffer sent = message_in(pair.b.agent, IN_A_REGION, LONG_LENGTH),
                  room = buffer_in(pair.a.agent, IN_A_REGION, LONG_LENGTH);
    struct reuser reuser = {.buffer = sent};
    assert_done(post_rma(XFER_READ,
                         (xfer_entry){room.region, 0, region_import(pair.a.peer, sent.region), 0, 8}, NULL));
    xfer_request *send = post_send(pair.b.peer, 1, sent.data, LONG_LENGTH,
                                   OPTIONS(.on_end = reuse_at_once, .context = &reuser)),
                 *receive = NULL;
    await_message(pair.a, 1, NULL);
    /* Without a NIC the key has to be asked for, so the reads must have started. */
    if (uses_native_network() && !testing_rdma()) {
        receive = post_recv(pair.a, 1, room.data, LONG_LENGTH, NULL);
        assert_soon(xfer_progress(pair.a.agent, 0) >= 0 && natively_read(pair.a) > 8);
    }
    assert_ok(xfer_cancel(send));
    assert_soon(reuser.status);
    assert_ends(send, -ECANCELED);
    assert_ends(receive ? receive : post_recv(pair.a, 1, room.data, LONG_LENGTH, NULL), -ECANCELED);
    deliver(&pair, sent, room.data, NEW_SEED);
    pair_close(&pair);
}

TEST(a_cancelled_receive_gives_both_buffers_back)
{
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
    EACH_HOME (home, IN_A_LOCAL_REGION) {
        struct buffer sent = message_in(pair.b.agent, home, LONG_LENGTH);
        unsigned char *room = buffer_new(LONG_LENGTH);
        deliver(&pair, sent, room, OLD_SEED);
        xfer_request *send = post_send(pair.b.peer, 1, sent.data, LONG_LENGTH, NULL);
        await_message(pair.a, 1, NULL);
        xfer_request *receive = post_recv(pair.a, 1, room, LONG_LENGTH, NULL);
        assert_ok(xfer_cancel(receive));
        assert_int_equal(assert_ends(receive, -ECANCELED).length, 0);
        buffer_blank(room, LONG_LENGTH);
        assert_ok(end_beside(pair.a.agent, send).status);
        reuse(pair.b.agent, sent);
        deliver(&pair, sent, buffer_new(LONG_LENGTH), NEW_SEED);
        assert_blank(room, LONG_LENGTH);
    }
    pair_close(&pair);
}

/* The receiver never answers, so the close comes while the cancel still waits for it. */
TEST(closing_the_agent_ends_a_send_that_is_being_cancelled)
{
    struct ending ending = {0};
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
    struct buffer sent = message_in(pair.b.agent, testing_rdma() ? IN_NO_REGION : IN_A_REGION, LONG_LENGTH);
    xfer_request *send = post_send(pair.b.peer, 1, sent.data, LONG_LENGTH, NOTING(&ending));
    await_message(pair.a, 1, NULL);
    assert_ok(xfer_cancel(send));
    assert_ok(xfer_agent_close(pair.b.agent, XFER_FORCE | XFER_ABORT, PATIENCE_MS));
    assert_int_equal(ending.count, 1);
    assert_status(ending.result.status, -ECANCELED);
    agent_close(pair.a.agent);
}

#define DOOMED_LENGTH (6 * MIB) /* far more than the packets */

static void send_and_await_death(struct process *parent)
{
    struct side side = side_accept(parent, NULL);
    send_pattern(side.peer, 1, DOOMED_LENGTH);
    await_message(side, 2, NULL);
    barrier(parent);
    sleep_forever();
}

TEST(a_death_ends_both_directions_and_unpins_their_buffers)
{
    struct process *child = child_start(send_and_await_death);
    struct side side = side_dial(child, NULL);
    xfer_request *send = post_send(side.peer, 2, buffer_patterned(DOOMED_LENGTH, 2), DOOMED_LENGTH, NULL);
    unsigned char *room = buffer_new(DOOMED_LENGTH);
    await_message(side, 1, NULL);
    barrier(child);
    child_freeze(child);
    xfer_request *receive = post_recv(side, 1, room, DOOMED_LENGTH, NULL);
    child_kill(child);
    assert_ends(send, -ECONNRESET);
    int status = xfer_wait(receive, PATIENCE_MS, NULL);
    if (status || !testing_provider("shm")) /* where the receiver needs nothing of the sender */
        assert_status(status, -ECONNRESET);
    assert_in_range(registered(side), 0, DOOMED_LENGTH - 1);
    agent_close(side.agent);
}
