/* Which receive gets which message. */
#include "conformance/fixtures.h"
#include <dlfcn.h>

static xfer_request *post_masked(struct side side, uint64_t tag, uint64_t mask, uint32_t channel)
{
    xfer_request *request = NULL;
    assert_ok(xfer_recv(side.agent, side.peer, tag, mask, NULL, 0, OPTIONS(.channel = channel), &request));
    return request;
}

/* The immediate tells empty messages apart. */
static void send_marked(xfer_peer *peer, uint64_t tag, uint32_t channel, uint64_t mark)
{
    assert_done(post_send(peer, tag, NULL, 0, OPTIONS(.channel = channel, .immediate = mark)));
}

TEST(a_result_describes_its_message)
{
    const uint64_t tag = 0xfedcba9876543210, immediate = 0x8000000100000003;
    const uint32_t channel = UINT32_MAX;
    struct pair pair = pair_open(NULL, NULL);
    EACH_PROTOCOL (length) {
        unsigned char *data = buffer_new(length + 9);
        xfer_request *receive, *send = post_send(pair.a.peer, tag, buffer_patterned(length, 1), length,
                                                 OPTIONS(.channel = channel, .immediate = immediate));
        assert_ok(
            xfer_recv(pair.b.agent, NULL, 0, 0, data, length + 9, OPTIONS(.channel = channel), &receive));
        xfer_result received = assert_done(receive), sent = assert_done(send);
        assert_ptr_equal(received.peer, pair.b.peer);
        assert_true(received.tag == tag && received.immediate == immediate && received.channel == channel);
        assert_true(received.length == length && received.sent_length == length);
        assert_ptr_equal(sent.peer, pair.a.peer);
        assert_int_equal(sent.length, length);
        assert_string_equal(sent.method, received.method);
        if (length == SHORT_LENGTH)
            assert_string_equal(sent.method, "eager");
        else
            assert_rendezvous_method(sent.method, length);
        assert_pattern(data, length, 1, 0);
        assert_blank(data + length, 9);
    }
    pair_close(&pair);
}

/* The receiver makes no progress at first, so its ring fills. */
TEST(a_tried_send_is_delivered_in_order_or_has_no_effect)
{
    enum { COUNT = 1000 };
    static uint64_t numbers[COUNT];
    struct pair pair = pair_open(CONFIG(.flags = XFER_MANUAL), NULL);
    size_t delivered = 0;
    assert_status(xfer_try_send(pair.b.peer, 1, buffer_new(MIB), MIB, NULL), -EAGAIN);
    assert_status(xfer_try_send(pair.b.peer, 1, numbers, 8, OPTIONS(.flags = XFER_SYNC)), -EINVAL);
    for (uint64_t i = 0; i < COUNT; i++) {
        const xfer_options *options = OPTIONS(.channel = 3, .immediate = ~i);
        numbers[i] = i;
        int status = xfer_try_send(pair.b.peer, 1, &numbers[i], 8, options);
        if (status) {
            assert_status(status, -EAGAIN);
            assert_ok(xfer_send(pair.b.peer, 1, &numbers[i], 8, options, NULL));
        } else {
            numbers[i] = UINT64_MAX;
            delivered++;
        }
    }
    assert_true(delivered < COUNT);
    if (!dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD))
        assert_int_equal(delivered > 0, testing_provider("shm"));
    for (uint64_t i = 0, number; i < COUNT; i++) {
        xfer_result result = assert_done(post_recv(pair.a, 1, &number, 8, OPTIONS(.channel = 3)));
        assert_true(number == i && result.immediate == ~i);
    }
    assert_int_equal(peer_info(pair.b.peer).messages_sent, COUNT);
    pair_close(&pair);
}

/* Pending receives use up the agent's stock of requests along the way. */
TEST(a_tried_send_needs_no_request)
{
    struct pair pair = pair_open(NULL, NULL);
    bool delivers = testing_provider("shm") && !dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    for (uint64_t i = 0; i < 100; i++) {
        assert_ok(xfer_recv(pair.b.agent, pair.b.peer, 2, XFER_EXACT_TAG, NULL, 0, NULL, NULL));
        assert_int_equal(xfer_try_send(pair.b.peer, 1, &i, 8, NULL), delivers ? 0 : -EAGAIN);
    }
    pair_close(&pair);
}

TEST(every_bit_of_tag_and_mask_counts)
{
    struct pair pair = pair_open(NULL, NULL);
    for (uint64_t bit = 1; bit; bit <<= 1) {
        xfer_request *exact = post_masked(pair.b, 0, XFER_EXACT_TAG, 0);
        xfer_request *only_that_bit = post_masked(pair.b, 0, bit, 0);
        xfer_request *all_but_that_bit = post_masked(pair.b, 0, ~bit, 0);
        send_marked(pair.a.peer, bit, 0, 0);
        send_marked(pair.a.peer, ~bit, 0, 0);
        send_marked(pair.a.peer, 0, 0, 0);
        assert_int_equal(assert_done(all_but_that_bit).tag, bit);
        assert_int_equal(assert_done(only_that_bit).tag, ~bit);
        assert_int_equal(assert_done(exact).tag, 0);
    }
    pair_close(&pair);
}

TEST(eager_and_rendezvous_messages_match_in_the_order_sent)
{
    const uint64_t lengths[] = {LONG_LENGTH, 1, SHORT_LENGTH, LONG_LENGTH, 0, LONG_LENGTH, 2};
    struct pair pair = pair_open(NULL, NULL);
    for (int receives_first = 0; receives_first < 2; receives_first++) {
        xfer_request *receives[COUNT_OF(lengths)];
        unsigned char *data[COUNT_OF(lengths)];
        for (int step = 0; step < 2; step++) {
            for (size_t i = 0; i < COUNT_OF(lengths); i++) {
                if (step == receives_first) {
                    assert_ok(
                        xfer_send(pair.a.peer, 7, buffer_patterned(lengths[i], i), lengths[i], NULL, NULL));
                } else {
                    data[i] = buffer_new(lengths[i]);
                    receives[i] = post_recv(pair.b, 7, data[i], lengths[i], NULL);
                }
            }
            pair_exchange(&pair);
        }
        for (size_t i = 0; i < COUNT_OF(lengths); i++) {
            assert_int_equal(assert_done(receives[i]).length, lengths[i]);
            assert_pattern(data[i], lengths[i], i, 0);
        }
    }
    pair_close(&pair);
}

/* A send or a receive, in a model that matches by searching lists from the oldest. */
struct modelled {
    bool waiting;
    int sender; /* -1 for a receive from anyone */
    uint32_t channel;
    uint64_t tag, mask;
    xfer_request *request;
};

static bool model_matches(const struct modelled *receive, const struct modelled *message)
{
    return receive->waiting && message->waiting && receive->channel == message->channel &&
           (receive->sender < 0 || receive->sender == message->sender) &&
           ((receive->tag ^ message->tag) & receive->mask) == 0;
}

static struct modelled random_operation(uint64_t *random, bool receive)
{
    struct modelled operation = {.waiting = true};
    operation.sender = (int)random_below(random, 2 + receive) - receive;
    operation.channel = (uint32_t)random_below(random, 2);
    operation.tag = random_below(random, 8);
    /* More masks than an agent hashes by at once. */
    operation.mask = random_below(random, 2) ? XFER_EXACT_TAG : random_below(random, 256);
    return operation;
}

TEST(random_matching_follows_the_model)
{
    enum { STEPS = 600 };
    static struct modelled messages[STEPS], receives[STEPS];
    uint64_t random = test_seed();
    xfer_agent *agent = agent_open(NULL);
    struct pair pairs[2] = {pair_connect(agent_open(NULL), agent), pair_connect(agent_open(NULL), agent)};
    for (size_t step = 0; step < STEPS; step++) {
        /* Each queue in turn grows long. */
        bool receiving = random_below(&random, 4) < (step / 100 % 2 ? 3 : 1);
        struct modelled *new = receiving ? &receives[step] : &messages[step];
        *new = random_operation(&random, receiving);
        if (receiving) {
            struct side side = {agent, new->sender < 0 ? NULL : pairs[new->sender].b.peer};
            new->request = post_masked(side, new->tag, new->mask, new->channel);
        } else {
            send_marked(pairs[new->sender].a.peer, new->tag, new->channel, step);
            pair_exchange(&pairs[new->sender]);
        }
        for (size_t old = 0; old < step; old++) {
            size_t sent = receiving ? old : step;
            struct modelled *receive = &receives[receiving ? step : old];
            if (!model_matches(receive, &messages[sent]))
                continue;
            xfer_result result = assert_done(receive->request);
            assert_int_equal(result.immediate, sent);
            assert_ptr_equal(result.peer, pairs[messages[sent].sender].b.peer);
            receive->waiting = messages[sent].waiting = false;
        }
    }
    for (size_t i = 0; i < STEPS; i++)
        if (receives[i].waiting)
            assert_status(xfer_wait(receives[i].request, 0, NULL), -EINPROGRESS);
    agent_close(pairs[0].a.agent);
    pair_close(&pairs[1]);
}

TEST(a_probe_leaves_the_message)
{
    struct pair pair = pair_open(NULL, NULL);
    xfer_result result = {.size = sizeof result};
    int64_t start = now_ms();
    assert_status(xfer_probe(pair.b.agent, NULL, 0, 0, NULL, GLANCE_MS, &result), -ENOMSG);
    assert_true(now_ms() - start >= GLANCE_MS);
    EACH_PROTOCOL (length) {
        assert_ok(xfer_send(pair.a.peer, 0x35, buffer_patterned(length, 0x35), length,
                            OPTIONS(.immediate = 4), NULL));
        for (int i = 0; i < 2; i++) {
            assert_ok(xfer_probe(pair.b.agent, NULL, 0x30, 0xf0, NULL, PATIENCE_MS, &result));
            assert_true(result.tag == 0x35 && result.immediate == 4 && result.sent_length == length);
            assert_ptr_equal(result.peer, pair.b.peer);
            assert_null(result.message);
        }
        assert_status(xfer_probe(pair.b.agent, NULL, 0x30, 0xff, NULL, 0, &result), -ENOMSG);
        assert_no_message(pair.b, 1);
        expect_pattern(pair.b, 0x35, length);
        assert_no_message(pair.b, 0);
    }
    pair_close(&pair);
}

TEST(a_claimed_message_goes_only_to_its_claimant)
{
    struct pair pair = pair_open(NULL, NULL);
    EACH_PROTOCOL (length) {
        unsigned char *data = buffer_new(length);
        assert_ok(xfer_send(pair.a.peer, 1, buffer_patterned(length, 50), length, NULL, NULL));
        send_pattern(pair.a.peer, 1, 9);
        xfer_result claim = await_message(pair.b, 1, OPTIONS(.flags = XFER_CLAIM));
        assert_non_null(claim.message);
        assert_int_equal(claim.sent_length, length);
        expect_pattern(pair.b, 1, 9);
        assert_no_message(pair.b, 0);

        xfer_result result = assert_done(post_recv((struct side){.agent = pair.b.agent}, 0, data, length,
                                                   OPTIONS(.message = claim.message)));
        assert_true(result.tag == 1 && result.length == length);
        assert_pattern(data, length, 50, 0);
    }
    /* One that is never received is freed with its agent. */
    send_pattern(pair.a.peer, 2, 9);
    await_message(pair.b, 2, OPTIONS(.flags = XFER_CLAIM));
    pair_close(&pair);
}

TEST(a_synchronous_send_waits_for_its_receive)
{
    const uint64_t lengths[] = {0, SHORT_LENGTH, LONG_LENGTH};
    struct pair pair = pair_open(NULL, NULL);
    for (size_t i = 0; i < COUNT_OF(lengths); i++) {
        xfer_request *send = post_send(pair.a.peer, 1, buffer_patterned(lengths[i], 1), lengths[i],
                                       OPTIONS(.flags = XFER_SYNC));
        await_message(pair.b, 1, NULL);
        pair_exchange(&pair);
        assert_status(xfer_wait(send, 0, NULL), -EINPROGRESS);
        expect_pattern(pair.b, 1, lengths[i]);
        assert_int_equal(assert_done(send).length, lengths[i]);
    }
    pair_close(&pair);
}

/* Receives that pass over many messages make the agent hash those under the receives' masks. There are more
 * masks here than it can hash at once, and messages keep arriving. */
TEST(masked_receives_take_the_oldest_of_many_waiting_messages)
{
    enum { SENDERS = 2, ROUNDS = 4, EACH_ROUND = 200, TOTAL = ROUNDS * EACH_ROUND, TAGS = 256 };
    enum { MASKS = 24 };
    struct {
        uint64_t tag;
        uint32_t channel;
        size_t sender;
        bool taken;
    } sent[TOTAL];
    uint64_t random = test_seed();
    xfer_agent *receiver = agent_open(NULL);
    struct pair pairs[SENDERS];
    for (size_t i = 0; i < SENDERS; i++)
        pairs[i] = pair_connect(agent_open(NULL), receiver);
    for (size_t count = 0; count < TOTAL;) {
        for (size_t end = count + EACH_ROUND; count < end; count++) {
            size_t sender = count * SENDERS / EACH_ROUND % SENDERS;
            sent[count] = (__typeof__(*sent)){random_below(&random, TAGS), 1 + count % 2, sender, false};
            assert_ok(xfer_send(pairs[sender].a.peer, sent[count].tag, NULL, 0,
                                OPTIONS(.channel = sent[count].channel, .immediate = count), NULL));
            if ((count + 1) % (EACH_ROUND / SENDERS) == 0)
                pair_exchange(&pairs[sender]); /* so that the order across senders is known */
        }
        for (size_t search = 0; search < 4 * EACH_ROUND; search++) {
            size_t kind = (search / 8 + random_below(&random, 2)) % (4 * (size_t)MASKS), oldest = 0;
            uint64_t mask = 0xff ^ kind / 4, tag = random_below(&random, TAGS);
            xfer_peer *from = kind & 1 ? pairs[search % SENDERS].b.peer : NULL;
            const xfer_options *options = OPTIONS(.channel = 1 + kind / 2 % 2);
            while (oldest < count &&
                   (sent[oldest].taken || sent[oldest].channel != options->channel ||
                    (sent[oldest].tag ^ tag) & mask || (from && from != pairs[sent[oldest].sender].b.peer)))
                oldest++;
            xfer_result result = {.size = sizeof result};
            assert_status(xfer_probe(receiver, from, tag, mask, options, 0, &result),
                          oldest < count ? 0 : -ENOMSG);
            if (oldest == count)
                continue;
            assert_int_equal(result.immediate, oldest);
            if (search % 3)
                continue;
            xfer_request *receive;
            assert_ok(xfer_recv(receiver, from, tag, mask, NULL, 0, options, &receive));
            assert_int_equal(assert_done(receive).immediate, oldest);
            sent[oldest].taken = true;
        }
    }
    for (size_t i = 0; i < SENDERS; i++)
        agent_close(pairs[i].a.agent);
    agent_close(receiver);
}

/* Receives are kept in different forms, by their options and by what was posted before them. A message that
 * none of them wants, at any point between the posts, changes their form again. */
TEST(receives_of_every_form_match_in_the_order_posted)
{
    enum { PLAIN, WITH_DEADLINE, FROM_ANY, MASKED, KINDS, POSTS = 3, TAG = 5, OTHER_TAG = 8 };
    struct pair pair = pair_open(NULL, NULL);
    for (int round = 0; round < KINDS * KINDS * KINDS * (POSTS + 1); round++) {
        xfer_request *receives[POSTS];
        uint64_t got[POSTS];
        int passed_after = round % (POSTS + 1);
        for (int i = 0, kinds = round / (POSTS + 1); i < POSTS; i++, kinds /= KINDS) {
            int kind = kinds % KINDS;
            assert_ok(xfer_recv(pair.b.agent, kind == FROM_ANY ? NULL : pair.b.peer, TAG,
                                kind == MASKED ? 1 : XFER_EXACT_TAG, &got[i], sizeof *got,
                                OPTIONS(.deadline_ms = kind == WITH_DEADLINE ? PATIENCE_MS : 0),
                                &receives[i]));
            if (i == passed_after) {
                assert_done(post_send(pair.a.peer, OTHER_TAG, NULL, 0, NULL));
                await_message(pair.b, OTHER_TAG, NULL);
                assert_done(post_recv(pair.b, OTHER_TAG, NULL, 0, NULL));
            }
        }
        for (uint64_t i = 0; i < POSTS; i++)
            assert_done(post_send(pair.a.peer, TAG, &i, sizeof i, OPTIONS(.immediate = i)));
        for (uint64_t i = 0; i < POSTS; i++) {
            assert_int_equal(assert_done(receives[i]).immediate, i);
            assert_int_equal(got[i], i);
        }
    }
    pair_close(&pair);
}
