/* Transfers: puts, gets and the reads of rendezvous. This is what the layers above use; method.h says how the
 * pieces move. */
#pragma once
#include "memory/region/region.h"

void transfers_open(xfer_agent *agent, const struct notice_sender *notices);
void transfers_close(xfer_agent *agent);

/* ---- A peer's part, in the order of its life */

void transfers_init_peer(xfer_peer *peer);
/* It has a transport, so its list of methods is made. */
void transfers_connect_peer(xfer_peer *peer);
void transfers_link_down(xfer_peer *peer, size_t link);
/* For CONTROL_STREAMS_DIALED. `failure` is NULL if they are connected. */
void transfers_streams_dialed(xfer_peer *peer, uint64_t token, const char *failure);
/* For each FRAME_REVOKE and FRAME_RENDEZVOUS_CANCEL. */
void transfers_read_revocation(xfer_peer *peer, const struct frame_head *head);
/* Its transport is about to close. Stops every access of ours to its memory, and gives its grants back. */
void transfers_disconnect_peer(xfer_peer *peer);
/* Whether it has abandoned operations that may still be on their way into our memory. */
bool transfers_may_land_late(const xfer_peer *peer);
/* Whether a reply to it still waits for one of our GPUs or workers. */
bool transfers_are_serving(const xfer_peer *peer);
/* Once it is disconnected: whether a GPU of ours may still reach its memory, and whether a GPU has any work
 * left that concerns it. A review of the peer follows any change. */
bool transfers_may_reach_peer(const xfer_peer *peer);
bool transfers_await_gpus(const xfer_peer *peer);
/* It can no longer touch our memory. */
void transfers_quiet_peer(xfer_peer *peer);
void transfers_free_peer(xfer_peer *peer);

/* ---- A request that transfers */

/* Before its regions are added. */
void transfer_init(xfer_request *request, bool write, void (*on_all_moved)(xfer_request *));
/* In place of regions, it reads the peer's send of this id. */
void transfer_set_rendezvous(xfer_request *request, uint64_t id, uint64_t address, xfer_memory memory);
/* Counts a use of the region until transfer_finish, and sets region->place. */
int transfer_add_region(xfer_request *request, xfer_region *region);
/* Moves `pieces`, of result.length bytes in all, and then calls `on_all_moved` unless the request has failed.
 */
void transfer_start(xfer_request *request);
/* Whether it ended by read requests, the last of which tells the sender of a rendezvous that it is done. */
bool transfer_was_packed(const xfer_request *request);
/* For the hooks of its stage. */
void transfer_abandon(xfer_request *request);
void transfer_finish(xfer_request *request);

/* The name of the method by which the peer could read this send's buffer on its own, or NULL. */
const char *transfer_exposing_method(const xfer_request *send);

/* The send is ending, so no worker may go on reading its buffer. */
void transfer_leave_send(const xfer_request *send);

/* ---- Frames */

/* At the owner: counts the bytes of one frame, and with the last one the operation. */
static inline void count_served(xfer_peer *peer, enum activity activity, uint64_t bytes, bool last)
{
    struct tally *tally = &counters_of(&peer->counters, peer->transfers.packed_name)->moved[activity];
    tally->bytes += bytes;
    tally->operations += last;
}

frame_handler on_read, on_read_response, on_write, on_help, on_share, on_grant_request, on_grant, on_key,
    on_atomic, on_slice, on_gathered, on_parallel;
note_handler on_write_done, on_help_done, on_revoke, on_release, on_key_request, on_fence, on_fence_done,
    on_atomic_result, on_hold_writes, on_scattered, on_streams_wanted, on_streams_offer, on_streams_connected,
    on_streams_close, on_parallel_response, on_parallel_landed;
