#include "team/plan.h"
#include "base/error.h"
#include "base/hot.h"
#include "team/algorithms.h"
#include <stdlib.h>
#include <sys/param.h>

/* What a buffer holds. */
enum shape {
    UNUSED,
    ONE,  /* one block */
    EVEN, /* a block for each rank */
    UNEVEN,
};

static const struct kind {
    const char *name;
    enum shape in, out;
    enum { EVERYWHERE, ROOTED, IN_AT_ROOT, OUT_AT_ROOT } root;
    bool reduces;
} kinds[] = {
    [XFER_BARRIER] = {"a barrier", UNUSED, UNUSED, EVERYWHERE, false},
    [XFER_BROADCAST] = {"a broadcast", UNUSED, ONE, ROOTED, false},
    [XFER_GATHER] = {"a gather", ONE, EVEN, OUT_AT_ROOT, false},
    [XFER_GATHERV] = {"a gather", ONE, UNEVEN, OUT_AT_ROOT, false},
    [XFER_SCATTER] = {"a scatter", EVEN, ONE, IN_AT_ROOT, false},
    [XFER_SCATTERV] = {"a scatter", UNEVEN, ONE, IN_AT_ROOT, false},
    [XFER_ALLGATHER] = {"an allgather", ONE, EVEN, EVERYWHERE, false},
    [XFER_ALLGATHERV] = {"an allgather", ONE, UNEVEN, EVERYWHERE, false},
    [XFER_ALLTOALL] = {"an all-to-all", EVEN, EVEN, EVERYWHERE, false},
    [XFER_ALLTOALLV] = {"an all-to-all", UNEVEN, UNEVEN, EVERYWHERE, false},
    [XFER_REDUCE] = {"a reduction", ONE, ONE, OUT_AT_ROOT, true},
    [XFER_REDUCE_SCATTER] = {"a reduction", EVEN, ONE, EVERYWHERE, true},
    [XFER_REDUCE_SCATTERV] = {"a reduction", UNEVEN, ONE, EVERYWHERE, true},
    [XFER_ALLREDUCE] = {"a reduction", ONE, ONE, EVERYWHERE, true},
};

/* A call that is being checked. */
struct call {
    const xfer_collective *given;
    const struct kind *kind;
    struct schedule *schedule;
    uint64_t width;
    uint64_t own; /* the length of this member's block */
    struct blocks in, out;
    uint64_t in_length, out_length; /* of the bytes that this member may touch */
};

NOT_INLINED static int refuse_length(void)
{
    return fail(-EINVAL, "a buffer of so many elements cannot be memory");
}

static bool multiply(uint64_t count, uint64_t width, uint64_t *length)
{
    return usually(!__builtin_mul_overflow(count, width, length) && *length < BUFFER_MAX);
}

/* Sets *extent to the end of the last block. */
NOT_INLINED static int read_counts(struct call *call, const char *buffer, const uint64_t *counts,
                                   const uint64_t *offsets, struct blocks *blocks, uint64_t *extent)
{
    size_t ranks = (size_t)call->schedule->ranks;
    if (!counts)
        return fail(-EINVAL, "%s of a V kind needs %s_counts", call->kind->name, buffer);
    *blocks = (struct blocks){.starts = calloc(2 * ranks + 1, sizeof(uint64_t))};
    if (!blocks->starts)
        return fail_memory();
    blocks->lengths = blocks->starts + ranks + 1;
    *extent = 0;
    for (size_t rank = 0; rank < ranks; rank++) {
        uint64_t start = blocks->total, length;
        if (!multiply(counts[rank], call->width, &length) || blocks->total + length >= BUFFER_MAX ||
            (offsets && length && !multiply(offsets[rank], call->width, &start)))
            return refuse_length();
        blocks->has_gaps |= start != blocks->total;
        blocks->starts[rank] = start;
        blocks->lengths[rank] = length;
        blocks->longest = MAX(blocks->longest, length);
        blocks->starts[ranks] = blocks->total += length;
        *extent = length ? MAX(*extent, start + length) : *extent;
    }
    return 0;
}

/* A member that has the counts takes the length of its own block from them. */
NOT_INLINED static int read_uneven(struct call *call, bool has_in, bool has_out)
{
    const xfer_collective *given = call->given;
    const struct kind *kind = call->kind;
    bool uneven_in = kind->in == UNEVEN, uneven_out = kind->out == UNEVEN;
    int rank = call->schedule->rank, status = 0;
    if ((!uneven_in && (given->in_counts || given->in_offsets)) || (kind->reduces && given->in_offsets) ||
        (!uneven_out && (given->out_counts || given->out_offsets)))
        return fail(-EINVAL, "%s of kind %d was given counts or offsets that it does not take", kind->name,
                    (int)given->kind);
    if (uneven_in && has_in)
        status = read_counts(call, "in", given->in_counts, given->in_offsets, &call->in, &call->in_length);
    if (!status && uneven_out && has_out)
        status =
            read_counts(call, "out", given->out_counts, given->out_offsets, &call->out, &call->out_length);
    const uint64_t *in = call->in.lengths, *out = call->out.lengths, *either = in ? in : out;
    if (status || !either)
        return status;
    if ((in && out && in[rank] != out[rank]) || (call->own && call->own != either[rank]))
        return fail(-EINVAL, "the counts of %s disagree on the block of rank %d itself", kind->name, rank);
    call->own = either[rank];
    return 0;
}

static uint64_t length_of(enum shape shape, const struct call *call, uint64_t all, uint64_t uneven)
{
    return shape == ONE ? call->own : shape == EVEN ? all : uneven;
}

static bool has_arrays(const xfer_collective *given)
{
    return given->in_counts || given->in_offsets || given->out_counts || given->out_offsets;
}

static int read_lengths(struct call *call)
{
    const xfer_collective *given = call->given;
    const struct kind *kind = call->kind;
    bool is_root = call->schedule->rank == given->root;
    bool has_in = kind->root != IN_AT_ROOT || is_root, has_out = kind->root != OUT_AT_ROOT || is_root;
    uint64_t ranks = kind->in == EVEN || kind->out == EVEN ? (uint64_t)call->schedule->ranks : 1, all;
    if (!multiply(given->count, call->width, &call->own) || !multiply(call->own, ranks, &all))
        return refuse_length();
    call->in.total = call->out.total = all;
    call->in.longest = call->out.longest = call->own;
    if (kind->in == UNEVEN || kind->out == UNEVEN || has_arrays(given)) {
        int status = read_uneven(call, has_in, has_out);
        if (status)
            return status;
    }
    call->in_length = has_in ? length_of(kind->in, call, all, call->in_length) : 0;
    call->out_length = has_out ? length_of(kind->out, call, all, call->out_length) : 0;
    return 0;
}

static bool buffers_overlap(const xfer_collective *given, uint64_t in_length, uint64_t out_length)
{
    uintptr_t in = (uintptr_t)given->in, out = (uintptr_t)given->out;
    return in_length && out_length && in < out + out_length && out < in + in_length;
}

struct span {
    uintptr_t start, end;
    bool is_written;
};

static int by_start(const void *first, const void *second)
{
    const struct span *a = first, *b = second;
    return (a->start > b->start) - (a->start < b->start);
}

/* A buffer of one block holds this member's own. */
static struct span span_of(const struct call *call, bool is_written, int rank)
{
    const struct blocks *blocks = is_written ? &call->out : &call->in;
    uintptr_t start = (uintptr_t)(is_written ? call->given->out : call->given->in);
    if (!blocks->lengths)
        return (struct span){start, start + (rank == call->schedule->rank ? call->own : 0), is_written};
    start += blocks->starts[rank];
    return (struct span){start, start + blocks->lengths[rank], is_written};
}

/* Buffers with gaps may interleave, as the halos of one array do, so only their blocks have to lie apart. */
static int check_blocks(const struct call *call)
{
    struct span *spans = calloc(2 * (size_t)call->schedule->ranks, sizeof *spans);
    size_t count = 0;
    if (!spans)
        return fail_memory();
    for (int rank = 0; rank < call->schedule->ranks; rank++) {
        struct span in = span_of(call, false, rank), out = span_of(call, true, rank);
        if (rank == call->schedule->rank && in.start == out.start)
            continue;
        if (in.end > in.start)
            spans[count++] = in;
        if (out.end > out.start)
            spans[count++] = out;
    }
    qsort(spans, count, sizeof *spans, by_start);
    uintptr_t used_to = 0, written_to = 0;
    size_t i = 0;
    for (; i < count && spans[i].start >= (spans[i].is_written ? used_to : written_to); i++) {
        used_to = MAX(used_to, spans[i].end);
        written_to = spans[i].is_written ? spans[i].end : written_to;
    }
    free(spans);
    return i == count ? 0 : fail(-EINVAL, "the blocks of %s overlap", call->kind->name);
}

NOT_INLINED static int check_overlap(const struct call *call)
{
    const struct kind *kind = call->kind;
    uintptr_t in = (uintptr_t)call->given->in, out = (uintptr_t)call->given->out;
    int rank = call->schedule->rank;
    if (kind->reduces)
        return in == out
                   ? 0
                   : fail(-EINVAL, "the buffers of a reduction overlap, and do not start at the same place");
    bool is_allgather = kind->in == ONE && kind->root == EVERYWHERE;
    bool in_place = (kind->in == ONE && in == out + block_start(&call->out, rank)) ||
                    (kind->out == ONE && out == in + block_start(&call->in, rank));
    if (!is_allgather && (call->in.has_gaps || call->out.has_gaps))
        return check_blocks(call);
    return is_allgather || in_place ? 0 : fail(-EINVAL, "the buffers of %s overlap", kind->name);
}

static int take_buffer(struct plan *plan, xfer_agent *agent, place buffer, const void *data, uint64_t length)
{
    xfer_memory memory = XFER_MEMORY_HOST;
    if (length && !data)
        return fail(-EINVAL, "a buffer of the collective is NULL");
    int status = length ? xfer_locate(agent, data, length, &memory) : 0;
    plan->buffers[buffer_of(buffer)] = length ? (char *)data : "";
    plan->schedule.on_gpu[buffer_of(buffer)] = memory != XFER_MEMORY_HOST;
    return status;
}

/* Returns the length on which all members must agree. */
static uint64_t choose_algorithm(const struct call *call)
{
    struct schedule *schedule = call->schedule;
    const xfer_collective *given = call->given;
    switch (given->kind) {
    case XFER_BARRIER:
        plan_allreduce(schedule, 0, 1);
        return 0;
    case XFER_BROADCAST:
        plan_broadcast(schedule, call->own, given->root);
        return call->own;
    case XFER_GATHER:
    case XFER_GATHERV:
        plan_rooted(schedule, RECEIVE, &call->out, call->own, given->root, given->kind == XFER_GATHERV);
        return given->kind == XFER_GATHER ? call->own : 0;
    case XFER_SCATTER:
    case XFER_SCATTERV:
        plan_rooted(schedule, SEND, &call->in, call->own, given->root, given->kind == XFER_SCATTERV);
        return given->kind == XFER_SCATTER ? call->own : 0;
    case XFER_ALLGATHER:
    case XFER_ALLGATHERV:
        plan_allgather(schedule, &call->out, buffers_overlap(given, call->in_length, call->out_length));
        return call->out.total;
    case XFER_ALLTOALL:
    case XFER_ALLTOALLV:
        plan_alltoall(schedule, &call->in, &call->out);
        return given->kind == XFER_ALLTOALL ? call->own : 0;
    case XFER_REDUCE:
        plan_reduce(schedule, call->own, call->width, given->root);
        return call->own;
    case XFER_REDUCE_SCATTER:
    case XFER_REDUCE_SCATTERV:
        plan_reduce_scatter(schedule, &call->in);
        return call->in.total;
    default:
        plan_allreduce(schedule, call->own, call->width);
        return call->own;
    }
}

static int check_and_plan(struct plan *plan, xfer_agent *agent, struct call *call)
{
    const xfer_collective *given = call->given;
    int status = read_lengths(call);
    if (status || (status = take_buffer(plan, agent, IN, given->in, call->in_length)) ||
        (status = take_buffer(plan, agent, OUT, given->out, call->out_length)) ||
        (buffers_overlap(given, call->in_length, call->out_length) && (status = check_overlap(call))))
        return status;
    uint64_t root = call->kind->root == EVERYWHERE ? 0 : (uint64_t)given->root;
    uint64_t arithmetic = call->kind->reduces ? given->type << 8 | given->op : 0;
    plan->signature = signature_add(root << 32 | arithmetic << 8 | given->kind, 0) + choose_algorithm(call);
    if (plan->schedule.out_of_memory)
        return fail_memory();
    if (call->kind->in != UNEVEN && call->kind->out != UNEVEN)
        plan->planned = *given;
    plan->in_length = call->in_length;
    plan->out_length = call->out_length;
    return 0;
}

void plan_nothing(struct plan *plan)
{
    schedule_reset(&plan->schedule);
    plan->planned.kind = 0;
}

NOT_INLINED static int plan_afresh(struct plan *plan, xfer_agent *agent, const xfer_collective *collective)
{
    plan_nothing(plan);
    if (collective->kind < XFER_BARRIER || collective->kind > XFER_ALLREDUCE)
        return fail(-EINVAL, "%d is no xfer_collective_kind", (int)collective->kind);
    const struct kind *kind = &kinds[collective->kind];
    int root = collective->root, ranks = plan->schedule.ranks;
    if (kind->root != EVERYWHERE && (root < 0 || root >= ranks))
        return fail(-EINVAL, "there is no rank %d in a team of %d", root, ranks);
    int status = kind->reduces ? combiner_find(collective->type, collective->op, &plan->combiner)
                               : combiner_find(collective->type ? collective->type : XFER_UINT8, XFER_SUM,
                                               &plan->combiner);
    if (status)
        return status;
    struct call call = {collective, kind, &plan->schedule, .width = plan->combiner.width};
    status = check_and_plan(plan, agent, &call);
    if (call.in.starts || call.out.starts) {
        free(call.in.starts);
        free(call.out.starts);
    }
    return status;
}

/* Other buffers will do, if they lie as those did: apart or at the same distance, and in the same memory. */
static bool take_new_buffers(struct plan *plan, xfer_agent *agent, const xfer_collective *now)
{
    const xfer_collective *last = &plan->planned;
    const bool *on_gpu = plan->schedule.on_gpu;
    bool in_on_gpu = on_gpu[buffer_of(IN)], out_on_gpu = on_gpu[buffer_of(OUT)];
    if ((uintptr_t)now->in - (uintptr_t)now->out != (uintptr_t)last->in - (uintptr_t)last->out &&
        (buffers_overlap(now, plan->in_length, plan->out_length) ||
         buffers_overlap(last, plan->in_length, plan->out_length)))
        return false;
    return !take_buffer(plan, agent, IN, now->in, plan->in_length) &&
           !take_buffer(plan, agent, OUT, now->out, plan->out_length) && on_gpu[buffer_of(IN)] == in_on_gpu &&
           on_gpu[buffer_of(OUT)] == out_on_gpu;
}

ON_HOT_PATH int plan_collective(struct plan *plan, xfer_agent *agent, const xfer_collective *collective)
{
    const xfer_collective *last = &plan->planned;
    bool is_alike = last->kind && last->kind == collective->kind && last->root == collective->root &&
                    last->count == collective->count && last->type == collective->type &&
                    last->op == collective->op && !has_arrays(collective);
    return is_alike && take_new_buffers(plan, agent, collective) ? 0 : plan_afresh(plan, agent, collective);
}
