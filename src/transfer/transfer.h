/* Moving a request's pieces: served by the peer, directly on one host, or natively through a provider.
 * The last two fall back to the first, from the earliest piece that they could not move. */
#pragma once
#include "memory/region/region.h"

/* Before a request's regions are added. */
void transfer_init(xfer_request *request, bool write, void (*moved)(xfer_request *));
/* Counts a use until transfer_finish, and sets region->place. */
int transfer_add_region(xfer_request *request, xfer_region *region);
/* Moves `pieces`, of result.length bytes in all, and then calls `moved` unless the request has failed. */
void transfer_start(xfer_request *request);
/* For the hooks of a stage that transfers. */
void transfer_abandon(xfer_request *request);
void transfer_finish(xfer_request *request);

/* Once the peer can no longer touch our memory. */
void asks_drop_all(xfer_peer *peer);
/* Ends all native operations on one link, or on every link if it is SIZE_MAX. */
void native_abort(xfer_peer *peer, size_t link);
void native_free_spares(xfer_agent *agent);

/* The stage of a send whose offer is out. Its pieces are what the peer asks for. */
extern const struct stage offered;

/* What an offer takes of the limits on pending sends, in step with the memory that its receiver needs. */
static inline size_t offer_weight(size_t parts)
{
    return 1 + parts / 8;
}

int sends_check_room(const xfer_peer *peer, uint32_t channel);
/* Counts a send that cannot leave at once, until send_finish. */
int send_count(xfer_request *request);
void send_finish(xfer_request *request);

void on_taken(xfer_peer *peer, const void *frame, size_t length);
void on_ask(xfer_peer *peer, const void *frame, size_t length);
void on_answer(xfer_peer *peer, const void *frame, size_t length);
void on_put(xfer_peer *peer, const void *frame, size_t length);
void on_put_done(xfer_peer *peer, const void *frame, size_t length);
void on_fenced(xfer_peer *peer, const void *frame, size_t length);

/* The rest is for this folder. Each way's pump starts some more of the request. */
enum pumped ask_pump(xfer_peer *peer, xfer_request *request);
enum pumped put_pump(xfer_peer *peer, xfer_request *request);
enum pumped direct_pump(xfer_peer *peer, xfer_request *request);
enum pumped ipc_pump(xfer_peer *peer, xfer_request *request);
bool ipc_suits(const xfer_request *request);
enum pumped native_pump(xfer_peer *peer, xfer_request *request);
/* Asks the peer to move up to `bytes` from the cursor, with its own cross-process copy. Returns how many. */
uint64_t ask_for_help(xfer_peer *peer, xfer_request *request, uint64_t bytes);
void native_abandon(xfer_request *request);

/* These two need peer->net->nearest. `piece` lies in the region, which is our own. */
uint32_t links_near_region(const xfer_peer *peer, xfer_region *region, const struct piece *piece);
void aim_from_cursor(xfer_peer *peer, const struct cursor *cursor);

/* Before reserving a frame for the bytes at the cursor. */
static inline void peer_aim(xfer_peer *peer, const struct cursor *cursor)
{
    if (peer->net && peer->net->nearest)
        aim_from_cursor(peer, cursor);
}

/* Fills the rest of a reserved frame from host memory. Its commit must be the next call to the transport. */
static inline void peer_end_frame(xfer_peer *peer, struct cursor *from, void *to, size_t length)
{
    if (peer->net && cursor_has_run(from, length) && net_takes_tail(peer->net, to, length))
        net_end_frame_with(peer->net, (struct iovec){cursor_take(from, length).local, length});
    else
        cursor_gather(from, to, length, peer_streams(peer, length));
}

/* What a pump returns after a step. */
enum pumped transfer_stepped(xfer_request *request);
/* Nothing more is started this way. Follow it with transfer_review. */
void transfer_fall_back(xfer_request *request, struct cursor from);
/* Goes on, if all that was started has ended. */
void transfer_review(xfer_request *request);
void transfer_refused(xfer_request *request, const struct piece *piece, int status);

/* Of the local region, which comes first, if there is only one. */
static inline struct wire_memfd transfer_memfd(const struct transfer *transfer)
{
    bool one = transfer->local_regions == 1;
    return one ? transfer->regions[0]->memfd : (struct wire_memfd){0};
}

static inline struct wire_piece wire_piece_of(const xfer_request *request, const struct piece *part)
{
    const struct transfer *transfer = &request->transfer;
    return (struct wire_piece){transfer->offer ? 0 : transfer->regions[part->region]->id, part->remote,
                               part->length};
}

/* Turns a peer's pieces into ours, up to the first that is refused. Returns how many, and sets *status. */
size_t resolve_pieces(xfer_agent *agent, const struct wire_piece *wire, size_t count, unsigned right,
                      struct piece *pieces, int *status);
