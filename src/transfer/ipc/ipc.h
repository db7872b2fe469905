/* The ipc method: one copy from GPU to GPU. The owner's grant carries the driver's handles to its memory,
 * which are called a share, and the initiator opens them as a view. */
#pragma once
#include "transfer/grant.h"

/* A peer's GPU region, as one of our devices sees it. */
struct view {
    struct view *next;
    unsigned device;
    uint64_t address;           /* 0 if it could not be opened */
    bool foreign;               /* it is this process's own memory, on another device */
    struct memory_view *opened; /* NULL within this process */
};

/* The method's calls on grants. */
bool share_give(xfer_peer *peer, xfer_region *region, struct grant_draft *draft);
bool share_take(xfer_region *region, const struct frame_grant *grant, size_t length);
void share_drop(xfer_region *region);

bool region_may_be_viewed(const xfer_region *region, unsigned device);
/* Needs the grant, and on one host shm_access_begin. Opens the view on first use; NULL if that failed. */
const struct view *region_view(xfer_region *region, unsigned device);
