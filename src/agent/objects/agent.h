/* An agent's state. All of it is guarded by the loop's lock. */
#pragma once
#include "base/process.h"
#include "base/range.h"
#include "memory/kind/gpu.h"
#include "transport/net/net.h"
#include "transport/shm/shm.h"

#define MEMORY_KINDS (XFER_MEMORY_CUDA + 1)

#define CHANNEL_GROUPS 32

struct allocator {
    xfer_allocator *allocate;
    void *context;
};

struct xfer_agent {
    unsigned generation; /* of the process that opened it */
    bool closing;
    struct gpus gpus;
    struct loop loop;

    xfer_request *spare_requests;
    xfer_request **request_blocks;
    size_t request_block_count;
    size_t requests; /* that are pending or held */
    uint64_t posts;  /* orders receives, and tells one batch from the next */
    struct piece *spare_pieces;
    size_t spare_piece_room;

    /* Receives, and the messages that wait for one. */
    struct map exact_receives, wildcard_receives;
    size_t any_source_receives; /* among the exact */
    struct mask_use {
        uint64_t mask;
        size_t receives;
    } masks[HASHED_MASKS]; /* by which wildcard receives are hashed; the first is always 0 */
    size_t hashed_receives[CHANNEL_GROUPS];
    struct map messages_by_source, messages_by_tag, messages_by_channel, offers;
    struct list claimed;
    uint64_t left_behind; /* the memory of those whose peer has ended */
    struct map handlers;
    struct list all_handlers;
    struct allocator allocators[MEMORY_KINDS];

    struct map regions, region_names, remote_regions, holders;
    struct range *addressable, *gpu_regions;
    struct list local_regions, tables;
    uint64_t next_registration_warning;
    struct list finders;   /* peers that wait for a name to be published */
    size_t remote_handles; /* that the user has open */
    uint64_t withdrawals;  /* rises when resolved pieces may have gone stale */
    struct list spare_native_ops;
    size_t native_drains; /* cancelled requests whose native operations are still out */

    struct list unflushed;  /* one-sided requests, oldest first */
    struct list unreported; /* peers with a failure for xfer_flush */
    uint64_t one_sided_posts;

    struct list gated; /* requests that wait for the caller's GPU event */
    struct source gates;

    struct list peers, unseen_peers, listeners;
    struct map peers_by_incarnation, peers_by_name;
    uint64_t last_listener;

    struct shm_hub shm;
    struct net_hub net;
    struct control *control;
    struct source news;
    atomic_bool has_control_events;
    struct settings settings;
    void (*on_event)(void *context, const xfer_event *event);
    void *context;
};

/* Takes the lock, unless it fails. */
static inline int agent_enter(xfer_agent *agent)
{
    if (agent->generation != process_generation)
        return fail(-ECHILD, "this handle was inherited through fork: open a new agent in the child");
    loop_lock(&agent->loop);
    return 0;
}

static inline int agent_leave(xfer_agent *agent, int status)
{
    loop_unlock(&agent->loop);
    return status;
}

#define fail_null(what) fail(-EINVAL, "%s: %s is NULL", __func__, what)

static inline int check_flags(unsigned flags, unsigned allowed, const char *call)
{
    return flags & ~allowed ? fail(-EINVAL, "%s does not take the flags %#x", call, flags & ~allowed) : 0;
}
