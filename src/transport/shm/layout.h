/* The memory that two agents on one host share. All zero is its first state. */
#pragma once
#include "base/limits.h"
#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>

/* Two cache lines, since processors fetch them in pairs. */
#define APART 128
#define SLOTS 128
#define SLOT_ELSEWHERE (1U << 31)
#define NEAR_RING (16 * KIB)
#define LARGEST_PAGE (64 * KIB)
#define BELL_WORDS 64
#define BELLS (BELL_WORDS * 64)

/* One line, so that a small frame costs one cache miss. */
struct slot {
    alignas(64) _Atomic uint32_t stamp; /* the frame's number, from 1 */
    uint32_t place;                     /* its length, and whether it is SLOT_ELSEWHERE */
    union {
        unsigned char frame[SHM_INLINE_FRAME];
        uint32_t offset; /* in the link's memory */
    };
};

/* One direction of a link. */
struct lane {
    /* Written by the receiver. */
    alignas(APART) _Atomic uint32_t consumed;
    alignas(APART) _Atomic uint32_t unwatched; /* the sender has to ring */
    _Atomic uint32_t bell;
    /* Written by the sender. */
    alignas(APART) _Atomic uint32_t wants_room;
    alignas(APART) _Atomic uint32_t closed;
    _Atomic uint32_t retractions;          /* how often it has taken back leave to touch its memory */
    alignas(APART) _Atomic uint32_t visit; /* odd while it touches the receiver's memory */

    alignas(APART) struct slot slots[SLOTS];
    unsigned char near[NEAR_RING];
};

/* Not in order, or the receiver's processor would fetch the lines that the sender is about to write. */
static inline struct slot *slot_of(struct lane *lane, uint32_t frame)
{
    return &lane->slots[frame * (SLOTS / 2 + 3) % SLOTS];
}

struct link_memory {
    struct lane lanes[2];
    /* Padding, since mmap promises less alignment than the largest page has. */
    unsigned char to_page_end[LARGEST_PAGE - 2 * sizeof(struct lane) % LARGEST_PAGE];
    /* These have pages only while their sender holds a lease. */
    unsigned char bulk[2][SHM_BULK_RING];
};

/* One for each agent: which of its unwatched links have news. */
struct doorbell {
    alignas(APART) _Atomic uint64_t summary;
    _Atomic uint32_t asleep;
    alignas(APART) _Atomic uint64_t words[BELL_WORDS];
};
