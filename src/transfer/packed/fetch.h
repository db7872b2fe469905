/* At the owner: fetching the GPU bytes of one response. Such a response waits among the peer's transfers, and
 * not in QUEUE_RESPONSES, so that others can pass it. */
#pragma once
#include "transfer/gpu_peer.h"

struct fetch {
    struct list node;
    xfer_peer *peer;
    struct outgoing *response; /* NULL once that has gone, while copies still run */
    struct list parked;
    struct copy_group copies;
    struct staging staging;
};

/* The copies of a rendezvous belong to its `send`, which is otherwise NULL. Returns NULL on failure. */
struct fetch *fetch_open(xfer_peer *peer, struct outgoing *response, struct cursor from, uint64_t length,
                         xfer_request *send);
/* Returns 0 if the next bytes are here, -EINPROGRESS once it has parked the response, or -EIO. */
int fetch_await(struct fetch *fetch, uint64_t length);
void fetch_restart(struct fetch *fetch, struct cursor from, uint64_t length);
void fetch_close(struct fetch *fetch);
/* Frees their responses too. */
void fetches_drop(xfer_peer *peer);
