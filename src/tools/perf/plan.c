#include "plan.h"
#include "failure.h"
#include <inttypes.h>
#include <stdio.h>
#include <xfer.h>

const char *const test_names[] = {"lat",      "bw",     "am",     "get",       "put",
                                  "prepared", "atomic", "signal", "allreduce", NULL};
const char *const memory_names[] = {"user", "xfer", "cuda", "rocm", NULL};

const char *plan_memory_name(const struct plan *plan)
{
    static char both[16];
    snprintf(both, sizeof both, "%s,%s", memory_names[plan->memory], memory_names[plan->server_memory]);
    return plan->memory == plan->server_memory ? memory_names[plan->memory] : both;
}

static bool is_word_size(uint64_t size)
{
    return size == sizeof(uint32_t) || size == sizeof(uint64_t);
}

static int check_arithmetic(const struct plan *plan)
{
    if (is_on_gpu(plan->memory) || is_on_gpu(plan->server_memory))
        return fail("--memory: %s takes host memory", test_names[plan->test]);
    if (plan->test == TEST_ATOMIC && !(is_word_size(plan->min_size) && is_word_size(plan->max_size)))
        return fail("--size: an atomic has 4 or 8 bytes");
    if (plan->min_size % sizeof(float) || plan->max_size % sizeof(float))
        return fail("--size: allreduce sums floats, so give a multiple of 4");
    return 0;
}

int plan_check(const struct plan *plan)
{
    uint32_t most = plan_is_batched(plan) ? XFER_MAX_PIECES : plan->test == TEST_BW ? WINDOW_MAX : 1;
    if (plan->version != PLAN_VERSION || plan->test >= TEST_COUNT || plan->memory >= MEMORY_COUNT ||
        plan->server_memory >= MEMORY_COUNT || plan->count == 0 || plan->count > most || plan->min_size == 0)
        return fail("the two sides are different versions of xfer_perf");
    if (plan->min_size > plan->max_size)
        return fail("--size: MIN is above MAX");
    if (plan->pool / plan->max_size < plan_slots(plan))
        return fail("--pool: %" PRIu64 " bytes cannot hold %" PRIu64 " x %" PRIu64, plan->pool,
                    plan_slots(plan), plan->max_size);
    return plan->test == TEST_ATOMIC || plan->test == TEST_ALLREDUCE ? check_arithmetic(plan) : 0;
}
