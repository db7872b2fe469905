/* The message layer's parts of an agent and of a peer. */
#pragma once
#include "base/limits.h"
#include "base/loop/loop.h"
#include "base/map.h"
#include "memory/kind/staging.h"
#include "memory/region/state.h"

#define CHANNEL_GROUPS 32

struct allocator {
    xfer_allocator *allocate;
    void *context;
};

struct agent_messages {
    /* Receives that wait for a message. */
    uint64_t receives_posted;
    struct map exact_receives, wildcard_receives;
    size_t any_source_receives; /* among the exact */
    struct mask_use {
        uint64_t mask;
        size_t receives;
    } masks[HASHED_MASKS]; /* by which wildcard receives are hashed; the first is always 0 */
    size_t hashed_receives[CHANNEL_GROUPS];

    /* Unexpected messages, which wait for a receive. */
    struct map by_source, by_tag, by_channel, by_rendezvous;
    struct mask_index {
        bool by_source;
        uint64_t mask, used_at;
        struct map map;
    } indexes[MASK_INDEXES]; /* see unexpected.c */
    uint32_t indexes_in_use; /* a bit for each */
    size_t search_steps;
    uint64_t index_uses;
    struct list claimed;
    uint64_t orphaned; /* the bytes held by those whose peer has ended */

    struct map handlers;
    struct list all_handlers;
    struct allocator allocators[MEMORY_KINDS];
};

struct peer_messages {
    /* Flow control. Credit is the bytes of eager messages that a receiver has promised to hold. */
    uint64_t credit;           /* that we may still use */
    uint64_t credit_used;      /* by its messages that we hold */
    uint64_t credit_to_return; /* which it has not been told of yet */
    struct list held_sends;    /* see gpu_send.c */
    uint64_t eager_below;      /* from XFER_RENDEZVOUS */
    struct map pending_sends;  /* a count for each channel */
    size_t pending_send_weight,
        rendezvous_weight; /* of our pending sends, and of its rendezvous that we hold */

    struct staging_window fetched; /* the payloads of GPU sends that have not gone yet */

    size_t waiting_notices; /* that went as rendezvous, and have not been received */
    struct timer notice_warning;

    xfer_request *compact_receives, *last_compact_receive; /* see compact.h */
    struct list fresh_receives;                            /* from it alone, and not hashed yet */
    uint64_t receives_ended, close_after;
    bool closes_by_count;   /* once receives_ended reaches close_after */
    struct list unexpected; /* and not claimed */
    struct list for_handlers;
    struct task run_handlers;
    bool handler_busy;  /* the payload for a handler is being read */
    bool reading_ahead; /* it is closing, so its rendezvous are read with no receive */
    uint64_t read_ahead_bytes;
};
