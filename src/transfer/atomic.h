/* Atomics, and the signals of transfers: a change to one word of a peer's region. */
#pragma once
#include "transfer/flush.h"
#include "transfer/word.h"

/* Checks request->atomic.wire against the region, and counts a use of the region until atomic_drop. */
int atomic_check(xfer_request *request, xfer_region *region, unsigned rights);
/* Calls `applied` unless the request fails. The request keeps its stage. */
void atomic_start(xfer_request *request, void (*applied)(xfer_request *));
void atomic_drop(xfer_request *request);
