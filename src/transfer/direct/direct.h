/* The direct method: one copy between two processes on a host, through a mapping or by the kernel (CMA). */
#pragma once
#include "transfer/grant.h"

/* Has the peer copy some of the transfer, if it may and that pays, so that two cores work on it. Returns how
 * many bytes the caller should copy next. */
size_t help_share_work(xfer_peer *peer, xfer_request *request);
void help_drop_all(xfer_peer *peer);
