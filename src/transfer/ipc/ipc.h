/* The ipc method: one copy from GPU to GPU. The owner's grant carries the driver's handles to its memory,
 * which are called a share, and the initiator opens them as a view. */
#pragma once
#include "transfer/grant.h"

/* A peer's GPU region, as one of our devices sees it. */
struct view {
    struct view *next;
    struct views *views;
    unsigned device;
    enum view_state { VIEW_OPENING, VIEW_OPEN, VIEW_FAILED } state;
    struct list waiting; /* transfers, while it is being opened */
    uint64_t address;
    bool foreign; /* it is this process's own memory, on another device */
    bool has_atomics;
    struct memory_view *opened; /* NULL within this process */
    struct gpu_call opening;
};

/* The views of one grant. They outlive it until no copy uses them, and only then is the owner told. */
struct views {
    xfer_peer *peer;
    uint64_t region, address, length;
    struct memory_share share; /* empty within this process */
    int owner;                 /* its process, or 0 */
    struct view *first;
    size_t users;
    uint64_t releases; /* of grants, to send once they are closed */
    uint64_t stamp;    /* of the last copy that used them */
    struct gpu_call closing;
};

/* A copy that reaches a peer's memory, and keeps that memory mapped until it ends. */
struct ipc_copy {
    struct gpu_copy copy;
    xfer_request *request;
    struct cursor start;
    uint64_t stamp;
    size_t held_count, held_room;
    struct views *held[];
};

/* The method's calls on grants. */
bool share_is_ready(xfer_peer *peer, xfer_region *region);
bool share_give(xfer_peer *peer, xfer_region *region, struct grant_draft *draft);
bool views_take(xfer_region *region, const struct frame_grant *grant, size_t length);
void views_drop(xfer_region *region);

bool peer_is_in_this_process(const xfer_peer *peer);
/* Brackets any use of its GPU memory. Each returns whether the peer allows that, and each begin needs its
 * end.
 */
bool gpu_access_begin(xfer_peer *peer);
bool gpu_access_end(xfer_peer *peer);

/* NULL unless it has been asked for. */
struct view *region_find_view(const xfer_region *region, unsigned device);
bool region_may_be_viewed(const xfer_region *region, unsigned device);
/* For a region whose grant is held, during an access. Starts to open the view on first use. NULL if there can
 * be none. */
struct view *region_view(xfer_region *region, unsigned device);
void views_put(struct views *views);
/* During an access. Starts to open the view of the request's signal word, if that is GPU memory. Until it is
 * open, signals go to the owner as frames. */
void ipc_prepare_signal(xfer_request *request, unsigned device);

/* On failure it sets xfer_error(), and returns NULL. */
struct ipc_copy *ipc_copy_create(xfer_request *request, unsigned device, size_t entries, size_t regions);
/* For one that was not started. */
void ipc_copy_free(struct ipc_copy *copy);
/* Returns false if it has no room for another region. */
bool ipc_copy_hold(struct ipc_copy *copy, struct views *views);
/* During an access. */
void ipc_copy_start(struct ipc_copy *copy);
