/* A schedule is one member's part in a collective: a list of actions, which the engine runs in order. Making
 * one needs no team and touches no data, so an algorithm can be checked for any number of members. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A round is the messages between two waits. It has at most this many sends and as many receives, of which
 * at most two are from one rank. */
#define ROUND_MAX 8

/* A place is a buffer and an offset in it, in one number, so adding to it moves within the buffer. The caller
 * gives the first two buffers, and the team the others, in host memory. */
typedef uint64_t place;
#define PLACE_BITS 62
#define BUFFER_MAX ((uint64_t)1 << 58)
#define IN ((place)0 << PLACE_BITS)
#define OUT ((place)1 << PLACE_BITS)
#define SCRATCH ((place)2 << PLACE_BITS)
#define BOUNCE ((place)3 << PLACE_BITS)
#define BUFFERS 4
#define buffer_of(place) ((place) >> PLACE_BITS)
#define offset_of(place) ((place) & (OUT - 1))

struct action {
    enum action_kind {
        SEND,    /* starts to send `from` */
        RECEIVE, /* starts to receive into `to` */
        WAIT,    /* for all that has been started */
        COPY,    /* it may imply a wait, so it never lies between the messages of a round */
        COMBINE, /* to = from op with, all in host memory */
    } kind;
    int rank;
    uint64_t length;
    place to, from, with;
};

struct schedule {
    int rank, ranks;
    bool on_gpu[BUFFERS];
    bool out_of_memory;
    uint64_t scratch_length, bounce_length;
    size_t count, room;
    struct action *actions; /* kept for the next schedule. free() it */
};

/* How a buffer is divided among the ranks, in bytes. */
struct blocks {
    uint64_t total, longest;
    /* NULL if all are the longest, as far as the total allows. `starts` has an entry for the end too. */
    uint64_t *starts, *lengths;
    bool has_gaps; /* or is out of order */
};

static inline uint64_t block_start(const struct blocks *blocks, int rank)
{
    uint64_t even = (uint64_t)rank * blocks->longest;
    return blocks->starts ? blocks->starts[rank] : even < blocks->total ? even : blocks->total;
}

static inline uint64_t block_length(const struct blocks *blocks, int rank)
{
    return blocks->lengths ? blocks->lengths[rank]
                           : block_start(blocks, rank + 1) - block_start(blocks, rank);
}

/* The rank `distance` places on, around the ring. The distance lies within the team's size, either way. */
static inline int rank_at(const struct schedule *schedule, int distance)
{
    int rank = schedule->rank + distance;
    return rank < 0 ? rank + schedule->ranks : rank >= schedule->ranks ? rank - schedule->ranks : rank;
}

static inline void schedule_reset(struct schedule *schedule)
{
    *schedule = (struct schedule){schedule->rank, schedule->ranks, .room = schedule->room,
                                  .actions = schedule->actions};
}

bool schedule_grow(struct schedule *schedule);

static inline void schedule_add(struct schedule *schedule, struct action action)
{
    if (schedule->count < schedule->room || schedule_grow(schedule))
        schedule->actions[schedule->count++] = action;
}

static inline void schedule_send(struct schedule *schedule, int rank, place from, uint64_t length)
{
    schedule_add(schedule, (struct action){SEND, rank, length, .from = from});
}

static inline void schedule_receive(struct schedule *schedule, int rank, place to, uint64_t length)
{
    schedule_add(schedule, (struct action){RECEIVE, rank, length, .to = to});
}

static inline void schedule_wait(struct schedule *schedule)
{
    schedule_add(schedule, (struct action){.kind = WAIT});
}

static inline void schedule_copy(struct schedule *schedule, place to, place from, uint64_t length)
{
    if (length && to != from)
        schedule_add(schedule, (struct action){COPY, 0, length, to, .from = from});
}

static inline place schedule_scratch(struct schedule *schedule, uint64_t length)
{
    const uint64_t line = 64, start = schedule->scratch_length;
    schedule->scratch_length += (length + line - 1) / line * line;
    return SCRATCH + start;
}

/* A place in host memory that stands in for this one: itself, unless it is GPU memory. */
static inline place schedule_on_host(struct schedule *schedule, place at, uint64_t length)
{
    return schedule->on_gpu[buffer_of(at)] ? schedule_scratch(schedule, length) : at;
}

/* Takes places in any kind of memory. */
void schedule_combine(struct schedule *schedule, place to, place from, place with, uint64_t length);
/* A send or a receive, or nothing if the length is 0. */
void schedule_message(struct schedule *schedule, enum action_kind kind, int rank, place at, uint64_t length);

/* The blocks of `count` ranks, from the one at `distance`. They are two pieces if they wrap around. */
struct run_of_blocks {
    uint64_t start[2], length[2];
};
struct run_of_blocks blocks_at(const struct schedule *schedule, const struct blocks *blocks, int distance,
                               int count);
/* A message for each piece, with the rank at `distance`. */
void schedule_blocks(struct schedule *schedule, enum action_kind kind, int distance, place buffer,
                     struct run_of_blocks run);
