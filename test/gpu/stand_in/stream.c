/* Streams, events, and the thread that does the work on them. */
#include "base/clock.h"
#include "kernel.h"
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define NON_BLOCKING 1
#define USUAL_DELAY (50 * MICROSECOND)
#define RARE_DELAY (1000 * MICROSECOND)
#define RARITY 64
#define POLL_INTERVAL (200 * MICROSECOND) /* for a word, which another process may write */

struct work {
    struct work *next;
    enum { COPY, FILL, KERNEL, WRITE, WAIT_EQUAL, WAIT_LEAST, RECORD, CALL } kind;
    uint64_t to, from, length, value;
    uint64_t due;
    struct launch launch;
    struct event *event;
    void (*function)(void *argument);
    void *argument;
};

struct stream {
    int gpu;
    struct work *first, **last;
    bool failing;
    bool stalled; /* by its first work, under the present range */
    struct stream *next_busy;
    bool listed;
};

struct event {
    int gpu, references, result;
    uint64_t records;
    struct stream *stream; /* NULL unless it is pending */
};

static struct stream *busy;
static struct range stalling, failing;

static uint64_t random_delay(void)
{
    static unsigned short state[3] = {1, 2, 3};
    uint64_t number = (uint64_t)nrand48(state);
    return number / RARITY % (number % RARITY ? USUAL_DELAY : RARE_DELAY);
}

static bool touches(const struct work *work, struct range range)
{
    if (!range.length || work->kind > WRITE)
        return false;
    if (work->kind == KERNEL)
        return kernel_touches(&work->launch, range);
    return overlaps(range, work->to, work->length) ||
           (work->kind == COPY && overlaps(range, work->from, work->length));
}

static bool awaits_word(const struct work *work)
{
    if (work->kind != WAIT_EQUAL && work->kind != WAIT_LEAST)
        return false;
    const void *word = bytes_at(work->to);
    uint64_t value = work->length == 4 ? *(const _Atomic uint32_t *)word : *(const _Atomic uint64_t *)word;
    return work->kind == WAIT_EQUAL ? value != work->value : (int64_t)(value - work->value) < 0;
}

static void release(struct event *event)
{
    if (!--event->references)
        free(event);
}

static void perform(struct stream *stream, const struct work *work)
{
    if (work->kind == RECORD) {
        if (work->value == work->event->records) {
            work->event->stream = NULL;
            work->event->result = stream->failing ? LAUNCH_FAILED : 0;
        }
        stream->failing = false;
        release(work->event);
    } else if (stream->failing) {
        return;
    } else if (touches(work, failing)) {
        failing.length = 0;
        stream->failing = true;
    } else if (work->kind == KERNEL) {
        kernel_run(&work->launch);
    } else if (work->kind == CALL) {
        unlock_engine();
        in_host_function = true;
        work->function(work->argument);
        in_host_function = false;
        lock_engine();
    } else if (!can_reach(work->to, work->length, BY_ENGINE) ||
               (work->kind == COPY && memory_copy(work->to, work->from, work->length))) {
        undefined("work ran after its memory was freed or unmapped");
    } else if (work->kind == FILL) {
        memset(bytes_at(work->to), (int)work->value, work->length);
    } else if (work->kind == WRITE) {
        *(_Atomic uint64_t *)bytes_at(work->to) = work->value;
    }
}

/* Does the stream's first work, if it can run by that time. Only the engine's thread calls host functions. */
static bool step(struct stream *stream, uint64_t time, bool on_engine)
{
    struct work *work = stream->first;
    if (!work || work->due > time || stream->stalled || (work->kind == CALL && !on_engine) ||
        awaits_word(work))
        return false;
    if ((stream->stalled = !stream->failing && touches(work, stalling))) {
        stand_in_stalls++;
        return false;
    }
    perform(stream, work);
    if (!(stream->first = work->next))
        stream->last = &stream->first;
    free(work);
    return true;
}

/* Finds the stream whose work is due first, and forgets those that have none. *polls tells if any awaits a
 * word. */
static struct stream *most_due(bool *polls)
{
    struct stream *found = NULL;
    *polls = false;
    for (struct stream **link = &busy, *stream; (stream = *link);) {
        if (!(stream->listed = stream->first)) {
            *link = stream->next_busy;
            continue;
        }
        if (awaits_word(stream->first))
            *polls = true;
        else if (!stream->stalled && (!found || stream->first->due < found->first->due))
            found = stream;
        link = &stream->next_busy;
    }
    return found;
}

static void *run_engine(void *unused)
{
    for (bool polls;;) {
        lock_engine();
        struct stream *stream = most_due(&polls);
        uint64_t now = clock_now();
        if (!stream)
            engine_sleep(true, polls ? POLL_INTERVAL : 0);
        else if (stream->first->due > now)
            engine_sleep(true, stream->first->due - now);
        else
            step(stream, now, true);
        unlock_engine();
    }
    return unused;
}

static void start_engine(void)
{
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, run_engine, NULL))
        undefined("cannot start a thread");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static int add(int gpu, struct stream *stream, struct work work)
{
    if (!stream)
        undefined("work was put on the default stream, which waits for the program's");
    REQUIRE(stream->gpu == gpu, INVALID_HANDLE);
    struct work *added = malloc(sizeof *added);
    if (!added)
        undefined("out of host memory");
    *added = work;
    added->due = clock_now() + random_delay();
    if (!stream->first)
        engine_wake();
    *stream->last = added;
    stream->last = &added->next;
    if (!stream->listed) {
        stream->listed = true;
        stream->next_busy = busy;
        busy = stream;
    }
    return 0;
}

void stand_in_stall(const void *address, size_t length)
{
    lock_engine();
    stalling = (struct range){(uintptr_t)address, length};
    for (struct stream *stream = busy; stream; stream = stream->next_busy)
        stream->stalled = false;
    engine_wake();
    unlock_engine();
}

void stand_in_fail(const void *address, size_t length)
{
    lock_engine();
    failing = (struct range){(uintptr_t)address, length};
    unlock_engine();
}

int stream_create(int gpu, unsigned flags, struct stream **created)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (flags != NON_BLOCKING)
        undefined("a blocking stream was made, which waits for the program's default one");
    pthread_once(&once, start_engine);
    struct stream *stream = *created = malloc(sizeof *stream);
    REQUIRE(stream, OUT_OF_MEMORY);
    *stream = (struct stream){gpu, .last = &stream->first};
    return 0;
}

/* On a busy machine, the engine's thread may be later than a GPU would be. */
static void catch_up(struct stream *stream)
{
    for (uint64_t now = clock_now(); step(stream, now, false);)
        continue;
}

int stream_query(struct stream *stream)
{
    catch_up(stream);
    REQUIRE(!stream->first, NOT_READY);
    bool failed = stream->failing;
    stream->failing = false;
    return failed ? LAUNCH_FAILED : 0;
}

int stream_finish(struct stream *stream)
{
    while (stream && stream->first)
        if (!step(stream, UINT64_MAX, false))
            engine_sleep(false, POLL_INTERVAL);
    return stream ? stream_query(stream) : 0;
}

int stream_destroy(int gpu, struct stream *stream)
{
    bool polls;
    REQUIRE(stream && stream->gpu == gpu, INVALID_HANDLE);
    stream_finish(stream);
    most_due(&polls);
    free(stream);
    return 0;
}

int stream_copy(int gpu, struct stream *stream, uint64_t to, uint64_t from, uint64_t length)
{
    wait_while_calls_block();
    REQUIRE(!stand_in_refuses_copies && length && can_reach(to, length, BY_ENGINE) &&
                can_reach(from, length, BY_ENGINE),
            INVALID_VALUE);
    if (!mapping_at(to) || !mapping_at(from))
        undefined("an asynchronous copy has pageable memory, for which the real driver may block");
    if (mapping_at(from)->origin == PINNED && mapping_at(to)->origin != PINNED)
        stand_in_uploaded += (long)length;
    return add(gpu, stream, (struct work){.kind = COPY, .to = to, .from = from, .length = length});
}

int stream_fill(int gpu, struct stream *stream, uint64_t address, unsigned char byte, uint64_t length)
{
    REQUIRE(can_reach(address, length, gpu), INVALID_VALUE);
    return add(gpu, stream, (struct work){.kind = FILL, .to = address, .length = length, .value = byte});
}

int stream_write_word(int gpu, struct stream *stream, uint64_t address, uint64_t value)
{
    wait_while_calls_block();
    REQUIRE(!stand_in_refuses_word_writes, NOT_SUPPORTED);
    REQUIRE(!stand_in_refuses_copies && address % sizeof value == 0 && can_reach(address, sizeof value, gpu),
            INVALID_VALUE);
    REQUIRE(mapping_at(address)->origin != MANAGED, INVALID_VALUE);
    return add(gpu, stream,
               (struct work){.kind = WRITE, .to = address, .length = sizeof value, .value = value});
}

int stream_wait_word(int gpu, struct stream *stream, uint64_t address, size_t size, uint64_t value,
                     bool or_more)
{
    REQUIRE(address % size == 0 && can_reach(address, size, gpu), INVALID_VALUE);
    return add(gpu, stream,
               (struct work){
                   .kind = or_more ? WAIT_LEAST : WAIT_EQUAL, .to = address, .length = size, .value = value});
}

int stream_call_host(int gpu, struct stream *stream, void (*function)(void *argument), void *argument)
{
    REQUIRE(function, INVALID_VALUE);
    return add(gpu, stream, (struct work){.kind = CALL, .function = function, .argument = argument});
}

int stream_launch(int gpu, struct stream *stream, const void *kernel, const unsigned grid[3],
                  const unsigned block[3], void **parameters)
{
    struct launch launch = {kernel, grid[0], grid[1], .threads = block[0]};
    wait_while_calls_block();
    REQUIRE(launch.kernel->gpu == gpu, INVALID_HANDLE);
    REQUIRE(!stand_in_refuses_copies && grid[0] && grid[1] && grid[1] <= 65535 && grid[2] == 1 && block[0] &&
                block[0] <= BLOCK_THREADS && block[1] == 1 && block[2] == 1 &&
                (uint64_t)grid[0] * block[0] <= UINT32_MAX,
            INVALID_VALUE);
    if (launch.kernel->signals)
        memcpy(&launch.signal, *parameters, sizeof launch.signal);
    else
        memcpy(&launch.copy, *parameters, sizeof launch.copy);
    stand_in_submissions++;
    return add(gpu, stream, (struct work){.kind = KERNEL, .launch = launch});
}

int event_create(int gpu, struct event **created)
{
    REQUIRE(*created = malloc(sizeof **created), OUT_OF_MEMORY);
    **created = (struct event){gpu, .references = 1};
    return 0;
}

int event_destroy(struct event *event)
{
    release(event);
    return 0;
}

int event_record(int gpu, struct event *event, struct stream *stream)
{
    REQUIRE(!stand_in_refuses_records, OUT_OF_MEMORY);
    REQUIRE(event->gpu == gpu, INVALID_HANDLE);
    int error = add(gpu, stream, (struct work){.kind = RECORD, .value = event->records + 1, .event = event});
    if (error)
        return error;
    event->records++;
    event->references++;
    event->stream = stream;
    return 0;
}

int event_query(struct event *event)
{
    if (event->stream)
        catch_up(event->stream);
    return event->stream ? NOT_READY : event->result;
}
