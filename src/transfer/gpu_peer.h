/* The GPU copies that an agent makes for one peer, and the bounds on what waits for them in host memory.
 *
 * A stalled GPU must not stop the frames behind it, so the owner takes every write at once and keeps a
 * backlog. If that grows too large, it asks the peer to hold its writes to GPU memory. It does the same after
 * a fence, until the abandoned writes have landed. */
#pragma once
#include "transfer/method.h"

/* What a peer's transfers have in common on one of our devices. */
struct gpu_lane {
    struct gpu_lane *next;
    xfer_peer *peer;
    unsigned device;
    struct staging_window window;
    struct wait_queue at_window;
    struct copy_group signals;
};

void gpu_peer_init(xfer_peer *peer);
void gpu_peer_free(xfer_peer *peer);
/* A copy or a write of the peer's has ended, or its backlog has changed. */
void gpu_peer_review(xfer_peer *peer);
/* For a group whose copies serve this peer. Its `ended` must call gpu_peer_review. */
void gpu_peer_init_group(xfer_peer *peer, struct copy_group *group, void (*ended)(struct copy_group *, int));
/* The peer has abandoned a write. */
void gpu_peer_fence(xfer_peer *peer);

/* On failure it sets xfer_error(), and returns NULL. */
struct gpu_lane *gpu_lane_of(xfer_peer *peer, unsigned device);

static inline struct gpu_lane *gpu_lane_of_staging(const struct staging *staging)
{
    return CONTAINER(staging->window, struct gpu_lane, window);
}

/* Whether work of this many bytes in all has to wait in `at_window`. */
bool gpu_lane_is_full(const struct gpu_lane *lane, uint64_t length);
/* staging_fetch for a step, within the lane's window. Before it returns -EINPROGRESS it parks `outgoing`, on
 * `for_copy` if that is what it lacks. */
int gpu_lane_fetch(struct staging *staging, uint64_t length, struct outgoing *outgoing,
                   struct list *for_copy);
