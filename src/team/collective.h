/* One call of a collective, as a series of steps that each send one message and receive one. */
#pragma once
#include "team/team.h"

/* Blocks up to this size use the algorithm with the fewest steps, and longer ones that with the fewest
 * bytes. */
#define SMALL_BLOCK ((uint64_t)4 << 10)
/* Long data moves in chunks, which stay in the cache from one step to the next. */
#define CHUNK ((uint64_t)256 << 10)

enum collective_kind {
    BARRIER = 1,
    BROADCAST,
    ALLGATHER,
    ALLTOALL,
    REDUCE_SCATTER,
    ALLREDUCE,
    WINDOW,
    FENCE
};

struct collective {
    xfer_team *team;
    int timeout_ms;
    uint64_t began; /* 0 until the first wait */
};

/* Checks a buffer of `blocks` times `count` elements. An empty one may be NULL. */
int collective_check_buffer(const void *data, uint64_t blocks, uint64_t count, size_t width);
bool buffers_overlap(const void *a, uint64_t a_length, const void *b, uint64_t b_length);

/* Hashes the kind, length and detail into the call's signature. Members whose signatures differ fail at the
 * first message between them. */
int collective_begin(struct collective *call, xfer_team *team, enum collective_kind kind, uint64_t length,
                     uint32_t detail, int timeout_ms);
/* Any failure breaks the team. */
int collective_end(struct collective *call, int status);

/* A buffer that the team owns, and reuses for the next call. NULL if memory has run out. */
void *collective_scratch(struct collective *call, size_t size);

/* ---- distribute.c and reduce.c: steps for use inside another collective, after collective_begin */

/* `length` is 1 to SMALL_BLOCK. */
int collective_gather(struct collective *call, const void *in, char *out, uint64_t length);
int collective_maximum(const struct collective *call, uint64_t *value);

/* ---- step.c */

/* Sends to rank `to` and receives from rank `from`; either may be NOBODY. `room` is the length that `from`
 * sends. Both buffers may be reused on return, even after a failure. */
int collective_step(struct collective *call, int to, const void *data, uint64_t length, int from, void *into,
                    uint64_t room);
