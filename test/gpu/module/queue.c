/* How submissions end: each on its own, with its signal last. */
#include "gpu/module/rig.h"

#define LENGTH ((uint64_t)4096)

struct rig {
    struct memory_queue *queue;
    unsigned char *to, *from; /* LENGTH for each slot */
};

static struct rig rig_open(void)
{
    return (struct rig){queue_open(), buffer_new(QUEUE_SLOTS * LENGTH),
                        buffer_patterned(QUEUE_SLOTS * LENGTH, 1)};
}

/* Even slots have one copy, for the copy engines, and odd ones have enough for the kernel. */
static void start(struct rig rig, unsigned slot, struct memory_signal signal)
{
    uint64_t count = slot % 2 ? 64 : 1, each = LENGTH / count;
    for (uint64_t i = 0, at = slot * LENGTH; i < count; i++, at += each)
        rig.queue->slots[slot].copies[i] =
            (struct memory_copy){ADDRESS(rig.to + at), ADDRESS(rig.from + at), each};
    submit_copies(rig.queue, slot, count, signal);
}

static void start_all(struct rig rig)
{
    for (unsigned slot = 0; slot < QUEUE_SLOTS; slot++)
        start(rig, slot, (struct memory_signal){0});
}

static void assert_arrives(struct rig rig, unsigned slot)
{
    assert_ok(outcome(rig.queue, slot));
    assert_pattern(rig.to + slot * LENGTH, LENGTH, 1, slot * LENGTH);
}

static uint64_t word_at(const void *word)
{
    uint64_t value;
    buffer_read(word, &value, sizeof value);
    return value;
}

static unsigned char *zeroed_word(void)
{
    unsigned char *word = buffer_new(sizeof(uint64_t));
    buffer_write(word, &(uint64_t){0}, sizeof(uint64_t));
    return word;
}

TEST(a_stalled_submission_holds_up_no_other)
{
    struct rig rig = rig_open();
    stall(rig.to, 2 * LENGTH);
    start_all(rig);
    for (unsigned slot = 2; slot < QUEUE_SLOTS; slot++)
        assert_arrives(rig, slot);
    assert_status(kind->poll(rig.queue, 0), -EINPROGRESS);
    assert_status(kind->poll(rig.queue, 1), -EINPROGRESS);
    assert_blank(rig.to, 2 * LENGTH);
    stall(NULL, 0);
    assert_arrives(rig, 0);
    assert_arrives(rig, 1);
    kind->close_queue(rig.queue);
}

TEST(a_failure_is_one_submissions_and_withholds_its_signal)
{
    struct rig rig = rig_open();
    unsigned char *word = zeroed_word();
    for (unsigned failing = 0; failing < 2; failing++) {
        fail_next(rig.to + failing * LENGTH, 1);
        start(rig, failing, (struct memory_signal){ADDRESS(word), 1, .add = failing});
        start(rig, 2, (struct memory_signal){0});
        assert_status(outcome(rig.queue, failing), -EIO);
        assert_contains(kind_error, "cannot finish a copy");
        assert_arrives(rig, 2);
        assert_int_equal(word_at(word), 0);
        start(rig, failing, (struct memory_signal){0});
        assert_arrives(rig, failing);
    }
    kind->close_queue(rig.queue);
}

/* The signal's misaligned address is refused once the copy is under way. */
TEST(a_refusal_is_reported_only_once_what_had_started_has_ended)
{
    struct rig rig = rig_open();
    stall(rig.to, LENGTH);
    start(rig, 0, (struct memory_signal){ADDRESS(rig.to) + 1, 1, false});
    sleep_ms(GLANCE_MS);
    assert_status(kind->poll(rig.queue, 0), -EINPROGRESS);
    stall(NULL, 0);
    assert_status(outcome(rig.queue, 0), -EIO);
    assert_contains(kind_error, "cannot start a copy");
    kind->close_queue(rig.queue);
}

TEST(a_submission_ends_even_if_its_event_cannot_be_recorded)
{
    struct rig rig = rig_open();
    CONTROL(_Atomic bool, "refuses_records") = true;
    stall(rig.to, LENGTH);
    start(rig, 0, (struct memory_signal){0});
    CONTROL(_Atomic bool, "refuses_records") = false;
    assert_status(kind->poll(rig.queue, 0), -EINPROGRESS);
    stall(NULL, 0);
    assert_arrives(rig, 0);
    kind->close_queue(rig.queue);
}

static void count_wake(void *wakes)
{
    ++*(_Atomic int *)wakes;
}

TEST(each_watched_submission_wakes_its_watcher_and_has_then_ended)
{
    static _Atomic int wakes[QUEUE_SLOTS];
    struct rig rig = rig_open();
    start_all(rig);
    for (unsigned slot = 0; slot < QUEUE_SLOTS; slot++)
        kind->watch(rig.queue, slot, count_wake, &wakes[slot]);
    for (unsigned slot = 0; slot < QUEUE_SLOTS; slot++) {
        assert_soon(wakes[slot] == 1);
        assert_ok(kind->poll(rig.queue, slot));
    }
    assert_pattern(rig.to, QUEUE_SLOTS * LENGTH, 1, 0);
    kind->close_queue(rig.queue);
}

TEST(a_watcher_sleeps_on_while_its_copy_is_stalled)
{
    static _Atomic int wakes;
    struct rig rig = rig_open();
    stall(rig.to, LENGTH);
    start(rig, 0, (struct memory_signal){0});
    kind->watch(rig.queue, 0, count_wake, &wakes);
    sleep_ms(GLANCE_MS);
    assert_int_equal(wakes, 0);
    stall(NULL, 0);
    assert_soon(wakes == 1);
    assert_arrives(rig, 0);
    kind->close_queue(rig.queue);
}

TEST(signals_are_stored_or_added_with_or_without_copies)
{
    struct rig rig = rig_open();
    unsigned char *word = zeroed_word();
    submit_copies(rig.queue, 0, 0, (struct memory_signal){ADDRESS(word), (uint64_t)1 << 40, false});
    assert_ok(outcome(rig.queue, 0));
    for (unsigned slot = 0; slot < QUEUE_SLOTS; slot++)
        start(rig, slot, (struct memory_signal){ADDRESS(word), 3, true});
    for (unsigned slot = 0; slot < QUEUE_SLOTS; slot++)
        assert_arrives(rig, slot);
    assert_int_equal(word_at(word), ((uint64_t)1 << 40) + 3 * QUEUE_SLOTS);
    kind->close_queue(rig.queue);
}

TEST(a_kernel_stores_the_signal_where_a_stream_cannot)
{
    struct rig rig = rig_open();
    unsigned char *word = zeroed_word();
    CONTROL(_Atomic bool, "refuses_word_writes") = true;
    start(rig, 0, (struct memory_signal){ADDRESS(word), 7, false});
    CONTROL(_Atomic bool, "refuses_word_writes") = false;
    assert_arrives(rig, 0);
    assert_int_equal(word_at(word), 7);
    kind->close_queue(rig.queue);
}

TEST(a_stream_that_waits_for_the_signal_sees_the_data)
{
    struct rig rig = rig_open();
    unsigned char *word = zeroed_word(), *seen = buffer_new(LENGTH);
    void *stream = gpu_stream_open();
    gpu_stream_copy(stream, seen, rig.to, LENGTH); /* its first use may load a kernel, and wait */
    gpu_stream_close(stream);
    for (unsigned slot = 0; slot < 2; slot++) {
        stream = gpu_stream_open();
        gpu_stream_wait_word(stream, word, slot + 1);
        gpu_stream_copy(stream, seen, rig.to + slot * LENGTH, LENGTH);
        start(rig, slot, (struct memory_signal){ADDRESS(word), 1, .add = slot});
        gpu_stream_close(stream);
        assert_pattern(seen, LENGTH, 1, slot * LENGTH);
        assert_ok(outcome(rig.queue, slot));
    }
    kind->close_queue(rig.queue);
}

TEST(work_on_one_gpu_leaves_the_thread_on_another)
{
    struct rig rig = rig_open();
    int last = gpu_count() - 1, previous = gpu_enter(last);
    unsigned first = device_at(rig.to), current;
    void *memory;
    assert_ok(kind->allocate(first, LENGTH, &memory));
    start(rig, 0, (struct memory_signal){0});
    assert_ok(outcome(rig.queue, 0));
    assert_int_equal(device_at(memory), first);
    assert_zeroed(memory, LENGTH);
    kind->free(first, memory);
    assert_ok(kind->current_device(&current));
    assert_int_equal(current != first, last != 0);
    gpu_leave(previous);
    kind->close_queue(rig.queue);
}
