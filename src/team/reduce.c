/* Allreduce, reduce-scatter, and the barrier, which is an allreduce of nothing. */
#include "base/hot.h"
#include "team/collective.h"
#include "team/combine.h"
#include <string.h>
#include <sys/param.h>

struct reduction {
    struct collective call;
    struct combiner combiner;
    const char *in;
    uint64_t length; /* of `in` */
    uint64_t block;  /* what each member reduces on the ring; the last ones may get less */
};

/* Recursive doubling, among the first 2^k members. Each of the rest hands its data to one of those, and gets
 * the result back. Both partners of a step put the lower rank's operand first, so both compute the same
 * bits. */
static int reduce_by_doubling(struct reduction *reduction, void *out, void *theirs)
{
    struct collective *call = &reduction->call;
    int rank = call->team->rank, ranks = call->team->ranks, status;
    int core = 1 << (31 - __builtin_clz((unsigned)ranks));
    uint64_t length = reduction->length;
    const void *mine = reduction->in;
    if (rank >= core) {
        status = collective_step(call, rank - core, mine, length, NOBODY, NULL, 0);
        return status ? status : collective_step(call, NOBODY, NULL, 0, rank - core, out, length);
    }
    int extra = rank + core < ranks ? rank + core : NOBODY;
    if (extra != NOBODY) {
        if ((status = collective_step(call, NOBODY, NULL, 0, extra, theirs, length)))
            return status;
        reduction->combiner.run(out, mine, theirs, length);
        mine = out;
    }
    for (int bit = 1; bit < core; bit *= 2) {
        if ((status = collective_step(call, rank ^ bit, mine, length, rank ^ bit, theirs, length)))
            return status;
        reduction->combiner.run(out, rank & bit ? theirs : mine, rank & bit ? mine : theirs, length);
        mine = out;
    }
    return extra == NOBODY ? 0 : collective_step(call, extra, out, length, NOBODY, NULL, 0);
}

struct chunk {
    uint64_t offset, length;
};

/* The chunk that starts `at` bytes into the block of the member `distance` places on. */
static struct chunk chunk_of(const struct reduction *reduction, int distance, uint64_t at)
{
    uint64_t start = (uint64_t)rank_at(reduction->call.team, distance) * reduction->block;
    uint64_t end = MIN(start + reduction->block, reduction->length);
    start = MIN(start + at, end);
    return (struct chunk){start, MIN(CHUNK, end - start)};
}

/* One chunk of each block goes around the ring, gaining each member's share, and ends at its owner. */
NOT_INLINED static int reduce_around_ring(struct reduction *reduction, uint64_t at, char *result)
{
    struct collective *call = &reduction->call;
    const xfer_team *team = call->team;
    char *theirs = collective_scratch(call, 2 * CHUNK);
    if (!theirs)
        return fail_memory();
    struct chunk going = chunk_of(reduction, -1, at);
    const char *partial = reduction->in + going.offset;
    for (int step = 2; step <= team->ranks; step++) {
        struct chunk coming = chunk_of(reduction, -step, at);
        int status = collective_step(call, rank_at(team, 1), partial, going.length, rank_at(team, -1), theirs,
                                     coming.length);
        if (status)
            return status;
        char *sum = step == team->ranks ? result : theirs + CHUNK;
        reduction->combiner.run(sum, theirs, reduction->in + coming.offset, coming.length);
        partial = sum;
        going = coming;
    }
    return 0;
}

NOT_INLINED static int share_around_ring(struct reduction *reduction, uint64_t at, char *out)
{
    const xfer_team *team = reduction->call.team;
    int status = 0;
    for (int step = 1; !status && step < team->ranks; step++) {
        struct chunk going = chunk_of(reduction, 1 - step, at), coming = chunk_of(reduction, -step, at);
        status = collective_step(&reduction->call, rank_at(team, 1), out + going.offset, going.length,
                                 rank_at(team, -1), out + coming.offset, coming.length);
    }
    return status;
}

static int keep_own(const struct reduction *reduction, void *out)
{
    if (reduction->length && out != reduction->in)
        memcpy(out, reduction->in, reduction->length);
    return 0;
}

static int allreduce(struct reduction *reduction, char *out)
{
    int status = 0;
    if (reduction->call.team->ranks == 1)
        return keep_own(reduction, out);
    if (reduction->block <= SMALL_BLOCK) {
        void *theirs = collective_scratch(&reduction->call, reduction->length);
        return theirs ? reduce_by_doubling(reduction, out, theirs) : fail_memory();
    }
    for (uint64_t at = 0; !status && at < reduction->block; at += CHUNK) {
        status = reduce_around_ring(reduction, at, out + chunk_of(reduction, 0, at).offset);
        if (!status)
            status = share_around_ring(reduction, at, out);
    }
    return status;
}

static int reduce_scatter(struct reduction *reduction, char *out)
{
    const xfer_team *team = reduction->call.team;
    int status = 0;
    if (team->ranks == 1)
        return keep_own(reduction, out);
    if (reduction->block <= SMALL_BLOCK) {
        char *whole = collective_scratch(&reduction->call, 2 * reduction->length);
        status = whole ? reduce_by_doubling(reduction, whole, whole + reduction->length) : fail_memory();
        if (!status && reduction->block)
            memcpy(out, whole + (uint64_t)team->rank * reduction->block, reduction->block);
        return status;
    }
    for (uint64_t at = 0; !status && at < reduction->block; at += CHUNK)
        status = reduce_around_ring(reduction, at, out + at);
    return status;
}

/* `in` has `blocks` times the elements of `out`. */
static int prepare(struct reduction *reduction, const void *in, uint64_t blocks, const void *out,
                   uint64_t count, xfer_type type, xfer_op op)
{
    int status = combiner_find(type, op, &reduction->combiner);
    if (status)
        return status;
    size_t width = reduction->combiner.width;
    if ((status = collective_check_buffer(in, blocks, count, width)) ||
        (status = collective_check_buffer(out, 1, count, width)))
        return status;
    reduction->in = in;
    reduction->length = blocks * count * width;
    if (in != out && buffers_overlap(in, reduction->length, out, count * width))
        return fail(-EINVAL, "the buffers of a reduction overlap, and do not start at the same place");
    return 0;
}

ON_HOT_PATH static int run_allreduce(xfer_team *handle, enum collective_kind kind, const void *in, void *out,
                                     uint64_t count, xfer_type type, xfer_op op, int timeout_ms)
{
    xfer_team *team = handle_object(handle);
    struct reduction reduction;
    int status = team ? prepare(&reduction, in, 1, out, count, type, op) : team_refuse(handle);
    if (status || (status = collective_begin(&reduction.call, team, kind, reduction.length, type << 8 | op,
                                             timeout_ms)))
        return status;
    reduction.block = howmany(count, (uint64_t)team->ranks) * reduction.combiner.width;
    return collective_end(&reduction.call, allreduce(&reduction, out));
}

int xfer_allreduce(xfer_team *team, const void *in, void *out, uint64_t count, xfer_type type, xfer_op op,
                   int timeout_ms)
{
    return run_allreduce(team, ALLREDUCE, in, out, count, type, op, timeout_ms);
}

int xfer_barrier(xfer_team *team, int timeout_ms)
{
    return run_allreduce(team, BARRIER, NULL, NULL, 0, XFER_UINT8, XFER_OR, timeout_ms);
}

int collective_maximum(const struct collective *call, uint64_t *value)
{
    struct reduction reduction = {*call, .in = (const char *)value, sizeof *value, sizeof *value};
    int status = combiner_find(XFER_UINT64, XFER_MAX, &reduction.combiner);
    return status ? status : allreduce(&reduction, (char *)value);
}

int xfer_reduce_scatter(xfer_team *handle, const void *in, void *out, uint64_t count, xfer_type type,
                        xfer_op op, int timeout_ms)
{
    xfer_team *team = handle_object(handle);
    struct reduction reduction;
    int status =
        team ? prepare(&reduction, in, (uint64_t)team->ranks, out, count, type, op) : team_refuse(handle);
    if (status || (status = collective_begin(&reduction.call, team, REDUCE_SCATTER, reduction.length,
                                             type << 8 | op, timeout_ms)))
        return status;
    reduction.block = count * reduction.combiner.width;
    return collective_end(&reduction.call, reduce_scatter(&reduction, out));
}
