/* Atomics, signals and flush. Their words are host memory, whatever the kind of the other buffers. */
#include "conformance/fixtures.h"
#include <pthread.h>

#define WORDS 8
#define EACH_OWNER(allocated) for (int allocated = 0; (allocated) < 2; (allocated)++)

/* Words of b's, and a's handle of them. */
struct words {
    _Atomic uint64_t *at;
    xfer_region *own, *remote;
};

static struct words words_open(struct pair *pair, bool allocated, unsigned flags)
{
    static _Atomic uint64_t registered[WORDS];
    struct words words = {.at = registered};
    for (size_t i = 0; i < WORDS; i++)
        registered[i] = 0;
    if (allocated)
        assert_ok(xfer_allocate(pair->b.agent, sizeof registered, ACCESS(.flags = flags), (void **)&words.at,
                                &words.own));
    else
        words.own = region_register(pair->b.agent, registered, sizeof registered, ACCESS(.flags = flags));
    words.remote = region_import(pair->a.peer, words.own);
    return words;
}

TEST(each_atomic_gives_the_old_value_and_changes_only_its_word)
{
    const uint64_t old = 0xf0f0f0f0fffffffe, operand = 0x0123456700000005;
    const struct {
        xfer_op op;
        uint64_t expected, wide, narrow;
    } cases[] = {{XFER_SUM, 0, old + operand, 3},
                 {XFER_AND, 0, old & operand, 4},
                 {XFER_OR, 0, old | operand, 0xffffffff},
                 {XFER_XOR, 0, old ^ operand, 0xfffffffb},
                 {XFER_SWAP, 0, operand, 5},
                 {XFER_COMPARE_SWAP, old, operand, 5},
                 {XFER_COMPARE_SWAP, old - 1, old, 0xfffffffe}};
    struct pair pair = pair_open(NULL, NULL);
    EACH_OWNER (allocated) {
        struct words words = words_open(&pair, allocated, 0);
        xfer_result result;
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            words.at[1] = words.at[2] = old;
            assert_int_equal(
                word_update(words.remote, 8, 8, cases[i].op, operand, cases[i].expected).previous, old);
            result = word_update(words.remote, 16, 4, cases[i].op, operand, cases[i].expected);
            assert_int_equal(result.previous, (uint32_t)old);
            assert_int_equal(words.at[1], cases[i].wide);
            assert_int_equal(words.at[2], old >> 32 << 32 | cases[i].narrow);
            assert_int_equal(words.at[0] | words.at[3], 0);
        }
        bool mapped = allocated && testing_provider("shm") && strcmp(tested_rma(), "served") != 0;
        assert_string_equal(result.method, mapped ? "mapped" : testing_provider("shm") ? "ring" : "served");
    }
    pair_close(&pair);
}

static uint64_t bits_of(xfer_type type, double number)
{
    uint64_t bits = 0;
    if (type == XFER_FLOAT)
        memcpy(&bits, &(float){(float)number}, sizeof(float));
    else
        memcpy(&bits, &number, sizeof number);
    return bits;
}

TEST(floats_and_doubles_are_added_and_swapped)
{
    const struct {
        xfer_op op;
        double operand, expected, after;
    } cases[] = {
        {XFER_SUM, 1.5, 0, 1.5},          {XFER_SUM, -4.25, 0, -2.75}, {XFER_COMPARE_SWAP, 9, 2.75, -2.75},
        {XFER_COMPARE_SWAP, 9, -2.75, 9}, {XFER_SWAP, -0.0, 0, -0.0},  {XFER_COMPARE_SWAP, 1, 0.0, -0.0}};
    struct pair pair = pair_open(NULL, NULL);
    EACH_OWNER (allocated) {
        struct words words = words_open(&pair, allocated, 0);
        for (xfer_type type = XFER_FLOAT; type <= XFER_DOUBLE; type++) {
            words.at[1] = 0;
            for (size_t i = 0; i < COUNT_OF(cases); i++) {
                uint64_t before = words.at[1];
                xfer_request *request;
                assert_ok(xfer_atomic(words.remote, 8, type, cases[i].op, bits_of(type, cases[i].operand),
                                      bits_of(type, cases[i].expected), NULL, &request));
                assert_int_equal(assert_done(request).previous, before);
                assert_int_equal(words.at[1], bits_of(type, cases[i].after));
            }
            assert_status(xfer_atomic(words.remote, 8, type, XFER_XOR, 1, 0, NULL, NULL), -EINVAL);
            assert_status(xfer_atomic(words.remote, 8, type, XFER_PRODUCT, 1, 0, NULL, NULL), -EINVAL);
        }
        assert_status(xfer_atomic(words.remote, 8, XFER_FLOAT16, XFER_SUM, 1, 0, NULL, NULL), -EINVAL);
    }
    pair_close(&pair);
}

TEST(atomics_take_effect_in_the_order_posted)
{
    enum { COUNT = 2000 };
    static xfer_request *requests[COUNT];
    struct pair pair = pair_open(NULL, NULL);
    EACH_OWNER (allocated) {
        struct words words = words_open(&pair, allocated, 0);
        for (uint64_t i = 0; i < COUNT; i++) {
            assert_ok(xfer_atomic(words.remote, 0, XFER_UINT64, XFER_SWAP, i + 1, 0, NULL, &requests[i]));
            if (i % 7 == 0)
                xfer_progress(pair.a.agent, 0);
        }
        for (uint64_t i = 0; i < COUNT; i++)
            assert_int_equal(assert_done(requests[i]).previous, i);
    }
    pair_close(&pair);
}

TEST(a_bad_atomic_is_refused_and_the_connection_lives)
{
    struct pair pair = pair_open(NULL, NULL);
    EACH_OWNER (allocated) {
        struct words words = words_open(&pair, allocated, XFER_WRITE);
        xfer_request *request;
        assert_status(xfer_atomic(words.remote, 0, XFER_UINT64, XFER_SUM, 1, 0, NULL, NULL), -EACCES);
        words = words_open(&pair, allocated, 0);
        assert_status(xfer_atomic(words.own, 0, XFER_UINT64, XFER_SUM, 1, 0, NULL, NULL), -EINVAL);
        assert_status(xfer_atomic(words.remote, 0, XFER_UINT16, XFER_SUM, 1, 0, NULL, NULL), -EINVAL);
        assert_status(xfer_atomic(words.remote, 0, XFER_UINT64, XFER_MIN, 1, 0, NULL, NULL), -EINVAL);
        assert_status(xfer_atomic(words.remote, 4, XFER_UINT64, XFER_SUM, 1, 0, NULL, NULL), -EINVAL);
        assert_error_names("multiple");
        assert_status(xfer_atomic(words.remote, 8 * WORDS, XFER_UINT32, XFER_SUM, 1, 0, NULL, NULL), -ERANGE);
        assert_status(xfer_atomic(words.remote, UINT64_MAX - 7, XFER_UINT64, XFER_SUM, 1, 0, NULL, NULL),
                      -ERANGE);
        assert_int_equal(word_update(words.remote, 0, 8, XFER_SUM, 1, 0).previous, 0);
        assert_int_equal(word_update(words.remote, 0, 8, XFER_SUM, 1, 0).previous, 1);
        assert_ok(xfer_region_close(words.own, PATIENCE_MS));
        assert_ok(xfer_atomic(words.remote, 0, XFER_UINT64, XFER_SUM, 1, 0, NULL, &request));
        assert_ends(request, -ESTALE);
        pair_exchange(&pair);
    }
    pair_close(&pair);
}

TEST(a_signal_follows_its_data)
{
    const uint64_t *lengths;
    size_t count = edge_lengths(&lengths);
    struct arena arena = arena_open(lengths[count - 1] + 1, NULL);
    EACH_OWNER (allocated) {
        struct words words = words_open(&arena.pair, allocated, XFER_WRITE);
        arena_prepare(&arena, XFER_WRITE);
        for (uint64_t i = 0, seen; i < count; i++) {
            xfer_entry entry = arena_entry(&arena, 1, 1, lengths[i]);
            const xfer_options *options =
                OPTIONS(.flags = i % 2 ? XFER_SIGNAL_ADD : 0, .signal = words.remote, .signal_offset = 8,
                        .signal_value = i % 2 ? 1 : i + 1);
            xfer_request *request = post_rma(XFER_WRITE, entry, options);
            assert_ok(xfer_signal_wait(words.own, 8, i + 1, arena.pair.b.peer, PATIENCE_MS, &seen));
            assert_int_equal(seen, i + 1);
            agent_synchronise(arena.pair.a.agent);
            arena_take(&arena, XFER_WRITE, entry);
            assert_int_equal(assert_done(request).previous, 0);
            assert_int_equal(words.at[1], i + 1);
        }
    }
    pair_close(&arena.pair);
}

TEST(a_get_signals_and_then_sends_its_notice)
{
    struct arena arena = arena_open(SHORT_LENGTH, NULL);
    struct words words = words_open(&arena.pair, false, 0);
    xfer_entry entry = arena_entry(&arena, 0, 0, SHORT_LENGTH);
    arena_prepare(&arena, XFER_READ);
    xfer_request *request =
        post_rma(XFER_READ, entry, OPTIONS(.signal = words.remote, .signal_value = 7, .notice = ""));
    await_message(arena.pair.b, 0, NULL);
    assert_int_equal(words.at[0], 7);
    assert_int_equal(assert_done(request).length, SHORT_LENGTH);
    arena_take(&arena, XFER_READ, entry);
    pair_close(&arena.pair);
}

TEST(a_failed_put_never_signals_and_a_stale_signal_fails_its_put)
{
    struct arena arena = arena_open(LONG_LENGTH, NULL);
    xfer_region *withdrawn = region_register(arena.pair.b.agent, arena.far, LONG_LENGTH, NULL);
    xfer_region *stale = region_import(arena.pair.a.peer, withdrawn);
    assert_ok(xfer_region_close(withdrawn, PATIENCE_MS));
    EACH_OWNER (allocated) {
        struct words words = words_open(&arena.pair, allocated, 0);
        const xfer_options *options = OPTIONS(.signal = words.remote, .signal_value = 1, .notice = "");
        EACH_PROTOCOL (length) {
            xfer_entry entries[] = {{arena.local, 0, stale, 0, 1}, arena_entry(&arena, 0, 0, length)};
            assert_ends(post_batch(XFER_WRITE, entries, 2, options), -ESTALE);
        }
        pair_exchange(&arena.pair);
        assert_status(xfer_signal_wait(words.own, 0, 1, NULL, GLANCE_MS, NULL), -EINPROGRESS);
        assert_ok(xfer_region_close(words.own, PATIENCE_MS));
        EACH_PROTOCOL (length) {
            assert_ends(post_rma(XFER_WRITE, arena_entry(&arena, 0, 0, length), options), -ESTALE);
            assert_error_names("signal word");
        }
    }
    assert_status(xfer_put(arena.local, 0, arena.remote, 0, 1, OPTIONS(.signal = arena.local), NULL),
                  -EINVAL);
    pair_exchange(&arena.pair);
    assert_no_message(arena.pair.b, 0);
    pair_close(&arena.pair);
}

struct waiter {
    pthread_t thread;
    xfer_region *region;
    uint64_t offset;
};

static void *await_signal(void *argument)
{
    const struct waiter *waiter = argument;
    assert_ok(xfer_signal_wait(waiter->region, waiter->offset, 1, NULL, XFER_FOREVER, NULL));
    return NULL;
}

TEST(a_signal_wakes_each_thread_that_sleeps_on_its_word)
{
    struct pair pair = pair_open(NULL, NULL);
    EACH_OWNER (allocated) {
        struct words words = words_open(&pair, allocated, 0);
        struct waiter waiters[3];
        word_update(words.remote, 0, 8, XFER_SUM, 0, 0);
        for (size_t i = 0; i < COUNT_OF(waiters); i++) {
            waiters[i] = (struct waiter){.region = words.own, .offset = 8 * i};
            assert_ok(pthread_create(&waiters[i].thread, NULL, await_signal, &waiters[i]));
        }
        for (size_t i = COUNT_OF(waiters); i--;) {
            sleep_ms(GLANCE_MS);
            word_update(words.remote, 8 * i, 8, XFER_SUM, 1, 0);
            assert_ok(pthread_join(waiters[i].thread, NULL));
        }
    }
    pair_close(&pair);
}

TEST(a_wait_for_a_signal_ends_with_its_peer)
{
    struct pair pair = pair_open(NULL, NULL);
    struct words words = words_open(&pair, true, 0);
    uint64_t seen = 0;
    assert_status(xfer_signal_wait(words.own, 4, 1, NULL, 0, NULL), -EINVAL);
    assert_status(xfer_signal_wait(words.own, 8 * WORDS, 1, NULL, 0, NULL), -ERANGE);
    assert_status(xfer_signal_wait(words.remote, 0, 1, NULL, 0, NULL), -EINVAL);
    word_update(words.remote, 0, 8, XFER_SUM, 2, 0);
    assert_ok(xfer_region_close(words.remote, 0));
    assert_ok(xfer_peer_close(pair.a.peer, 0, PATIENCE_MS));
    assert_status(xfer_signal_wait(words.own, 0, 3, pair.b.peer, XFER_FOREVER, &seen), -ESHUTDOWN);
    assert_int_equal(seen, 2);
    assert_ok(xfer_signal_wait(words.own, 0, 2, pair.b.peer, 0, NULL));
    pair_close(&pair);
}

TEST(flush_waits_for_what_was_posted_and_reports_an_unwatched_failure_once)
{
    struct arena arena = arena_open(LONG_LENGTH, NULL);
    struct words words = words_open(&arena.pair, false, 0);
    xfer_agent *agent = arena.pair.a.agent;
    xfer_request *receive = post_recv(arena.pair.a, 9, NULL, 0, NULL), *watched;
    xfer_peer *scopes[] = {arena.pair.a.peer, NULL};
    for (size_t i = 0; i < COUNT_OF(scopes); i++) {
        arena_prepare(&arena, XFER_WRITE);
        assert_ok(xfer_put(arena.local, 0, arena.remote, 0, LONG_LENGTH,
                           OPTIONS(.signal = words.remote, .signal_value = i + 1), NULL));
        for (int n = 0; n < 300; n++)
            assert_ok(xfer_atomic(words.remote, 8, XFER_UINT64, XFER_SUM, 1, 0, NULL, NULL));
        assert_ok(xfer_flush(agent, scopes[i], PATIENCE_MS));
        assert_int_equal(words.at[0], i + 1);
        assert_int_equal(words.at[1], 300 * (i + 1));
        agent_synchronise(arena.pair.b.agent);
        arena_take(&arena, XFER_WRITE, arena_entry(&arena, 0, 0, LONG_LENGTH));
    }
    assert_ok(xfer_region_close(words.own, PATIENCE_MS));
    for (size_t i = 0; i < COUNT_OF(scopes); i++) {
        assert_ok(xfer_atomic(words.remote, 0, XFER_UINT64, XFER_SUM, 1, 0, NULL, NULL));
        assert_status(xfer_flush(agent, scopes[i], PATIENCE_MS), -ESTALE);
        assert_error_names("the atomic's word");
        assert_ok(xfer_atomic(words.remote, 0, XFER_UINT64, XFER_SUM, 1, 0, NULL, &watched));
        assert_ok(xfer_flush(agent, scopes[i], PATIENCE_MS));
        assert_status(xfer_wait(watched, 0, NULL), -ESTALE);
    }
    assert_ok(xfer_cancel(receive));
    assert_ends(receive, -ECANCELED);
    pair_close(&arena.pair);
}
