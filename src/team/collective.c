/* What all collectives share: their checks, their beginning and their end. */
#include "team/collective.h"
#include <stdlib.h>

int collective_check_buffer(const void *data, uint64_t blocks, uint64_t count, size_t width)
{
    ptrdiff_t length;
    if (__builtin_mul_overflow(count, blocks * width, &length))
        return fail(-EINVAL, "a buffer of %llu x %llu elements cannot be memory", (unsigned long long)blocks,
                    (unsigned long long)count);
    return length && !data ? fail(-EINVAL, "a buffer of the collective is NULL") : 0;
}

bool buffers_overlap(const void *a, uint64_t a_length, const void *b, uint64_t b_length)
{
    return (uintptr_t)a < (uintptr_t)b + b_length && (uintptr_t)b < (uintptr_t)a + a_length;
}

int collective_begin(struct collective *call, xfer_team *team, enum collective_kind kind, uint64_t length,
                     uint32_t detail, int timeout_ms)
{
    const uint64_t odd = 0x9e3779b97f4a7c15;
    if (team->status)
        return fail(team->status, "%s", team->reason);
    if (atomic_exchange_explicit(&team->in_call, true, memory_order_acquire))
        return fail(-EDEADLK,
                    "the team is already in a collective, on another thread or around this callback");
    team->sending.immediate = ((++team->calls * odd + length) * odd + detail) * odd + kind;
    *call = (struct collective){team, timeout_ms, 0};
    return 0;
}

int collective_end(struct collective *call, int status)
{
    xfer_team *team = call->team;
    if (status && !team->status)
        status = abort_raise(team, status);
    atomic_store_explicit(&team->in_call, false, memory_order_release);
    return status;
}

void *collective_scratch(struct collective *call, size_t size)
{
    xfer_team *team = call->team;
    if (size > team->scratch_size || !team->scratch) {
        free(team->scratch);
        team->scratch = malloc(size ? size : 1);
        team->scratch_size = size;
    }
    return team->scratch;
}
