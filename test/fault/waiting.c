/* A request waits only for what it needs. The owner is stopped, so that whatever needs it stays pending.
 *
 * `run` chooses the paths by a test's prefix. "unserved" needs a get that ends without the owner's CPU, and
 * "one_host" needs mapped memory. */
#include "work.h"
#include <string.h>

#define WORD 8
#define HUGE_AREA (64 * MIB)

static xfer_request *post_word(const struct end *end, unsigned direction, const xfer_options *options)
{
    return post_rma(direction, (xfer_entry){end->region, 0, end->remote, 0, WORD}, options);
}

static void get_word(const struct end *end)
{
    buffer_blank(end->data, WORD);
    assert_done(post_word(end, XFER_READ, NULL));
    assert_pattern(end->data, WORD, AREA_SEED, 0);
}

/* Publishes the owner's area again, as a second region. Returns its address. */
static int64_t register_again(struct end *end, struct process *parent, int64_t flags)
{
    (void)parent;
    region_register(end->agent, end->data, end->setup.length,
                    ACCESS(.flags = (unsigned)flags, .name = "again"));
    return (int64_t)(uintptr_t)end->data;
}

/* `blocked` needs the stopped owner, and a get of a granted region must pass it. */
static void expect_get_to_pass(struct duo *duo, xfer_request *blocked)
{
    assert_pending(blocked);
    get_word(&duo->end);
    assert_pending(blocked);
    child_thaw(duo->other.process);
    assert_done(blocked);
}

TEST(unserved_a_get_passes_the_first_access_of_another_region)
{
    for (int by_address = 0; by_address < 2; by_address++) {
        struct duo duo = duo_open((struct setup){.length = SMALL_AREA, .allocated = true});
        struct end spare = end_beside(&duo.end);
        int64_t address = errand_run(&duo.other, register_again, by_address ? XFER_BY_ADDRESS : 0);
        xfer_region *again = region_find(duo.end.peer, by_address ? NULL : "again");
        get_word(&duo.end);
        child_freeze(duo.other.process);
        buffer_blank(spare.data, WORD);
        xfer_entry first_access = {spare.region, 0, again, by_address ? (uint64_t)address : 0, WORD};
        expect_get_to_pass(&duo, post_rma(XFER_READ, first_access, NULL));
        assert_pattern(spare.data, WORD, AREA_SEED, 0);
        area_close(&spare);
        duo_close(&duo);
    }
}

/* More of them than may be looked up at once. */
TEST(every_lookup_of_a_raw_address_gets_its_turn)
{
    xfer_request *gets[4 * LOOKUPS_MAX];
    struct duo duo = duo_open((struct setup){.length = SMALL_AREA});
    uint64_t address = (uint64_t)errand_run(&duo.other, register_again, XFER_BY_ADDRESS);
    xfer_region *everything = region_find(duo.end.peer, NULL);
    buffer_blank(duo.end.data, COUNT_OF(gets) * WORD);
    child_freeze(duo.other.process);
    for (size_t i = 0; i < COUNT_OF(gets); i++) {
        uint64_t remote = i % 2 ? address + i * WORD : WORD; /* every other one lies in no region */
        gets[i] = post_rma(XFER_READ, (xfer_entry){duo.end.region, i * WORD, everything, remote, WORD}, NULL);
    }
    assert_pending(gets[COUNT_OF(gets) - 1]);
    child_thaw(duo.other.process);
    for (size_t i = 0; i < COUNT_OF(gets); i++) {
        assert_ends(gets[i], i % 2 ? 0 : -ESTALE);
        if (i % 2)
            assert_pattern(duo.end.data + i * WORD, WORD, AREA_SEED, i * WORD);
    }
    duo_close(&duo);
}

/* Many small pieces are packed. Those of a get fill the read window, and those of a put the transport. */
TEST(unserved_a_get_passes_a_packed_transfer_that_waits_for_the_owner)
{
    const uint64_t piece = 512, stride = 2 * piece, length = 4 * READ_WINDOW;
    for (unsigned direction = XFER_READ; direction <= XFER_WRITE; direction <<= 1) {
        struct duo duo = duo_open((struct setup){.length = length});
        struct end spare = end_beside(&duo.end);
        get_word(&duo.end);
        child_freeze(duo.other.process);
        expect_get_to_pass(&duo, post_rma(direction, (xfer_entry){spare.region, 0, spare.remote, 0, piece},
                                          OPTIONS(.repeat = length / stride, .local_stride = stride,
                                                  .remote_stride = stride)));
        area_close(&spare);
        duo_close(&duo);
    }
}

TEST(one_host_a_mapped_atomic_passes_messages_that_wait_for_room)
{
    struct duo duo = duo_open((struct setup){.length = SMALL_AREA, .allocated = true});
    xfer_request *last = NULL;
    get_word(&duo.end);
    child_freeze(duo.other.process);
    for (int i = 0; i < PENDING_SENDS; i++)
        assert_ok(
            xfer_send(duo.end.peer, 1, duo.end.data, WORD, NULL, i == PENDING_SENDS - 1 ? &last : NULL));
    assert_string_equal(word_update(duo.end.remote, 0, WORD, XFER_OR, 0, 0).method, "mapped");
    expect_get_to_pass(&duo, last);
    duo_close(&duo);
}

static struct duo duo_with_manual_end(uint64_t length)
{
    struct duo duo = {end_open((struct setup){.length = length, .agent_flags = XFER_MANUAL}),
                      other_start((struct setup){.length = length})};
    end_dial(&duo.end, &duo.other.card);
    return duo;
}

static void note_order(void *context, const xfer_result *result)
{
    static int ends;
    assert_ok(result->status);
    *(int *)context = ++ends;
}

/* The agent is manual, so the large one cannot finish before the others are posted. The word may pass a full
 * window, and the longer one has to wait for its turn. */
TEST(small_transfers_do_not_wait_for_all_of_a_large_one)
{
    struct duo duo = duo_with_manual_end(HUGE_AREA);
    struct end *end = &duo.end;
    for (unsigned direction = XFER_READ; direction <= XFER_WRITE; direction <<= 1) {
        const uint64_t lengths[] = {HUGE_AREA / 2, WORD, 2 * SMALL_REQUEST};
        xfer_request *requests[COUNT_OF(lengths)];
        int ended[COUNT_OF(lengths)];
        assert_done(post_word(end, direction, NULL));
        for (size_t i = 0, at = 0; i < COUNT_OF(lengths); at += lengths[i++])
            requests[i] = post_rma(direction, (xfer_entry){end->region, at, end->remote, at, lengths[i]},
                                   OPTIONS(.on_end = note_order, .context = &ended[i]));
        for (size_t i = 0; i < COUNT_OF(lengths); i++)
            assert_method(assert_done(requests[i]).method);
        assert_true(ended[1] < ended[0] && ended[2] < ended[0]);
    }
    duo_close(&duo);
}

static int64_t publish_again(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    return (int64_t)(uintptr_t)region_register(end->agent, end->data, WORD, ACCESS(.name = "again"));
}

static int64_t close_again(struct end *end, struct process *parent, int64_t region)
{
    (void)end, (void)parent;
    return xfer_region_close((xfer_region *)(uintptr_t)region, 0); // NOLINT(performance-no-int-to-ptr)
}

/* The agent is manual, so it has not read the revocation when it posts. */
TEST(one_host_a_revocation_does_not_stop_access_to_other_regions)
{
    for (int atomic = 0; atomic < 2; atomic++) {
        struct duo duo = {end_open((struct setup){.length = SMALL_AREA, .agent_flags = XFER_MANUAL}),
                          other_start((struct setup){.length = SMALL_AREA, .allocated = true})};
        end_dial(&duo.end, &duo.other.card);
        int64_t region = errand_run(&duo.other, publish_again, 0);
        struct end closing = duo.end;
        closing.remote = region_find(duo.end.peer, "again");
        get_word(&closing);
        get_word(&duo.end);
        assert_ok((int)errand_run(&duo.other, close_again, region));
        child_freeze(duo.other.process);
        xfer_result result = atomic ? word_update(duo.end.remote, 0, WORD, XFER_OR, 0, 0)
                                    : assert_done(post_word(&duo.end, XFER_READ, NULL));
        assert_string_equal(result.method, "mapped");
        child_thaw(duo.other.process);
        duo_close(&duo);
    }
}

/* Of three that wait for one thing, the first is cancelled and the second passes its deadline. The third
 * waits on, until the owner runs or dies. */
TEST(a_parked_request_can_end_in_every_way)
{
    for (int killed = 0; killed < 2; killed++) {
        struct duo duo = duo_open((struct setup){.length = SMALL_AREA});
        uint64_t address = (uint64_t)errand_run(&duo.other, register_again, XFER_BY_ADDRESS);
        xfer_region *everything = region_find(duo.end.peer, NULL);
        const struct {
            unsigned direction;
            xfer_entry entry;
        } kinds[] = {{XFER_READ, {duo.end.region, 0, duo.end.remote, 0, WORD}},
                     {XFER_READ, {duo.end.region, 0, everything, address, WORD}},
                     {XFER_WRITE, {duo.end.region, WORD, duo.end.remote, WORD, WORD}}};
        xfer_request *waiting[COUNT_OF(kinds)];
        child_freeze(duo.other.process);
        for (size_t i = 0; i < COUNT_OF(kinds); i++) {
            xfer_request *cancelled = post_rma(kinds[i].direction, kinds[i].entry, NULL);
            assert_ok(xfer_cancel(cancelled)); /* after a packed put, this leaves a fence to park on */
            xfer_request *late = post_rma(kinds[i].direction, kinds[i].entry, OPTIONS(.deadline_ms = 1));
            waiting[i] = post_rma(kinds[i].direction, kinds[i].entry, NULL);
            assert_ends(cancelled, -ECANCELED);
            assert_ends(late, -ETIMEDOUT);
        }
        killed ? child_kill(duo.other.process) : child_thaw(duo.other.process);
        for (size_t i = 0; i < COUNT_OF(kinds); i++)
            assert_ends(waiting[i], killed ? -ECONNRESET : 0);
        killed ? end_close(&duo.end) : duo_close(&duo);
    }
}

/* The same agent and area, connected to one more peer. */
static struct end end_towards(const struct end *end, const struct card *card)
{
    struct end second = *end;
    end_dial(&second, card);
    return second;
}

/* This races with the put on purpose, since nothing else tells the owner that it has come. */
__attribute__((noinline, no_sanitize("thread"))) static uint64_t peek_word(const void *word)
{
    return *(const volatile uint64_t *)word;
}

static int64_t await_blank_word(struct end *end, struct process *parent, int64_t unused)
{
    (void)parent, (void)unused;
    uint64_t pattern;
    pattern_fill(&pattern, WORD, AREA_SEED, 0);
    assert_soon(peek_word(end->data) != pattern);
    return 0;
}

/* The agent makes no progress after the cancel, so the put arrives only if it leaves in its post. */
TEST(a_cancel_does_not_pause_other_peers)
{
    struct duo duo = duo_with_manual_end(LARGE_AREA);
    struct other bystander = other_start((struct setup){0});
    struct end spare = end_beside(&duo.end), second = end_towards(&spare, &bystander.card);
    assert_done(post_word(&second, XFER_WRITE, NULL));
    assert_ok(work_try(&duo.end, WORK_GET, PATIENCE_MS));
    child_freeze(duo.other.process);
    xfer_request *cancelled = work_post(&duo.end, WORK_GET, NULL);
    assert_ok(xfer_cancel(cancelled));
    buffer_blank(second.data, WORD);
    xfer_request *put = post_word(&second, XFER_WRITE, NULL);
    errand_run(&bystander, await_blank_word, 0);
    assert_ends(cancelled, -ECANCELED);
    assert_done(put);
    child_thaw(duo.other.process);
    other_finish(&bystander);
    area_close(&spare);
    duo_close(&duo);
}

/* To end the cancelled get, a provider may have to abort the other peer's operations too. */
TEST(a_cancel_leaves_another_peers_transfer_its_method)
{
    struct duo duo = duo_with_manual_end(LARGE_AREA);
    struct other bystander = other_start((struct setup){0});
    struct end spare = end_beside(&duo.end), second = end_towards(&spare, &bystander.card);
    const char *method = assert_done(work_post(&second, WORK_GET, NULL)).method;
    assert_ok(work_try(&duo.end, WORK_GET, PATIENCE_MS));
    child_freeze(duo.other.process);
    child_freeze(bystander.process);
    buffer_blank(second.data, LARGE_AREA);
    xfer_request *get = work_post(&second, WORK_GET, NULL), *cancelled = work_post(&duo.end, WORK_GET, NULL);
    assert_ok(xfer_cancel(cancelled));
    assert_ends(cancelled, -ECANCELED);
    child_thaw(bystander.process);
    assert_string_equal(assert_done(get).method, method);
    assert_pattern(second.data, LARGE_AREA, AREA_SEED, 0);
    child_thaw(duo.other.process);
    other_finish(&bystander);
    area_close(&spare);
    duo_close(&duo);
}
