#include "conformance/fixtures.h"
#include "module/provider.h"
#include <inttypes.h>

static int compare_lengths(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

size_t edge_lengths(const uint64_t **lengths)
{
    static const uint64_t thresholds[] = {
        SHM_EAGER_MAX,    SHM_CHUNK,     SHM_BULK_RING, CMA_PIECE_MIN, DIRECT_SLICE,
        HELP_SLICE_MIN,   NET_EAGER_MAX, LARGE_CHUNK,   NATIVE_OP_MAX, NATIVE_WINDOW_BYTES,
        NATIVE_PIECE_MIN, READ_BYTES,    READ_WINDOW,   NET_TAIL_MIN,
    };
    /* A frame's header moves the inline threshold, so every small length is taken. Powers of two stand in for
     * the thresholds of UCX and libfabric. */
    enum { SMALL = SHM_INLINE_FRAME + 2, POWERS = 20 };
    static uint64_t edges[SMALL + 3 * (POWERS + COUNT_OF(thresholds))];
    size_t count = 0;
    for (size_t i = 0; i < SMALL; i++)
        edges[i] = i;
    for (size_t i = 0; SMALL + i < COUNT_OF(edges); i++) {
        size_t n = i / 3;
        edges[SMALL + i] = (n < POWERS ? (uint64_t)1 << n : thresholds[n - POWERS]) + i % 3 - 1;
    }
    qsort(edges, COUNT_OF(edges), sizeof *edges, compare_lengths);
    for (size_t i = 0; i < COUNT_OF(edges); i++)
        if (count == 0 || edges[i] != edges[count - 1])
            edges[count++] = edges[i];
    *lengths = edges;
    return count;
}

bool uses_native_network(void)
{
    return testing_native_network() && buffer_memory() == XFER_MEMORY_HOST;
}

void assert_rendezvous_method(const char *method, uint64_t length)
{
    bool native = uses_native_network() && testing_rdma() && length >= NATIVE_MESSAGE_MIN;
    if (testing_provider("shm"))
        assert_method(method);
    else
        assert_string_equal(method, native ? "native" : "served");
}

int outcome(int posted, xfer_request **request)
{
    return posted ? posted : xfer_wait(*request, PATIENCE_MS, NULL);
}

xfer_result await_message(struct side side, uint64_t tag, const xfer_options *options)
{
    xfer_result result = {.size = sizeof result};
    assert_ok(xfer_probe(side.agent, side.peer, tag, XFER_EXACT_TAG, options, PATIENCE_MS, &result));
    return result;
}

void assert_no_message(struct side side, uint32_t channel)
{
    assert_status(xfer_probe(side.agent, NULL, 0, 0, OPTIONS(.channel = channel), 0, SIZED(xfer_result)),
                  -ENOMSG);
}

void send_pattern(xfer_peer *peer, uint64_t tag, uint64_t length)
{
    assert_ok(xfer_send(peer, tag, buffer_patterned(length, tag), length, NULL, NULL));
}

void expect_pattern(struct side side, uint64_t tag, uint64_t length)
{
    unsigned char *data = buffer_new(length);
    assert_int_equal(assert_done(post_recv(side, tag, data, length, NULL)).length, length);
    assert_pattern(data, length, tag, 0);
    buffer_free(data);
}

void assert_error_names_number(const char *prefix, uint64_t number)
{
    char text[64];
    int length = snprintf(text, sizeof text, "%s%" PRIu64, prefix, number);
    for (const char *at = xfer_error(); (at = strstr(at, text)); at++)
        if (at[length] < '0' || at[length] > '9')
            return;
    fail_at(HERE, "\"%s\" is not in \"%s\"", text, xfer_error());
}

void record_event(void *context, const xfer_event *event)
{
    struct events *events = context;
    assert_in_range(event->type, 0, COUNT_OF(events->of) - 1);
    events->of[event->type].event = *event;
    snprintf(events->of[event->type].text, TEXT_MAX, "%s", event->text ? event->text : "");
    events->of[event->type].count++;
}

void record_end(void *context, const xfer_result *result)
{
    struct ending *ending = context;
    ending->result = *result;
    snprintf(ending->error, sizeof ending->error, "%s", result->status ? xfer_error() : "");
    ending->count++;
}

struct arena arena_open(uint64_t length, const xfer_access *access)
{
    return arena_of(pair_open(NULL, NULL), length, access);
}

struct arena arena_of(struct pair pair, uint64_t length, const xfer_access *access)
{
    struct arena arena = {.pair = pair, .length = length};
    arena.near = buffer_new(length);
    arena.far = buffer_new(length);
    arena.local = region_register(arena.pair.a.agent, arena.near, length, NULL);
    arena.target = region_register(arena.pair.b.agent, arena.far, length, access);
    arena.remote = region_import(arena.pair.a.peer, arena.target);
    return arena;
}

unsigned char *arena_destination(const struct arena *arena, unsigned direction)
{
    return direction == XFER_WRITE ? arena->far : arena->near;
}

void arena_prepare(struct arena *arena, unsigned direction)
{
    agent_synchronise(arena->pair.b.agent);
    if (direction == XFER_WRITE)
        pattern_fill(arena->near, arena->length, NEAR_SEED, 0);
    else
        pattern_fill(arena->far, arena->length, FAR_SEED, 0);
    buffer_blank(arena_destination(arena, direction), arena->length);
    agent_synchronise(arena->pair.b.agent);
}

xfer_entry arena_entry(const struct arena *arena, uint64_t local_offset, uint64_t remote_offset,
                       uint64_t length)
{
    return (xfer_entry){arena->local, local_offset, arena->remote, remote_offset, length};
}

void arena_take(struct arena *arena, unsigned direction, xfer_entry entry)
{
    bool put = direction == XFER_WRITE;
    unsigned char *piece = put ? arena->far + entry.remote_offset : arena->near + entry.local_offset;
    agent_synchronise(arena->pair.b.agent);
    assert_pattern(piece, entry.length, put ? NEAR_SEED : FAR_SEED,
                   put ? entry.local_offset : entry.remote_offset);
    buffer_blank(piece, entry.length);
    agent_synchronise(arena->pair.b.agent);
}

void assert_nothing_else_moved(struct arena *arena, unsigned direction)
{
    assert_blank(arena_destination(arena, direction), arena->length);
    if (direction == XFER_WRITE)
        assert_pattern(arena->near, arena->length, NEAR_SEED, 0);
    else
        assert_pattern(arena->far, arena->length, FAR_SEED, 0);
}

xfer_request *post_batch(unsigned direction, const xfer_entry *entries, size_t count,
                         const xfer_options *options)
{
    xfer_request *request = NULL;
    assert_ok(xfer_batch(direction, entries, count, options, &request));
    return request;
}
