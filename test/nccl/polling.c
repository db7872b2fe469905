/* The LL and LL128 protocols, in host memory. */
#include "nccl/rig.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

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

/* A watcher seldom catches a copy in the act. A fault on the last page always does. */
static struct {
    uint64_t *words;
    size_t before, page;
    volatile sig_atomic_t faults, missing;
} trap;

static void on_fault(int signal)
{
    (void)signal;
    trap.faults++;
    for (size_t i = 0; i < trap.before; i++)
        trap.missing += trap.words[i] != word_of(1, i);
    mprotect(trap.words + trap.before, trap.page, PROT_READ | PROT_WRITE);
}

static void receive_into_trap(struct end *end, size_t size)
{
    struct sigaction saved, once = {.sa_handler = on_fault, .sa_flags = SA_RESETHAND};
    void *request = OPTIONAL_COMPLETION, *data = end->buffer;
    trap.words = data;
    trap.before = (size - trap.page) / 8;
    trap.faults = trap.missing = 0;
    assert_return_code(sigaction(SIGSEGV, &once, &saved), errno);
    assert_return_code(mprotect(trap.words + trap.before, trap.page, PROT_READ), errno);
    assert_ok(host_receive(end->host, end->comm, 1, &data, &size, &(int){0}, &end->memory, &request));
    assert_int_equal(finish(end, request), size);
    assert_return_code(sigaction(SIGSEGV, &saved, NULL), errno);
    assert_int_equal(trap.faults, 1);
    assert_int_equal(trap.missing, 0);
}

static void a_marked_receive_is_stored_in_order(struct end *end)
{
    trap.page = (size_t)sysconf(_SC_PAGESIZE);
    for (size_t size = 2 * trap.page; size <= LONG_MESSAGE; size *= 4) {
        fill_words(end, size / 8, end->sends);
        if (end->sends)
            finish(end, post(end, 0, size, 0));
        else
            receive_into_trap(end, size);
    }
}

/* LL128 needs whole lines. NCCL does not always announce LL, for which whole words will do. */
BOTH_ENDS(polled_buffers_change_in_whole_units, 0)
{
    static _Alignas(65536) uint64_t pinned[LONG_MESSAGE / 8 + 1];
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
    if (end->host->version >= 9)
        a_marked_receive_is_stored_in_order(end);
}
