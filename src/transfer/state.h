/* The transfer layer's parts of an agent, a peer, a request and a peer's region. */
#pragma once
#include "agent/objects/frames.h"
#include "agent/objects/outbox.h"
#include "base/copy/pieces.h"
#include "base/limits.h"
#include "base/race.h"
#include "base/range.h"
#include "base/window.h"
#include "memory/kind/staging.h"
#include "transport/shm/offer.h"

#define METHODS_MAX 6
#define READ_WINDOWS 2 /* for the peer's host memory, and for its GPU memory */

struct method;

/* A notice is a message, so the layer above sends it. */
struct notice_sender {
    int (*check_room)(const xfer_peer *peer, uint32_t channel);
    /* Turns the request, whose transfer has succeeded, into a send that owns `notice`. */
    void (*send)(xfer_request *request, xfer_part notice);
};

struct agent_transfers {
    const struct notice_sender *notices;
    struct list tables;
    uint64_t begun; /* tells one transfer from the next */

    uint64_t one_sided_posts;
    struct list unflushed;  /* one-sided requests, oldest first */
    struct list unreported; /* peers with a failure for xfer_flush */

    struct list spare_native_ops;
    bool aborting_native_ops;

    struct list deferred_grants; /* peers' requests, which wait for a driver's handles */
    uint64_t ipc_copies;         /* tells one from the next */
    struct gather_pool *gather_pools;

    struct stream_workers *stream_workers; /* NULL until the first parallel streams */
    struct list with_streams;              /* the peers that have some, or are connecting them */
};

struct peer_transfers {
    const struct method *methods[METHODS_MAX + 1]; /* best first, and ended by NULL */
    const char *packed_name;                       /* its transport's, which this outlives */
    uint32_t cancelled_sends;                      /* of its own, that it had exposed to us */

    struct peer_grants {
        struct list held;
        struct range *by_address; /* those that were found by a raw address */
        uint64_t lookups_sent, lookups_ended;
        size_t lookups_deferred;        /* of its own, in deferred_grants */
        struct list looking_up;         /* transfers whose own lookup is out */
        struct wait_queue lookup_limit; /* transfers that cannot send theirs yet */
        struct list recalled;           /* our failed sends, whose loans are still out */
        struct list behind_revocation;  /* transfers that may not copy until a revocation has been read */
    } grants;

    struct peer_fences {
        size_t pending; /* that we sent. No write starts until they are confirmed */
        struct wait_queue writes;
        bool settling; /* it has abandoned native operations, and `timer` gives them time to arrive */
        size_t owed;   /* the confirmations that we then send */
        struct timer timer;
    } fences;

    /* See gpu_peer.h. */
    struct peer_gpus {
        bool holds_writes; /* at its request */
        struct wait_queue held_writes;
        struct gpu_lane *lanes;
        unsigned copies; /* that serve it, and have not ended */
        size_t writes;   /* of its own, that have not landed */
        struct staging_window backlog;
        bool fenced, asked_to_hold;
    } gpus;

    size_t atomics_queued, atomics_sent; /* the second counts those whose result has not come */

    struct list unflushed;
    struct unreported {
        struct list node;
        int status;
        char *error;
    } unreported; /* the first failure of a request that has no handle and no callback */

    /* Each method's own. */
    struct peer_packed {
        struct read_window {
            struct list pending; /* our read requests, oldest first */
            struct window window;
            uint64_t sent;
            size_t pieces_asked, beyond_window;
            struct wait_queue at_window;
        } reads[READ_WINDOWS];
        struct list fetches, open_landings, whole_landings;
        size_t pieces_to_send; /* in its read requests */
        struct stores {
            struct race race;
            uint64_t began, length; /* of the last frame that was filled */
        } stores;
    } packed;
    struct peer_direct {
        struct help {
            uint64_t request; /* 0 once it is settled, and only the peer's answer is still due */
            struct cursor start;
            struct shm_offered offered;
            uint32_t length;
            bool can_stop, is_late;
        } helps[HELPS_AHEAD]; /* oldest first */
        uint8_t help_count;
        bool cannot_help; /* it may not copy into this process */
        struct timer help_review;
        struct races *races; /* NULL until the first long transfer */
    } direct;
    struct peer_native *native;
    struct peer_ipc {
        struct memory_share next_share; /* the GPU handles of the grant that follows */
        size_t views;                   /* how many struct views it has, which may outlive their grants */
    } ipc;
    struct peer_gather *gather;     /* from its first slice */
    struct peer_parallel *parallel; /* from its first large transfer */
};

/* The rendezvous that a transfer reads, in place of regions. */
struct rendezvous {
    uint64_t id;              /* of the peer's send; 0 for a put or a get */
    uint64_t address;         /* of its buffer, or 0 if only the peer may read that */
    uint32_t cancelled_sends; /* the peer's count, when this was matched */
    xfer_memory memory;
};

/* A get, a put, or the read of a rendezvous. */
struct transfer {
    const struct method *const *method; /* its place in its peer's list; NULL before its first step */
    bool write;
    bool streaming;     /* it is too large for the cache */
    bool issued;        /* the method has nothing more to start */
    bool falls_back;    /* the redo is the next method's, and not this one's */
    bool signalled;     /* the owner applied its signal along with its data */
    uint8_t restarts;   /* from the first method, since the last one may not move it */
    size_t responses;   /* that the packed or the parallel method awaits */
    uint64_t began;     /* if it is of MEASURED_TRANSFER or more */
    uint64_t left;      /* bytes that the direct method has not started */
    struct cursor redo; /* from where it has to be moved again; `piece` is NULL if nothing has */
    const struct piece *failed;
    const struct piece *looked_up; /* the last piece whose region it asked the owner for */
    uint64_t lookup;               /* the number of that lookup */
    struct rendezvous rendezvous;
    xfer_region **regions, *two_regions[2];
    size_t region_count, region_room, local_regions;
    uint32_t *local_places; /* each entry's local region in `regions`; NULL if that is always the first */
    struct indexed_batch *indexed;               /* what it has in place of pieces, or NULL */
    void (*on_all_moved)(xfer_request *request); /* NULL unless the request is transferring */
};

/* An atomic, or the signal of a transfer. */
struct atomic {
    xfer_region *region; /* NULL if the request has none */
    struct wire_atomic wire;
    unsigned rights; /* a signal needs only XFER_WRITE */
    enum atomic_state { ATOMIC_CHECKED, ATOMIC_QUEUED, ATOMIC_SENT } state;
    void (*applied)(xfer_request *request);
};

enum grant_state { GRANT_NONE, GRANT_REQUESTED, GRANT_HELD, GRANT_REFUSED };

/* Our grant of a peer's region. */
struct grant {
    enum grant_state state;
    bool by_address;     /* it is in peer_grants.by_address, which counts as a use of the region */
    bool kept;           /* for a receive or a slice that is still to come, which counts as one too */
    bool stale;          /* the owner has said that the region is gone */
    uint64_t count;      /* received and not yet released */
    size_t operations;   /* that a NIC still runs on it. It is not released before they end */
    struct list node;    /* in peer_grants.held */
    struct list waiting; /* transfers, while it is requested */

    /* What each method made of it. */
    char *mapping;
    struct region_keys *keys;
    struct views *views;
};
