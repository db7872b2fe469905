/* What to measure. The connecting side sends this to the other, so every field has a fixed width. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <xfer.h>

#define PLAN_VERSION 2
#define WINDOW_MAX 65536

enum test {
    TEST_LAT,
    TEST_BW,
    TEST_AM,
    TEST_GET,
    TEST_PUT,
    TEST_PREPARED,
    TEST_ATOMIC,
    TEST_SIGNAL,
    TEST_ALLREDUCE,
    TEST_COUNT
};
enum memory { MEMORY_USER, MEMORY_XFER, MEMORY_CUDA, MEMORY_ROCM, MEMORY_COUNT };

static inline xfer_memory kind_of(enum memory memory)
{
    return memory == MEMORY_CUDA   ? XFER_MEMORY_CUDA
           : memory == MEMORY_ROCM ? XFER_MEMORY_ROCM
                                   : XFER_MEMORY_HOST;
}

static inline bool is_on_gpu(enum memory memory)
{
    return kind_of(memory) != XFER_MEMORY_HOST;
}

struct plan {
    uint32_t version, test, memory;
    uint32_t count; /* messages in a window, or pieces in a batch */
    uint64_t min_size, max_size, pool;
    uint32_t verify, cancellable;
    uint32_t one_cpu;       /* both sides share a CPU, so they sleep instead of polling */
    uint32_t server_memory; /* `memory` is the driving side's */
};

extern const char *const test_names[TEST_COUNT + 1];
extern const char *const memory_names[MEMORY_COUNT + 1];

static inline bool plan_is_batched(const struct plan *plan)
{
    return plan->test >= TEST_GET && plan->test <= TEST_PREPARED;
}

/* How many pieces of one size the pool must hold. The messages of a window share a buffer. */
static inline uint64_t plan_slots(const struct plan *plan)
{
    return plan->test == TEST_ALLREDUCE ? 2 : plan_is_batched(plan) ? plan->count : 1;
}

/* The memory kinds as --memory spells them. The text lasts until the next call. */
const char *plan_memory_name(const struct plan *plan);
int plan_check(const struct plan *plan);
