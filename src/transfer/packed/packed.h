/* The packed method: the data travels inside frames, and the owner's CPU checks each piece and copies it. */
#pragma once
#include "transfer/fence.h"
#include "transfer/gpu_peer.h"

enum step packed_read_step(xfer_peer *peer, xfer_request *request);
enum step packed_write_step(xfer_peer *peer, xfer_request *request);
void packed_drop_reads(xfer_peer *peer);
/* For a request that has GPU pieces, unless it has done so. Returns false if that has failed the request. */
bool packed_open_staging(xfer_peer *peer, xfer_request *request);

/* Reserves a frame of up to *length bytes for the data at the cursor, on a link near that data. */
void *packed_reserve(xfer_peer *peer, const struct cursor *cursor, size_t *length);
/* Fills the rest of a reserved frame from host memory. Its commit must be the next call to the transport. */
void packed_fill(xfer_peer *peer, struct cursor *from, void *to, size_t length);
/* Whether the transport could send this many bytes from where they lie, if it were not delivering a frame. */
bool packed_could_skip_copy(const xfer_peer *peer, uint64_t length);
