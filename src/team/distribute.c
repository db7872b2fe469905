/* The collectives that only move bytes: broadcast, allgather and all-to-all. */
#include "team/collective.h"
#include <string.h>
#include <sys/param.h>

/* Bruck's all-to-all forwards each block up to log(ranks) times, so it pays only for tiny ones. */
#define TINY_BLOCK 256
/* A pipeline through n members takes n chunks to fill, which should be a small share of all the chunks. */
#define CHUNKS_PER_MEMBER 4

/* A binomial tree. `place` is the distance from the root: its lowest set bit leads to the parent, and each
 * lower bit to a child. */
static int broadcast_down_tree(struct collective *call, void *data, uint64_t length, int place)
{
    const xfer_team *team = call->team;
    int bit = 1, status = 0;
    while (bit < team->ranks && !(place & bit))
        bit *= 2;
    if (place)
        status = collective_step(call, NOBODY, NULL, 0, rank_at(team, -bit), data, length);
    for (bit /= 2; !status && bit; bit /= 2)
        if (place + bit < team->ranks)
            status = collective_step(call, rank_at(team, bit), data, length, NOBODY, NULL, 0);
    return status;
}

/* Each member passes one chunk on while it takes in the next. */
static int broadcast_along_chain(struct collective *call, char *data, uint64_t length, int place)
{
    const xfer_team *team = call->team;
    uint64_t chunk = MIN(CHUNK, MAX(SMALL_BLOCK, length / CHUNKS_PER_MEMBER / (uint64_t)team->ranks));
    int next = place + 1 < team->ranks ? rank_at(team, 1) : NOBODY;
    int previous = place ? rank_at(team, -1) : NOBODY, status = 0;
    for (uint64_t passed = 0, held = 0; !status && passed < length;) {
        uint64_t coming = MIN(chunk, length - held);
        status = collective_step(call, held ? next : NOBODY, data + passed, held - passed,
                                 coming ? previous : NOBODY, data + held, coming);
        passed = held;
        held += coming;
    }
    return status;
}

int xfer_broadcast(xfer_team *handle, void *data, uint64_t length, int root, int timeout_ms)
{
    xfer_team *team = handle_object(handle);
    struct collective call;
    int status = team ? team_check_rank(team, root) : team_refuse(handle);
    if (status || (status = collective_check_buffer(data, 1, length, 1)) ||
        (status = collective_begin(&call, team, BROADCAST, length, (uint32_t)root, timeout_ms)))
        return status;
    int place = rank_at(team, -root);
    bool by_tree = team->ranks <= 2 || length / (uint64_t)team->ranks <= SMALL_BLOCK;
    return collective_end(&call, by_tree ? broadcast_down_tree(&call, data, length, place)
                                         : broadcast_along_chain(&call, data, length, place));
}

/* Bruck's allgather: `held` starts as our block, and each step doubles it with the blocks of the next
 * ranks. */
int collective_gather(struct collective *call, const void *in, char *out, uint64_t length)
{
    const xfer_team *team = call->team;
    char *held = collective_scratch(call, (uint64_t)team->ranks * length);
    if (!held)
        return fail_memory();
    memcpy(held, in, length);
    for (int count = 1; count < team->ranks; count *= 2) {
        uint64_t part = (uint64_t)MIN(count, team->ranks - count) * length;
        int status = collective_step(call, rank_at(team, -count), held, part, rank_at(team, count),
                                     held + (uint64_t)count * length, part);
        if (status)
            return status;
    }
    uint64_t before = (uint64_t)team->rank * length, after = (uint64_t)team->ranks * length - before;
    memcpy(out + before, held, after);
    memcpy(out, held + after, before);
    return 0;
}

static uint64_t block_at(const xfer_team *team, int distance, uint64_t length)
{
    return (uint64_t)rank_at(team, distance) * length;
}

static int gather_around_ring(struct collective *call, const void *in, char *out, uint64_t length)
{
    const xfer_team *team = call->team;
    int status = 0;
    if (in != out + block_at(team, 0, length))
        memmove(out + block_at(team, 0, length), in, length);
    for (int step = 1; !status && step < team->ranks; step++)
        status = collective_step(call, rank_at(team, 1), out + block_at(team, 1 - step, length), length,
                                 rank_at(team, -1), out + block_at(team, -step, length), length);
    return status;
}

int xfer_allgather(xfer_team *handle, const void *in, void *out, uint64_t length, int timeout_ms)
{
    xfer_team *team = handle_object(handle);
    struct collective call;
    int status = team ? collective_check_buffer(in, 1, length, 1) : team_refuse(handle);
    if (status || (status = collective_check_buffer(out, (uint64_t)team->ranks, length, 1)) ||
        (status = collective_begin(&call, team, ALLGATHER, length, 0, timeout_ms)))
        return status;
    if (length)
        status = (length <= SMALL_BLOCK ? collective_gather : gather_around_ring)(&call, in, out, length);
    return collective_end(&call, status);
}

/* Bruck's all-to-all: a block that has d ranks to go takes one hop for each set bit of d. At every member it
 * is kept in the slot for the block from d ranks back, so after the last hop it is already in place. */
static int swap_by_hops(struct collective *call, const char *in, char *out, uint64_t length)
{
    const xfer_team *team = call->team;
    uint64_t half = (uint64_t)team->ranks / 2 * length;
    char *going = collective_scratch(call, 2 * half);
    if (!going)
        return fail_memory();
    for (int distance = 0; distance < team->ranks; distance++)
        memcpy(out + block_at(team, -distance, length), in + block_at(team, distance, length), length);
    for (int bit = 1; bit < team->ranks; bit *= 2) {
        uint64_t packed = 0;
        for (int distance = bit; distance < team->ranks; distance = (distance + 1) | bit, packed += length)
            memcpy(going + packed, out + block_at(team, -distance, length), length);
        const char *coming = going + half;
        int status = collective_step(call, rank_at(team, bit), going, packed, rank_at(team, -bit),
                                     going + half, packed);
        if (status)
            return status;
        for (int distance = bit; distance < team->ranks; distance = (distance + 1) | bit, coming += length)
            memcpy(out + block_at(team, -distance, length), coming, length);
    }
    return 0;
}

static int swap_directly(struct collective *call, const char *in, char *out, uint64_t length)
{
    const xfer_team *team = call->team;
    int status = 0;
    memcpy(out + block_at(team, 0, length), in + block_at(team, 0, length), length);
    for (int step = 1; !status && step < team->ranks; step++)
        status = collective_step(call, rank_at(team, step), in + block_at(team, step, length), length,
                                 rank_at(team, -step), out + block_at(team, -step, length), length);
    return status;
}

int xfer_alltoall(xfer_team *handle, const void *in, void *out, uint64_t length, int timeout_ms)
{
    xfer_team *team = handle_object(handle);
    struct collective call;
    if (!team)
        return team_refuse(handle);
    uint64_t ranks = (uint64_t)team->ranks;
    int status = collective_check_buffer(in, ranks, length, 1);
    if (status || (status = collective_check_buffer(out, ranks, length, 1)))
        return status;
    if (buffers_overlap(in, ranks * length, out, ranks * length))
        return fail(-EINVAL, "the buffers of an all-to-all overlap");
    if ((status = collective_begin(&call, team, ALLTOALL, length, 0, timeout_ms)))
        return status;
    if (length)
        status = (length <= TINY_BLOCK ? swap_by_hops : swap_directly)(&call, in, out, length);
    return collective_end(&call, status);
}
