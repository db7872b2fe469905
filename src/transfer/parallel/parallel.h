/* The parallel method: over TCP, a large transfer is cut into slices, which travel on several streams at
 * once. One connection, and one core's copies, cannot fill a fast link.
 *
 * Frames say which bytes come next on a stream, so a stream carries nothing but data. It follows that a slice
 * cannot be left out or cut short. After a cancel, a refusal or any failure the streams are therefore closed,
 * and the packed method moves what was unfinished, or finds out why it is refused. */
#pragma once
#include "transfer/method.h"
#include "transfer/parallel/streams.h"

enum streams_state {
    STREAMS_CLOSED,
    STREAMS_CONNECTING, /* the acceptor has offered them, and the dialer is to connect them */
    STREAMS_OPEN,
};

struct peer_parallel {
    xfer_peer *peer;
    enum streams_state state;
    struct list node; /* in the agent's, unless they are closed */
    uint64_t token;   /* of these streams, so that frames about earlier ones are ignored. 0 while closed */
    size_t count;
    bool was_used; /* since the last review */
    struct timer review;

    uint64_t ask_at, pause;
    struct timer patience; /* transfers wait for the streams until then */

    /* Slices, oldest first: our reads that the owner has not started, the rest of ours, and the peer's. */
    struct list unanswered, own, served;
    uint64_t slices_begun;
    size_t own_cost, served_cost; /* in pieces */
    struct window window;
    struct wait_queue waiting; /* for the window, or for the streams */

    size_t last_chosen;
    struct peer_stream {
        struct stream stream;
        struct peer_parallel *parallel;
        uint64_t unsent;
    } streams[STREAMS_MAX];
};

/* ---- The streams of a peer (connect.c) */

/* The one that they run beside. Any other is a standby. */
static inline struct net_link *parallel_link(const xfer_peer *peer)
{
    return net_of(peer->transport)->links;
}

/* Whether its links and this agent's settings leave any use for them. */
bool parallel_may_connect(xfer_peer *peer);
/* Starts to connect them, if that is due. Returns whether a transfer of this length should count on them. */
bool parallel_is_worth_awaiting(xfer_peer *peer, uint64_t length);
/* Tells the peer too. */
void parallel_close(struct peer_parallel *parallel, const char *reason);
/* The peer's open streams, if a frame with this token is about them. Otherwise NULL. */
struct peer_parallel *parallel_of_token(const xfer_peer *peer, uint64_t token);

/* ---- Slices (slice.c) */

/* Its job comes first, and its vectors follow it. */
struct stream_slice {
    struct stream_job job;
    struct list node;
    struct peer_parallel *parallel;
    struct peer_stream *sent_on; /* NULL unless this side sends the bytes */
    uint64_t number, length;
    size_t pieces;
    union {
        struct {
            xfer_request *request;
            struct cursor from;
            bool has_moved, has_landed; /* for a write, the owner's note may come before the job's end */
        } own;
        struct {
            uint64_t send;        /* the id of the rendezvous, or 0 */
            uintptr_t start, end; /* around its pieces */
            unsigned flags;
        } served;
    };
    struct iovec vectors[];
};

/* What a slice's own memory counts as. */
#define SLICE_COST(pieces) ((pieces) + 32)

/* Takes `length` bytes from the cursor, which lie in at most `pieces`. NULL if memory has run out. */
struct stream_slice *stream_slice_create(struct peer_parallel *parallel, struct cursor from, uint64_t length,
                                         size_t pieces, void (*moved)(struct stream_job *job));
/* Submits it to the stream that has the least to send, and returns that one's index. */
uint16_t stream_slice_send(struct stream_slice *slice);
/* Returns false, and breaks the peer, if there is no such stream. */
bool stream_slice_receive(struct stream_slice *slice, size_t stream);
/* For its job's end. */
struct stream_slice *stream_slice_moved(struct stream_job *job);
void stream_slice_free(struct stream_slice *slice);

/* Once the streams are closed (parallel.c and serve.c). */
void parallel_give_up_own(struct peer_parallel *parallel);
void parallel_give_up_served(struct peer_parallel *parallel);
bool parallel_is_serving(const xfer_peer *peer);
/* For regions.on_withdraw. */
void parallel_leave_region(xfer_region *region);
