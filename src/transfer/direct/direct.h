/* The direct method: one copy between two processes on a host, through a mapping or by the kernel (CMA). */
#pragma once
#include "transfer/grant.h"

/* Whether all the remote regions can be mapped. */
static inline bool direct_is_mapped(const struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->region_count; i++)
        if (transfer->regions[i]->peer && !transfer->regions[i]->allocated)
            return false;
    return !transfer->rendezvous.id;
}

/* Copies `length` bytes from a place that the cursor has passed. Returns false if it cannot just now. */
bool direct_copy_again(xfer_peer *peer, xfer_request *request, struct cursor from, size_t length);

/* Has the peer copy some of the transfer, if it may and that pays, so that two cores work on it. Returns how
 * many bytes the caller should copy next. */
size_t help_share_work(xfer_peer *peer, xfer_request *request);
/* For when we have nothing else to copy. Does the slices that the peer has not begun. */
void help_take_back(xfer_peer *peer, const xfer_request *stepping);
void help_abandon(xfer_request *request);
void help_drop_all(xfer_peer *peer);

/* Whether the request is of a kind for which the kernel and the ring are compared. */
static inline bool is_raced(const xfer_request *request)
{
    uint64_t length = request->result.length;
    return length >= MEASURED_TRANSFER && length / request->piece_count >= MEASURED_PIECE_MIN;
}
bool race_wants_ring(const xfer_request *request);
void race_note(const xfer_request *request, uint64_t began);
