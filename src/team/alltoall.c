#include "team/algorithms.h"

/* Bruck's all-to-all forwards each block up to log(ranks) times, so it pays only for tiny ones. */
#define TINY_BLOCK 256

/* Bruck's all-to-all: a block that has d ranks to go takes one hop for each set bit of d. At every member it
 * is kept in the slot for the block from d ranks back, so after the last hop it is already in place. */
static void swap_by_hops(struct schedule *schedule, const struct blocks *blocks)
{
    int ranks = schedule->ranks;
    uint64_t length = blocks->longest, half = (uint64_t)ranks / 2 * length;
    place in = schedule_on_host(schedule, IN, blocks->total);
    place out = schedule_on_host(schedule, OUT, blocks->total);
    place going = schedule_scratch(schedule, half), coming = schedule_scratch(schedule, half);
    schedule_copy(schedule, in, IN, blocks->total);
    for (int distance = 0; distance < ranks; distance++)
        schedule_copy(schedule, out + block_start(blocks, rank_at(schedule, -distance)),
                      in + block_start(blocks, rank_at(schedule, distance)), length);
    for (int bit = 1; bit < ranks; bit *= 2) {
        uint64_t at = 0;
        for (int distance = bit; distance < ranks; distance = (distance + 1) | bit, at += length)
            schedule_copy(schedule, going + at, out + block_start(blocks, rank_at(schedule, -distance)),
                          length);
        schedule_message(schedule, SEND, rank_at(schedule, bit), going, at);
        schedule_message(schedule, RECEIVE, rank_at(schedule, -bit), coming, at);
        schedule_wait(schedule);
        at = 0;
        for (int distance = bit; distance < ranks; distance = (distance + 1) | bit, at += length)
            schedule_copy(schedule, out + block_start(blocks, rank_at(schedule, -distance)), coming + at,
                          length);
    }
    schedule_copy(schedule, OUT, out, blocks->total);
}

static void swap_directly(struct schedule *schedule, const struct blocks *in, const struct blocks *out)
{
    int rank = schedule->rank;
    for (int first = 1; first < schedule->ranks; first += ROUND_MAX) {
        int end = first + ROUND_MAX < schedule->ranks ? first + ROUND_MAX : schedule->ranks;
        if (first > 1)
            schedule_wait(schedule);
        for (int distance = first; distance < end; distance++) {
            int to = rank_at(schedule, distance);
            schedule_message(schedule, SEND, to, IN + block_start(in, to), block_length(in, to));
        }
        for (int distance = first; distance < end; distance++) {
            int from = rank_at(schedule, -distance);
            schedule_message(schedule, RECEIVE, from, OUT + block_start(out, from), block_length(out, from));
        }
    }
    schedule_copy(schedule, OUT + block_start(out, rank), IN + block_start(in, rank), block_length(in, rank));
}

void plan_alltoall(struct schedule *schedule, const struct blocks *in, const struct blocks *out)
{
    if (!in->lengths && in->longest <= TINY_BLOCK && schedule->ranks > ROUND_MAX)
        swap_by_hops(schedule, in);
    else
        swap_directly(schedule, in, out);
}
