/* The LL and LL128 protocols, in host memory. */
#include "nccl/rig.h"
#include <pthread.h>
#include <stdatomic.h>

/* Stands for the GPU, which reads a line as soon as its last word has changed. */
struct watcher {
    const _Atomic uint64_t *words;
    size_t count, line;
    uint64_t round;
};

static uint64_t word_of(uint64_t round, size_t index)
{
    return (round * 0x0101010101010101) ^ index << 8;
}

static void *watch(void *argument)
{
    const struct watcher *watcher = argument;
    for (size_t flag = watcher->line - 1; flag < watcher->count; flag += watcher->line) {
        int64_t start = now_ms();
        for (int spins = 1; watcher->words[flag] == word_of(watcher->round - 1, flag); spins++)
            if (spins % 4096 == 0)
                pause_polling(start);
        for (size_t i = flag + 1 - watcher->line; i <= flag; i++)
            assert_int_equal(watcher->words[i], word_of(watcher->round, i));
    }
    return NULL;
}

static void fill_words(struct end *end, size_t count, uint64_t round)
{
    for (size_t i = 0; i < count; i++)
        ((uint64_t *)end->buffer)[i] = word_of(round, i);
}

static void receive_under_watch(struct end *end, size_t size, uint64_t round, bool announced)
{
    struct watcher watcher = {(void *)end->buffer, size / 8, announced ? 16 : 1, round};
    void *request = announced ? OPTIONAL_COMPLETION : NULL, *data = end->buffer;
    size_t room = LONG_MESSAGE;
    pthread_t thread;
    fill_words(end, size / 8 + 1, round - 1);
    assert_ok(pthread_create(&thread, NULL, watch, &watcher));
    assert_ok(host_receive(end->host, end->comm, 1, &data, &room, &(int){0}, &end->memory, &request));
    assert_true(request && request != OPTIONAL_COMPLETION);
    assert_int_equal(finish(end, request), size);
    assert_ok(pthread_join(thread, NULL));
    assert_int_equal(watcher.words[size / 8], word_of(round - 1, size / 8));
}

/* LL128 needs whole lines. NCCL does not always announce LL, for which whole words will do. */
BOTH_ENDS(polled_buffers_change_in_whole_units, 0)
{
    static uint64_t pinned[LONG_MESSAGE / 8 + 1];
    end_register_host(end, pinned, sizeof pinned);
    for (uint64_t round = 1; round <= 12; round++) {
        size_t size = LONG_MESSAGE >> (round - 1) / 2 * 2;
        if (end->sends) {
            fill_words(end, size / 8, round);
            finish(end, post(end, 0, size, 0));
        } else {
            receive_under_watch(end, size, round, round % 2 && end->host->version >= 9);
        }
    }
}
