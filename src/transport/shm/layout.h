/* The layout of the memory that two agents on one host share. It starts as all zeros.
 *
 * Each direction is a FIFO of slots. A tiny frame lies in its slot. A longer one lies in the small ring or
 * the bulk ring, and its slot points to it. */
#pragma once
#include "base/limits.h"
#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>

/* Keeps apart the fields that different CPUs write. It is two cache lines, since CPUs fetch them in pairs. */
#define LINE_PAIR 128
#define SLOTS 128
#define SLOT_IN_RING (1U << 31)
#define SMALL_RING (16 * KIB)
/* The end of it is left out, so that a FIFO's counters do not cost each peer another page. */
#define SMALL_RING_USED (SMALL_RING - (size_t)5 * LINE_PAIR)
#define LARGEST_PAGE (64 * KIB)
#define BELL_WORDS 64
#define BELLS (BELL_WORDS * 64)

/* One cache line, so that a small frame costs one cache miss. */
struct slot {
    alignas(64) _Atomic uint32_t sequence; /* the frame's number, from 1 */
    uint32_t place;                        /* its length, and whether it is SLOT_IN_RING */
    union {
        unsigned char frame[SHM_INLINE_FRAME];
        uint32_t offset; /* in the link's memory */
    };
};

/* One direction of a link. */
struct fifo {
    /* Written by the receiver. */
    alignas(LINE_PAIR) _Atomic uint32_t consumed;
    alignas(LINE_PAIR) _Atomic uint32_t unwatched; /* the receiver is not polling: ring its doorbell */
    _Atomic uint32_t bell;
    /* Written by the sender. */
    alignas(LINE_PAIR) _Atomic uint32_t wants_room;
    alignas(LINE_PAIR) _Atomic uint32_t closed;
    _Atomic uint32_t revocations;                  /* how often it has revoked access to its memory */
    alignas(LINE_PAIR) _Atomic uint32_t accessing; /* odd while it accesses the receiver's memory */
    _Atomic uint32_t gpu_accesses;                 /* how many its GPUs are making, which overlap */

    alignas(LINE_PAIR) struct slot slots[SLOTS];
    unsigned char small[SMALL_RING_USED];
};
_Static_assert(sizeof(struct fifo) % (4 * KIB) == 0, "a FIFO fills its pages");

/* Slots are used out of order, or the receiver's CPU would prefetch the lines that the sender is about to
 * write. */
static inline struct slot *slot_of(struct fifo *fifo, uint32_t frame)
{
    return &fifo->slots[frame * (SLOTS / 2 + 3) % SLOTS];
}

struct link_memory {
    struct fifo fifos[2];
    /* Padding, since mmap promises less alignment than the largest page has. */
    unsigned char to_page_end[LARGEST_PAGE - 2 * sizeof(struct fifo) % LARGEST_PAGE];
    /* These have pages only while their sender holds a lease. */
    unsigned char bulk[2][SHM_BULK_RING];
};

/* One for each agent. A sender sets its link's bit in `words`, and that word's bit in `summary`. */
struct doorbell {
    alignas(LINE_PAIR) _Atomic uint64_t summary;
    _Atomic uint32_t asleep;
    _Atomic uint32_t has_thread; /* the agent makes progress whatever its program does */
    alignas(LINE_PAIR) _Atomic uint64_t words[BELL_WORDS];
};
