/* Reduce, reduce-scatter, allreduce, and the barrier, which is an allreduce of nothing. */
#include "team/algorithms.h"
#include <sys/param.h>

/* Recursive doubling, among the first 2^k members. Each of the rest hands its data to one of those, and gets
 * the result back. Both partners of a round put the lower rank's operand first, so both compute the same
 * bits. */
static void reduce_by_doubling(struct schedule *schedule, uint64_t length)
{
    int rank = schedule->rank, core = 1 << (31 - __builtin_clz((unsigned)schedule->ranks));
    if (rank >= core) {
        schedule_send(schedule, rank - core, IN, length);
        schedule_wait(schedule);
        schedule_receive(schedule, rank - core, OUT, length);
        return;
    }
    place mine = schedule_on_host(schedule, IN, length), out = schedule_on_host(schedule, OUT, length);
    place theirs = schedule_scratch(schedule, length);
    bool has_extra = rank + core < schedule->ranks;
    schedule_copy(schedule, mine, IN, length);
    if (has_extra) {
        schedule_receive(schedule, rank + core, theirs, length);
        schedule_wait(schedule);
        schedule_combine(schedule, out, mine, theirs, length);
        mine = out;
    }
    for (int bit = 1; bit < core; bit *= 2) {
        schedule_send(schedule, rank ^ bit, mine, length);
        schedule_receive(schedule, rank ^ bit, theirs, length);
        schedule_wait(schedule);
        schedule_combine(schedule, out, rank & bit ? theirs : mine, rank & bit ? mine : theirs, length);
        mine = out;
    }
    if (has_extra)
        schedule_send(schedule, rank + core, out, length);
    schedule_copy(schedule, OUT, out, length);
}

/* The reverse of share_in_runs: a member holds partial results for a run of blocks from its own on, and in
 * each round hands over the far half. `work` has room for all blocks, and `result` gets this member's. */
static void reduce_in_runs(struct schedule *schedule, const struct blocks *blocks, place work, place result)
{
    place mine = IN, theirs = schedule_scratch(schedule, blocks->total);
    for (int halvings = 1, held = schedule->ranks; held > 1; halvings++) {
        int kept = run_length(schedule, halvings), given = held - kept;
        struct run_of_blocks coming = blocks_at(schedule, blocks, 0, given);
        schedule_blocks(schedule, SEND, kept, mine, blocks_at(schedule, blocks, kept, given));
        schedule_blocks(schedule, RECEIVE, -kept, theirs, coming);
        schedule_wait(schedule);
        for (int i = 0; i < 2; i++)
            schedule_combine(schedule, kept == 1 ? result : work + coming.start[i], mine + coming.start[i],
                             theirs + coming.start[i], coming.length[i]);
        struct run_of_blocks odd = blocks_at(schedule, blocks, given, kept - given);
        schedule_copy(schedule, work + odd.start[0], mine + odd.start[0], odd.length[0]);
        mine = work;
        held = kept;
    }
}

struct chunk {
    uint64_t offset, length;
};

/* The chunk that starts `at` bytes into the block of the member `distance` places on. */
static struct chunk chunk_of(const struct schedule *schedule, const struct blocks *blocks, int distance,
                             uint64_t at)
{
    int rank = rank_at(schedule, distance);
    uint64_t length = block_length(blocks, rank), skipped = MIN(at, length);
    return (struct chunk){block_start(blocks, rank) + skipped, MIN(CHUNK, length - skipped)};
}

static void pass_along_ring(struct schedule *schedule, place from, uint64_t length, place to, uint64_t room)
{
    schedule_message(schedule, SEND, rank_at(schedule, 1), from, length);
    schedule_message(schedule, RECEIVE, rank_at(schedule, -1), to, room);
    schedule_wait(schedule);
}

/* One chunk of each block goes around the ring, gaining each member's share, and ends at its owner. With
 * `share` it then goes around again, while it is still in the cache. */
static void reduce_around_ring(struct schedule *schedule, const struct blocks *blocks, bool share)
{
    place theirs = schedule_scratch(schedule, CHUNK), spare = schedule_scratch(schedule, CHUNK);
    for (uint64_t at = 0; at < blocks->longest; at += CHUNK) {
        struct chunk going = chunk_of(schedule, blocks, -1, at);
        place partial = IN + going.offset;
        for (int step = 2; step <= schedule->ranks; step++) {
            struct chunk coming = chunk_of(schedule, blocks, -step, at);
            pass_along_ring(schedule, partial, going.length, theirs, coming.length);
            partial = step < schedule->ranks ? spare : OUT + (share ? coming.offset : at);
            schedule_combine(schedule, partial, theirs, IN + coming.offset, coming.length);
            going = coming;
        }
        for (int step = 1; share && step < schedule->ranks; step++) {
            struct chunk coming = chunk_of(schedule, blocks, -step, at);
            pass_along_ring(schedule, OUT + going.offset, going.length, OUT + coming.offset, coming.length);
            going = coming;
        }
    }
}

/* A binomial tree, as in distribute.c. */
static void reduce_up_tree(struct schedule *schedule, uint64_t length, int position)
{
    place mine = IN, sum = schedule_scratch(schedule, length), theirs = schedule_scratch(schedule, length);
    int bit = 1;
    for (; position + bit < schedule->ranks && !(position & bit); bit *= 2) {
        place to = !position && 2 * bit >= schedule->ranks ? OUT : sum;
        schedule_receive(schedule, rank_at(schedule, bit), theirs, length);
        schedule_wait(schedule);
        schedule_combine(schedule, to, mine, theirs, length);
        mine = to;
    }
    if (position)
        schedule_send(schedule, rank_at(schedule, -(position & -position)), mine, length);
}

/* Each member passes one chunk towards the root while it takes in the next. */
static void reduce_along_chain(struct schedule *schedule, uint64_t length, int position)
{
    uint64_t chunk = chain_chunk(schedule, length), going = 0;
    place theirs = schedule_scratch(schedule, chunk), spare = schedule_scratch(schedule, chunk), sum = IN;
    bool is_last = position + 1 == schedule->ranks;
    for (uint64_t at = 0; at < length || going; at += going) {
        uint64_t coming = MIN(chunk, length - at);
        if (position)
            schedule_message(schedule, SEND, rank_at(schedule, -1), sum, going);
        if (!is_last)
            schedule_message(schedule, RECEIVE, rank_at(schedule, 1), theirs, coming);
        schedule_wait(schedule);
        sum = is_last ? IN + at : position ? spare : OUT + at;
        if (!is_last)
            schedule_combine(schedule, sum, IN + at, theirs, coming);
        going = coming;
    }
}

void plan_reduce(struct schedule *schedule, uint64_t length, uint64_t width, int root)
{
    if (schedule->ranks == 1) {
        schedule_copy(schedule, OUT, IN, length);
    } else if (length <= TREE_MAX) {
        reduce_up_tree(schedule, length, rank_at(schedule, -root));
    } else if (moves_in_runs(schedule, length)) {
        struct blocks blocks = blocks_dividing(schedule, length, width);
        place work = schedule->rank == root ? OUT : schedule_scratch(schedule, length);
        reduce_in_runs(schedule, &blocks, work, work + block_start(&blocks, schedule->rank));
        gather_up_tree(schedule, work, &blocks, root);
    } else {
        reduce_along_chain(schedule, length, rank_at(schedule, -root));
    }
}

void plan_reduce_scatter(struct schedule *schedule, const struct blocks *blocks)
{
    if (schedule->ranks == 1)
        schedule_copy(schedule, OUT, IN, blocks->total);
    else if (moves_in_runs(schedule, blocks->total))
        reduce_in_runs(schedule, blocks, schedule_scratch(schedule, blocks->total), OUT);
    else
        reduce_around_ring(schedule, blocks, false);
}

static void allreduce_in_blocks(struct schedule *schedule, uint64_t length, uint64_t width)
{
    struct blocks blocks = blocks_dividing(schedule, length, width);
    place own = OUT + block_start(&blocks, schedule->rank);
    if (moves_in_runs(schedule, length)) {
        reduce_in_runs(schedule, &blocks, OUT, own);
        share_in_runs(schedule, OUT, &blocks, own, NOBODY);
    } else {
        reduce_around_ring(schedule, &blocks, true);
    }
}

void plan_allreduce(struct schedule *schedule, uint64_t length, uint64_t width)
{
    if (schedule->ranks == 1)
        schedule_copy(schedule, OUT, IN, length);
    else if (length <= (schedule->ranks == 2 ? CHUNK : DOUBLING_MAX)) /* two send no more bytes that way */
        reduce_by_doubling(schedule, length);
    else
        allreduce_in_blocks(schedule, length, width);
}
