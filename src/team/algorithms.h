/* The algorithms of the collectives. Each adds its actions to a schedule, and chooses by what all members
 * know: the size of the team and the lengths. Raise TEAM_VERSION when one changes. */
#pragma once
#include "team/schedule.h"

#define NOBODY (-1)

/* Up to these lengths the fewest rounds win, although the whole data moves in each. */
#define DOUBLING_MAX ((uint64_t)8 << 10)
#define TREE_MAX ((uint64_t)32 << 10)
/* Long data moves in chunks, which stay in the cache from one round to the next. */
#define CHUNK ((uint64_t)256 << 10)

/* Whether blocks move in runs, which takes log(ranks) rounds. Otherwise each member talks only to its two
 * neighbours, which mostly share its host, and needs scratch memory for only a chunk. */
static inline bool moves_in_runs(const struct schedule *schedule, uint64_t total)
{
    const uint64_t kib = 1024, average = total / (uint64_t)schedule->ranks;
    return average <= 4 * kib || (average <= 64 * kib && total <= 4 * kib * kib);
}

/* Runs of blocks halve, or double, in each round. This is the length of one after `halvings`. */
static inline int run_length(const struct schedule *schedule, int halvings)
{
    return ((schedule->ranks - 1) >> halvings) + 1;
}

/* ---- distribute.c */

/* Whole elements of `width` bytes, spread evenly. */
struct blocks blocks_dividing(const struct schedule *schedule, uint64_t length, uint64_t width);
uint64_t chain_chunk(const struct schedule *schedule, uint64_t length);
/* In these two, every member's `whole` has room for all blocks, and holds its own. */
void gather_up_tree(struct schedule *schedule, place whole, const struct blocks *blocks, int root);
/* `own` may be another place that holds this member's block. The rank `has_all`, if any, receives nothing. */
void share_in_runs(struct schedule *schedule, place whole, const struct blocks *blocks, place own,
                   int has_all);

void plan_broadcast(struct schedule *schedule, uint64_t length, int root);
/* `kind` is what the root does: RECEIVE for a gather, and SEND for a scatter. With `uneven`, only the root
 * has the blocks. */
void plan_rooted(struct schedule *schedule, enum action_kind kind, const struct blocks *blocks, uint64_t own,
                 int root, bool uneven);
void plan_allgather(struct schedule *schedule, const struct blocks *blocks, bool buffers_overlap);

/* ---- alltoall.c */

void plan_alltoall(struct schedule *schedule, const struct blocks *in, const struct blocks *out);

/* ---- reduce.c */

void plan_reduce(struct schedule *schedule, uint64_t length, uint64_t width, int root);
void plan_reduce_scatter(struct schedule *schedule, const struct blocks *blocks);
void plan_allreduce(struct schedule *schedule, uint64_t length, uint64_t width);
