/* The parallel method: over TCP, a large transfer is cut into slices, which travel on several streams at
 * once. One connection, and one core's copies, cannot fill a fast link.
 *
 * A stream carries nothing but data. Frames say which bytes come next, and when they have landed. It follows
 * that a slice cannot be left out or cut short. After a cancel, a refusal or any failure the streams are
 * therefore closed, and the packed method moves what was unfinished, or finds out why it is refused. */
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
        uint64_t in_flight; /* of the bytes that we send */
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
        } own;
        struct {
            uint64_t send;        /* the id of the rendezvous, or 0 */
            uint64_t region;      /* the id of the one that has all its pieces, or 0 */
            uintptr_t start, end; /* around its pieces */
            bool is_last;
        } served;
    };
    struct iovec vectors[];
};

/* What a slice's own memory counts as. */
#define SLICE_COST(pieces) ((pieces) + 32)

/* Takes `length` bytes from the cursor, which lie in at most `pieces`. NULL if memory has run out. */
struct stream_slice *stream_slice_create(struct peer_parallel *parallel, struct cursor from, uint64_t length,
                                         size_t pieces);
void stream_slice_free(struct stream_slice *slice);

/* Submits it to the stream that has the least in flight, and returns that one's index. */
uint16_t stream_slice_send(struct stream_slice *slice);
/* The slice in the list that a FRAME_PARALLEL_LANDED is about. If there is none, it breaks the peer. */
struct stream_slice *stream_slice_find_landed(struct peer_parallel *parallel, struct list *slices,
                                              uint64_t number);

/* Returns false, and breaks the peer, if there is no such stream. */
bool stream_slice_receive(struct stream_slice *slice, size_t stream,
                          void (*received)(struct stream_job *job));
/* For `received`. It tells the sender, with these flags. */
struct stream_slice *stream_slice_confirm(struct stream_job *job, uint8_t flags);

/* Our response to one of the peer's reads has landed (serve.c). */
void parallel_response_landed(struct peer_parallel *parallel, uint64_t number);
/* Once the streams are closed (parallel.c and serve.c). */
void parallel_give_up_own(struct peer_parallel *parallel);
void parallel_give_up_served(struct peer_parallel *parallel);
bool parallel_is_serving(const xfer_peer *peer);
/* For regions.on_withdraw. */
void parallel_leave_region(xfer_region *region);
