/* What is counted for xfer_list_counters. The agent's lock guards every count, so none needs to be atomic. */
#pragma once
#include "base/hot.h"
#include <stdint.h>
#include <stdlib.h>

enum method_id {
    METHOD_NONE,
    METHOD_EAGER,
    METHOD_MAPPED,
    METHOD_CMA,
    METHOD_RING,
    METHOD_IPC,
    METHOD_NATIVE,
    METHOD_SERVED,
    METHOD_GATHER,
    METHOD_IDS
};

/* Every result.method points into this table, so a request needs no second field to be counted by. */
extern const char method_names[METHOD_IDS][8] __attribute__((visibility("hidden")));

static inline enum method_id method_id_of(const char *name)
{
    uintptr_t id = ((uintptr_t)name - (uintptr_t)method_names) / sizeof *method_names;
    return usually(id < METHOD_IDS) ? (enum method_id)id : METHOD_NONE;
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

struct method_counters {
    struct tally moved[ACTIVITIES];
    uint64_t fallbacks; /* from this method to the next */
};

struct latency {
    uint64_t sum, buckets[LATENCY_BUCKETS];
};

struct causes {
    uint64_t counts[CAUSES];
};

struct counters {
    struct method_counters methods[METHOD_IDS];
    struct latency latencies[TIMED_ACTIVITIES];
    struct causes failures[FAILURES];
};

/* The same for one peer. It uses few of the parts, so each is allocated when it first counts. */
struct peer_counters {
    struct tally sent_eagerly, received_eagerly;
    struct method_counters *methods[METHOD_IDS];
    struct latency *latencies[TIMED_ACTIVITIES];
    struct causes *failures[FAILURES];
    struct counters
        *agents; /* takes the counts if there is no memory for a part, so that its totals are right */
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): `part` is a member */
#define COUNTERS_PART(counters, part)                                                                        \
    (usually((counters)->part) || ((counters)->part = calloc(1, sizeof *(counters)->part))                   \
         ? (counters)->part                                                                                  \
         : &(counters)->agents->part)

struct link_counters {
    struct tally sent, received; /* packets */
    struct tally streamed[2];    /* slices on parallel streams, received and sent */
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
static inline struct method_counters *counters_of(struct peer_counters *counters, const char *method)
{
    enum method_id id = method_id_of(method);
    return COUNTERS_PART(counters, methods[id]);
}

static inline void count_moved(struct peer_counters *counters, enum activity activity, const char *method,
                               uint64_t bytes)
{
    tally_add(&counters_of(counters, method)->moved[activity], bytes);
}

static inline void count_latency(struct peer_counters *counters, enum activity activity, uint64_t nanoseconds)
{
    struct latency *latency = COUNTERS_PART(counters, latencies[activity]);
    unsigned bucket = 63 - (unsigned)__builtin_clzll(nanoseconds >> (LATENCY_FIRST_BITS - 1) | 1);
    latency->buckets[bucket < LATENCY_BUCKETS ? bucket : LATENCY_BUCKETS - 1]++;
    latency->sum += nanoseconds;
}

void count_cause(struct causes *causes, int status);
void count_failure(struct peer_counters *counters, enum failure failure, int status);
/* Such as "ECONNRESET", for an index of causes.counts. */
const char *cause_name(size_t cause);
/* The bytes of a put or get, by all methods. */
uint64_t counters_bytes(const struct peer_counters *counters, enum activity activity);
void counters_add(struct counters *sum, const struct peer_counters *more);
/* Leaves its counts to its agent. */
void counters_free(struct peer_counters *counters);
