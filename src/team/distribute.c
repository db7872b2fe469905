/* Broadcast, gather, scatter and allgather.
 *
 * In a binomial tree, a member's position is its distance from the root. The lowest set bit of that leads to
 * its parent, and each lower bit to a child. */
#include "team/algorithms.h"
#include <stdlib.h>
#include <sys/param.h>

#define CHUNK_MIN ((uint64_t)4 << 10)
/* A pipeline through n members takes n chunks to fill, which should be a small share of all the chunks. */
#define CHUNKS_PER_MEMBER 4
/* A tree forwards each block up to log(ranks) times, so it pays only for short ones. */
#define TREE_BLOCK_MAX ((uint64_t)4 << 10)

struct blocks blocks_dividing(const struct schedule *schedule, uint64_t length, uint64_t width)
{
    return (struct blocks){length, .longest = howmany(length / width, (uint64_t)schedule->ranks) * width};
}

uint64_t chain_chunk(const struct schedule *schedule, uint64_t length)
{
    uint64_t share = length / CHUNKS_PER_MEMBER / (uint64_t)schedule->ranks;
    return MIN(CHUNK, MAX(CHUNK_MIN, share / CHUNK_MIN * CHUNK_MIN));
}

static int distance_to_parent(const struct schedule *schedule, int position)
{
    int bit = 1;
    while (bit < schedule->ranks && !(position & bit))
        bit *= 2;
    return bit;
}

static void broadcast_down_tree(struct schedule *schedule, uint64_t length, int position)
{
    int bit = distance_to_parent(schedule, position), sends = 0;
    if (position) {
        schedule_receive(schedule, rank_at(schedule, -bit), OUT, length);
        schedule_wait(schedule);
    }
    for (bit /= 2; bit; bit /= 2) {
        if (position + bit < schedule->ranks)
            schedule_send(schedule, rank_at(schedule, bit), OUT, length);
        if (++sends % ROUND_MAX == 0)
            schedule_wait(schedule);
    }
}

/* Each member passes one chunk on while it takes in the next. */
static void broadcast_along_chain(struct schedule *schedule, uint64_t length, int position)
{
    uint64_t chunk = chain_chunk(schedule, length);
    for (uint64_t passed = 0, held = 0; passed < length;) {
        uint64_t coming = MIN(chunk, length - held);
        if (position + 1 < schedule->ranks)
            schedule_message(schedule, SEND, rank_at(schedule, 1), OUT + passed, held - passed);
        if (position)
            schedule_message(schedule, RECEIVE, rank_at(schedule, -1), OUT + held, coming);
        schedule_wait(schedule);
        passed = held;
        held += coming;
    }
}

/* Moves a subtree's blocks in a round of their own: ours with a negative distance, or else a child's. */
static void move_subtree(struct schedule *schedule, enum action_kind kind, place whole,
                         const struct blocks *blocks, int position, int distance)
{
    int top = MAX(distance, 0), count = MIN(abs(distance), schedule->ranks - position - top);
    if (count <= 0)
        return;
    schedule_blocks(schedule, kind, distance, whole, blocks_at(schedule, blocks, top, count));
    schedule_wait(schedule);
}

void gather_up_tree(struct schedule *schedule, place whole, const struct blocks *blocks, int root)
{
    int position = rank_at(schedule, -root), parent = distance_to_parent(schedule, position);
    for (int bit = 1; bit < parent; bit *= 2)
        move_subtree(schedule, RECEIVE, whole, blocks, position, bit);
    if (position)
        move_subtree(schedule, SEND, whole, blocks, position, -parent);
}

static void scatter_down_tree(struct schedule *schedule, place whole, const struct blocks *blocks, int root)
{
    int position = rank_at(schedule, -root), parent = distance_to_parent(schedule, position);
    if (position)
        move_subtree(schedule, RECEIVE, whole, blocks, position, -parent);
    for (int bit = parent / 2; bit; bit /= 2)
        move_subtree(schedule, SEND, whole, blocks, position, bit);
}

/* Bruck's allgather, in place: a member holds a run of blocks from its own on, which each round doubles. */
void share_in_runs(struct schedule *schedule, place whole, const struct blocks *blocks, place own,
                   int has_all)
{
    uint64_t start = block_start(blocks, schedule->rank), length = block_length(blocks, schedule->rank);
    int halvings = 0;
    while (run_length(schedule, halvings) > 1)
        halvings++;
    if (!halvings)
        schedule_copy(schedule, whole + start, own, length);
    for (; halvings; halvings--) {
        int held = run_length(schedule, halvings), more = run_length(schedule, halvings - 1) - held;
        int to = rank_at(schedule, -held);
        if (to != has_all && held == 1)
            schedule_message(schedule, SEND, to, own, length);
        else if (to != has_all)
            schedule_blocks(schedule, SEND, -held, whole, blocks_at(schedule, blocks, 0, more));
        if (schedule->rank != has_all)
            schedule_blocks(schedule, RECEIVE, held, whole, blocks_at(schedule, blocks, held, more));
        if (held == 1)
            schedule_copy(schedule, whole + start, own, length);
        schedule_wait(schedule);
    }
}

static void share_around_ring(struct schedule *schedule, place whole, const struct blocks *blocks, place own)
{
    uint64_t start = block_start(blocks, schedule->rank), length = block_length(blocks, schedule->rank);
    for (int step = 1; step < schedule->ranks; step++) {
        if (step == 1)
            schedule_message(schedule, SEND, rank_at(schedule, 1), own, length);
        else
            schedule_blocks(schedule, SEND, 1, whole, blocks_at(schedule, blocks, 1 - step, 1));
        schedule_blocks(schedule, RECEIVE, -1, whole, blocks_at(schedule, blocks, -step, 1));
        if (step == 1)
            schedule_copy(schedule, whole + start, own, length);
        schedule_wait(schedule);
    }
}

void plan_broadcast(struct schedule *schedule, uint64_t length, int root)
{
    if (schedule->ranks <= 2 || length <= TREE_MAX) {
        broadcast_down_tree(schedule, length, rank_at(schedule, -root));
    } else if (moves_in_runs(schedule, length)) {
        struct blocks blocks = blocks_dividing(schedule, length, 1);
        scatter_down_tree(schedule, OUT, &blocks, root);
        share_in_runs(schedule, OUT, &blocks, OUT + block_start(&blocks, schedule->rank), root);
    } else {
        broadcast_along_chain(schedule, length, rank_at(schedule, -root));
    }
}

static void copy_own_block(struct schedule *schedule, enum action_kind kind, place whole,
                           const struct blocks *blocks, uint64_t length)
{
    place block = whole + block_start(blocks, schedule->rank);
    schedule_copy(schedule, kind == RECEIVE ? block : OUT, kind == RECEIVE ? IN : block, length);
}

void plan_rooted(struct schedule *schedule, enum action_kind kind, const struct blocks *blocks, uint64_t own,
                 int root, bool uneven)
{
    bool gathers = kind == RECEIVE;
    place whole = gathers ? OUT : IN;
    if (!uneven && own <= TREE_BLOCK_MAX && schedule->ranks > ROUND_MAX) {
        whole = schedule->rank == root ? whole : schedule_scratch(schedule, blocks->total);
        if (!gathers)
            scatter_down_tree(schedule, whole, blocks, root);
        copy_own_block(schedule, kind, whole, blocks, own);
        if (gathers)
            gather_up_tree(schedule, whole, blocks, root);
    } else if (schedule->rank != root) {
        schedule_message(schedule, gathers ? SEND : RECEIVE, root, gathers ? IN : OUT, own);
    } else {
        for (int distance = 1; distance < schedule->ranks; distance++) {
            int rank = rank_at(schedule, distance);
            schedule_message(schedule, kind, rank, whole + block_start(blocks, rank),
                             block_length(blocks, rank));
            if (distance % ROUND_MAX == 0)
                schedule_wait(schedule);
        }
        copy_own_block(schedule, kind, whole, blocks, own);
    }
}

static void share(struct schedule *schedule, place whole, const struct blocks *blocks, place own)
{
    if (schedule->ranks == 1 || moves_in_runs(schedule, blocks->total))
        share_in_runs(schedule, whole, blocks, own, NOBODY);
    else
        share_around_ring(schedule, whole, blocks, own);
}

/* Members must agree on the messages, though each has offsets of its own. So the blocks meet without gaps. */
static void share_through_scratch(struct schedule *schedule, const struct blocks *blocks)
{
    struct blocks packed = {.starts = calloc((size_t)schedule->ranks + 1, sizeof *packed.starts)};
    if (!packed.starts) {
        schedule->out_of_memory = true;
        return;
    }
    for (int rank = 0; rank < schedule->ranks; rank++)
        packed.total = packed.starts[rank + 1] = packed.total + block_length(blocks, rank);
    place whole = schedule_scratch(schedule, packed.total);
    share(schedule, whole, &packed, IN);
    for (int rank = 0; rank < schedule->ranks; rank++)
        schedule_copy(schedule, OUT + block_start(blocks, rank), whole + packed.starts[rank],
                      block_length(blocks, rank));
    free(packed.starts);
}

void plan_allgather(struct schedule *schedule, const struct blocks *blocks, bool buffers_overlap)
{
    if (blocks->has_gaps) {
        share_through_scratch(schedule, blocks);
        return;
    }
    /* Otherwise our own block is copied while it is on its way to the first partner. */
    place own = buffers_overlap ? OUT + block_start(blocks, schedule->rank) : IN;
    schedule_copy(schedule, own, IN, block_length(blocks, schedule->rank));
    share(schedule, OUT, blocks, own);
}
