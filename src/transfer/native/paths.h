/* The native method's state for a peer, and the choice of a link for each operation. */
#pragma once
#include "transfer/affinity.h"
#include "transfer/native/native.h"

/* What the method keeps for a link or a cross link, from its first use. */
struct native_path {
    struct net_link *link;
    struct window window;
    struct wait_queue waiting; /* for room in the window */
    struct list node;
};

struct peer_native {
    xfer_peer *peer;
    struct net *net;
    struct list paths;
    struct list without_path; /* transfers that wait for a link, a cross link or a key */
    struct list key_requests; /* the peer's, that wait for a registration */
    bool some_have_a_choice;  /* a transfer that waits at one link could take another */
    bool wrote_since_fence, has_workers;
    size_t ops_beyond_windows;
    struct timer retry;
    uint64_t retry_pause;
};

/* The way between two regions. */
struct route {
    xfer_region *local, *remote;
    struct native_path *path;
    struct provider_memory *memory;
    struct provider_key *key;
    bool is_one_of_several;
    struct list *park_on; /* if it has no path yet */
};

/* Completes a route that has its regions, with the link that is best for `length` more bytes, even if its
 * window is full. Returns 0, -EINPROGRESS if the transfer must wait in `park_on`, -EAGAIN if it must
 * also try again soon, or why the method cannot move this piece. */
int route_find(struct peer_native *native, struct route *route, const struct piece *piece, size_t length,
               bool write);
