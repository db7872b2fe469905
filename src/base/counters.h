/* What is counted for xfer_list_counters. The agent's lock guards every count, so none needs to be atomic. */
#pragma once
#include <stddef.h>
#include <stdint.h>

enum method_id {
    METHOD_NONE,
    METHOD_EAGER,
    METHOD_MAPPED,
    METHOD_CMA,
    METHOD_RING,
    METHOD_IPC,
    METHOD_NATIVE,
    METHOD_SERVED,
    METHOD_IDS
};

/* Every result.method points into this table, so a request needs no second field to be counted by. */
extern const char method_names[METHOD_IDS][8] __attribute__((visibility("hidden")));

static inline enum method_id method_id_of(const char *name)
{
    return ((uintptr_t)name - (uintptr_t)method_names) / sizeof *method_names % METHOD_IDS;
}

/* Those before COUNT_SEND can be timed. */
enum activity {
    COUNT_GET,
    COUNT_PUT,
    COUNT_RECEIVE,
    COUNT_SEND,
    COUNT_ATOMIC,
    COUNT_GET_AS_OWNER,
    COUNT_PUT_AS_OWNER,
    COUNT_ATOMIC_AS_OWNER,
    ACTIVITIES
};
#define TIMED_ACTIVITIES COUNT_SEND

enum failure { FAILED_REQUEST, REFUSED_ACCESS, FAILED_PEER, FAILURES };
#define CAUSES 17

/* Bucket i has the times below 2^(i + LATENCY_FIRST_BITS) ns that fit no earlier one. The last has the rest.
 */
#define LATENCY_FIRST_BITS 8
#define LATENCY_BUCKETS 28

struct tally {
    uint64_t operations, bytes;
};

/* Of one peer, or of an agent. */
struct counters {
    struct tally moved[METHOD_IDS][ACTIVITIES];
    struct latency {
        uint64_t sum, buckets[LATENCY_BUCKETS];
    } latencies[TIMED_ACTIVITIES];
    uint64_t fallbacks[METHOD_IDS]; /* by the method that gave up */
    uint64_t failures[FAILURES][CAUSES];
};

struct link_counters {
    struct tally sent, received; /* packets */
    struct tally native[2];      /* reads and writes */
    uint64_t resets, outages;
};

/* Bytes that are registered with ports now, once for each port. */
struct registered {
    uint64_t bytes, pinned, pinned_on_gpus;
};

static inline void tally_add(struct tally *tally, uint64_t bytes)
{
    tally->operations++;
    tally->bytes += bytes;
}

/* `method` is one of method_names. */
static inline struct tally *tally_of(struct counters *counters, enum activity activity, const char *method)
{
    return &counters->moved[method_id_of(method)][activity];
}

static inline void count_latency(struct counters *counters, enum activity activity, uint64_t nanoseconds)
{
    unsigned bucket = 63 - (unsigned)__builtin_clzll(nanoseconds >> (LATENCY_FIRST_BITS - 1) | 1);
    counters->latencies[activity].buckets[bucket < LATENCY_BUCKETS ? bucket : LATENCY_BUCKETS - 1]++;
    counters->latencies[activity].sum += nanoseconds;
}

void count_failure(struct counters *counters, enum failure failure, int status);
/* Such as "ECONNRESET", for an index of counters.failures. */
const char *cause_name(size_t cause);
/* The bytes of an activity, by all methods. */
uint64_t counters_bytes(const struct counters *counters, enum activity activity);
void counters_add(struct counters *sum, const struct counters *more);
