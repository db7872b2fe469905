/* The gather method, for GPU pieces that are too small for a NIC to move one by one.
 *
 * The initiator cuts the transfer into slices, and sends the owner the list of each. The side that has the
 * data is the source, and gathers the slice into a buffer on its GPU. The other side is the sink: its NIC
 * reads that buffer into one of its own, and its GPU scatters the pieces. Only the sink's NIC writes, so
 * nothing can land late in a buffer that has been reused. Any refusal sends the slice on to the next method,
 * which explains it.
 */
#pragma once
#include "transfer/gather/buffer.h"

struct slice {
    struct list node;
    xfer_peer *peer;
    uint64_t id;
    bool is_ours, write; /* whether we are its initiator, and whether it is part of a put */
    enum slice_state {
        SLICE_LISTED, /* a sink waits for the source's buffer */
        SLICE_AWAITS_BUFFER,
        SLICE_READING, /* a sink's NIC */
        SLICE_COPYING, /* the GPU gathers or scatters */
        SLICE_LENT,    /* a source waits for the sink to be done */
    } state;
    int refusal; /* that a sink keeps until the source has spoken */
    unsigned device;
    size_t pieces;
    uint64_t length;

    /* Ours. It outlives a transfer that fails, since the peer still answers. */
    uint64_t request;
    struct cursor start;
    /* The peer's. */
    struct wire_run *runs;
    size_t run_count;

    struct buffer_waiter waiter;
    struct gather_buffer *buffer;
    struct wire_region source;
    struct gpu_copy copy;
};

struct peer_gather {
    xfer_peer *peer;
    struct list slices;
    size_t ours, theirs; /* how many of those */
    uint64_t last_id;
    struct wait_queue at_limit;
    struct slice *listing; /* the peer's, whose list is not whole yet */
    bool is_unable;        /* it has said that it cannot gather */
    struct copy_group copies;
};

static inline bool slice_is_source(const struct slice *slice)
{
    return slice->is_ours == slice->write;
}

bool gather_is_possible(const xfer_peer *peer);
/* NULL if memory has run out. */
struct slice *slice_create(xfer_peer *peer, bool is_ours, bool write);
/* Its list is whole. It goes on by itself from here. */
void slice_start(struct slice *slice);

/* For the layer's part of each agent and peer. */
void gather_pools_free(xfer_agent *agent);
bool gather_is_serving(const xfer_peer *peer);
void gather_disconnect_peer(xfer_peer *peer);
void gather_quiet_peer(xfer_peer *peer);
