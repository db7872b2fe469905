/* Fences. A write that was abandoned may still be on its way, and could land on top of a later write to the
 * same bytes. So its initiator sends a fence, and starts no write to that peer until the peer confirms it. */
#pragma once
#include "transfer/method.h"

enum fence {
    FENCE_NATIVE,      /* after a provider's writes, which may still lie in its sockets */
    FENCE_PACKED,      /* after frames, which arrive before the fence does */
    FENCE_NATIVE_READ, /* stops no write and is not confirmed. It only keeps the peer's regions open a while
                        */
};

void fence_send(xfer_peer *peer, enum fence fence);

static inline bool fence_is_pending(const xfer_peer *peer)
{
    return peer->transfers.fences.pending;
}
