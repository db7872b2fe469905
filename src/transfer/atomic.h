/* Atomics, and the signals of transfers: an update of one word of a peer's. */
#pragma once
#include "transfer/flush.h"
#include "transfer/word.h"

/* Checks request->update.wire against the region, and counts a use of that until update_drop. */
int update_aim(xfer_request *request, xfer_region *region, unsigned rights);

static inline void update_drop(xfer_request *request)
{
    if (request->update.region)
        region_put(request->update.region);
    request->update.region = NULL;
}

/* The request's stage stays the caller's. Calls `updated` unless the request fails. */
void update_start(xfer_request *request, void (*updated)(xfer_request *));

void on_update(xfer_peer *peer, const void *frame, size_t length);
void on_updated(xfer_peer *peer, const void *frame, size_t length);
