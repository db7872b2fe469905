/* Compact requests: the usual small send or receive, kept in its request's first cache line.
 *
 * Such a request has a handle, names its peer, and has no callback or deadline. Only its post, the arrival of
 * the oldest receive's message, and a wait work on the compact form. Everything else expands it first, which
 * fills in the rest of the request as the general code would have. */
#pragma once
#include "agent/objects/request.h"

#define COMPACT_LENGTH_MAX ((1U << 24) - 1)

void compact_expand(xfer_request *request);
void compact_expand_receives(xfer_peer *peer);

/* Takes NULL too. */
static inline xfer_request *request_expanded(xfer_request *request)
{
    if (request && request->compact.form)
        compact_expand(request);
    return request;
}

/* A peer's compact receives are newer than its fresh ones, and join those. */
static inline void receives_expand(xfer_peer *peer)
{
    if (peer->messages.compact_receives)
        compact_expand_receives(peer);
}
