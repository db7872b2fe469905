/* A request, from its post to its one end. */
#pragma once
#include "agent/objects/peer.h"
#include "base/copy/pieces.h"

/* What a request is doing now. Either hook may be NULL. */
struct stage {
    /* It has failed: stop its work, and tell the peer if need be. */
    void (*abandon)(xfer_request *request);
    /* It is ending: give back what the stage holds. */
    void (*finish)(xfer_request *request);
};

enum way { WAY_SERVED, WAY_DIRECT, WAY_NATIVE, WAY_IPC };

/* A get, a put, or the reading of an offer. */
struct transfer {
    enum way way;
    bool write, streaming;
    bool issued;        /* nothing more is to be started this way */
    bool signalled;     /* by the peer, along with a served put */
    bool draining;      /* it has failed, and waits for its native operations */
    size_t asks;        /* unanswered; or 1 for the end of a served put */
    uint64_t left;      /* bytes not yet started, for the direct way */
    struct cursor redo; /* from which it has to go again, served; `piece` is NULL if nothing has */
    const struct piece *looked_up, *failed;
    uint64_t offer, offer_address;
    bool offer_on_gpu;
    uint32_t retractions; /* seen when the offer was matched */
    xfer_region **regions, *two_regions[2];
    size_t region_count, region_room, local_regions;
    uint32_t *local_places; /* by entry, for the native way; NULL if all are in the first region */
    void (*moved)(xfer_request *request); /* NULL unless the request is transferring */
};

/* An atomic, or the signal of a transfer. */
struct update {
    xfer_region *region; /* NULL if there is none to make */
    struct wire_atomic wire;
    unsigned rights; /* a signal needs only XFER_WRITE */
    bool sent;
    void (*updated)(xfer_request *request);
};

/* What a small message touches comes first, to span few cache lines. */
struct xfer_request {
    xfer_agent *agent;
    const struct stage *stage; /* NULL once it has ended */
    struct list node;          /* in its peer's requests */
    xfer_request *next_spare;
    uint64_t id; /* never repeats, so that a late frame finds nothing */
    unsigned flags;
    bool held, calling, owns_data;
    bool internal;  /* the library's own, which the user never sees */
    bool staged;    /* a send, all of which is in the transport */
    unsigned loans; /* parties that can still touch its buffers; it cannot end before they are done */
    char *error;
    xfer_callback *on_end;
    void *context;
    xfer_result result; /* holds a reference to its peer */

    struct piece *pieces, one_piece;
    size_t piece_count;
    struct cursor cursor;

    union {
        struct {
            uint64_t length;
            struct channel_count *counted;
            void *notice; /* our copy, if that is what it sends */
            bool direct;  /* the offer gave an address */
        } send;
        struct {
            struct map_node node;
            uint64_t mask, order, room;
            bool hashed;
            uint8_t mask_use;      /* which of the agent's, if it is a hashed wildcard */
            xfer_message *message; /* that it absorbs, or waits for */
        } receive;
        struct {
            uint64_t began;
            int *statuses;
            size_t entries;
            void *notice;
            size_t notice_length;
        } batch;
        struct {
            const char *name;
            xfer_region *region;
            bool asking;
        } find;
        struct {
            uint64_t deadline;
        } connect;
    };
    struct timer timer;
    struct outgoing outgoing; /* in a queue, or kept by the transport as a receipt */
    struct task callback;
    size_t piece_room;
    struct transfer transfer;
    struct update update;
    struct {
        struct list agent_node, peer_node;
        uint64_t order;
    } flush;
    uint64_t reader; /* for staging_gather */
    struct gate {
        void *event;
        void (*start)(xfer_request *request);
        bool ordered;
    } gate; /* while `outgoing` is among the agent's gated */
};

static inline xfer_request *request_of(struct outgoing *outgoing)
{
    return CONTAINER(outgoing, xfer_request, outgoing);
}

extern const xfer_options default_options;
int options_convert(const xfer_options **options, xfer_options *copy, unsigned allowed, const char *call);

static inline bool options_are_plain(const xfer_options *options, unsigned allowed)
{
    return usually(options->size == sizeof *options && !(options->flags & ~allowed) &&
                   options->deadline_ms >= 0);
}

/* Points *options at a checked struct of our size, which may be `copy`. */
static inline int options_read(const xfer_options **options, xfer_options *copy, unsigned allowed,
                               const char *call)
{
    if (!*options)
        *options = &default_options;
    else if (!options_are_plain(*options, allowed))
        return options_convert(options, copy, allowed, call);
    return 0;
}

extern const xfer_result blank_result;
bool requests_grow(xfer_agent *agent);
void request_free_extras(xfer_request *request);
void request_set_deadline(xfer_request *request, int deadline_ms);
int request_set_any_parts(xfer_request *request, const xfer_part *parts, size_t count, uint64_t *length);
/* Makes `pieces` that long. */
int request_reserve_pieces(xfer_request *request, size_t count);
void request_drop_pieces(xfer_request *request);

static inline void request_set_peer(xfer_request *request, xfer_peer *peer)
{
    request->result.peer = peer_get(peer);
    list_append(&peer->requests, &request->node);
}

/* There must be a spare one. Follow it with request_clear. */
static inline xfer_request *request_take(xfer_agent *agent)
{
    xfer_request *request = agent->spare_requests;
    agent->spare_requests = request->next_spare;
    agent->requests++;
    return request;
}

/* Leaves it as one that has ended well. */
static inline void request_clear(xfer_request *request)
{
    request->flags = 0;
    request->held = request->calling = request->owns_data = request->internal = false;
    request->staged = false;
    /* Compilers clear a struct of this size with an instruction that is slower to start than a copy. */
    request->result = blank_result;
}

static inline void request_begin(xfer_request *request, xfer_peer *peer, const struct stage *stage)
{
    const uint64_t generation = (uint64_t)1 << 32;
    request->stage = stage;
    request->id += request->id >> 32 == UINT32_MAX ? 2 * generation : generation; /* never 0 */
    request->on_end = NULL;
    if (peer)
        request_set_peer(request, peer);
}

/* Sets the sentence if it returns NULL. `peer` may be NULL. Follow it with request_accept or request_reject.
 */
static inline xfer_request *request_create(xfer_agent *agent, xfer_peer *peer, const struct stage *stage)
{
    if (!agent->spare_requests && !requests_grow(agent))
        return NULL;
    xfer_request *request = request_take(agent);
    request_clear(request);
    request_begin(request, peer, stage);
    return request;
}

/* From here on the request may end, and unless it is held be freed. */
static inline void request_accept(xfer_request *request, const xfer_options *options, xfer_request **handle)
{
    request->flags |= options->flags;
    request->on_end = options->on_end;
    request->context = options->context;
    if (options->deadline_ms > 0)
        request_set_deadline(request, options->deadline_ms);
    if (handle) {
        request->held = true;
        *handle = request;
    }
}

int request_reject(xfer_request *request, int status);

/* Sets the pieces, their offsets and the cursor. Returns their total length through *length. */
static inline int request_set_parts(xfer_request *request, const xfer_part *parts, size_t count,
                                    uint64_t *length)
{
    if (count != 1 || !parts || !parts->data || parts->length > INT64_MAX)
        return request_set_any_parts(request, parts, count, length);
    *length = parts->length;
    request->one_piece = (struct piece){.local = parts->data, .length = *length};
    request->piece_count = 1;
    request->cursor = cursor_over(&request->one_piece, 1);
    return 0;
}

static inline void request_recycle(xfer_request *request)
{
    xfer_agent *agent = request->agent;
    if (request->owns_data || request->error)
        request_free_extras(request);
    if (request->result.peer)
        peer_put(request->result.peer);
    agent->requests--;
    request->next_spare = agent->spare_requests;
    agent->spare_requests = request;
}

static inline void request_leave_stage(xfer_request *request)
{
    if (request->stage->finish)
        request->stage->finish(request);
    request->stage = NULL;
    list_remove(&request->node);
    if (request->pieces != &request->one_piece)
        request_drop_pieces(request);
}

/* In the flags of an internal request: on_end runs as it ends, since a user's callback may be waiting. */
#define CALLS_BACK_AT_ONCE (1U << 31)
/* Another flag of ours: some of its pieces are GPU memory. */
#define ON_GPU (1U << 30)
/* And another: a receive that has used up a message, and could not end at once. */
#define AWAITS_PAYLOAD (1U << 29)
void request_call_back(xfer_request *request);

/* With the status that it has, which is 0 unless it failed. */
static inline void request_end(xfer_request *request)
{
    struct loop *loop = &request->agent->loop;
    xfer_peer *peer = request->result.peer;
    request_leave_stage(request);
    if (timer_is_set(&request->timer))
        timer_clear(&loop->timers, &request->timer);
    if (peer && peer->refusal)
        peer_review(peer);
    loop->changed = true;
    if (request->on_end)
        request_call_back(request);
    else if (!request->held)
        request_recycle(request);
}

static inline bool request_has_ended(void *argument)
{
    const xfer_request *request = argument;
    return !request->stage && (!request->calling || loop_in_own_callback(&request->agent->loop));
}

static inline void request_release(xfer_request *request)
{
    request->held = false;
    if (!request->stage && !request->calling)
        request_recycle(request);
}

/* Gives up the handle of a request that has ended, and returns its status. `result` may be NULL. */
int request_collect(xfer_request *request, xfer_result *result);

/* Takes the sentence from xfer_error(). Ends the request now, or when its last loan returns. */
void request_fail(xfer_request *request, int status);
/* Returns whether the request goes on. */
bool request_loan_returned(xfer_request *request);
void request_cancel(xfer_request *request, int status);

/* The request of this id if it has not ended, else NULL. */
xfer_request *request_find(const xfer_agent *agent, uint64_t id);
/* The same, if it has not failed, is this peer's and is in this stage. */
xfer_request *request_find_for(const xfer_peer *peer, uint64_t id, const struct stage *stage);

void requests_cancel_all(xfer_agent *agent);
void requests_free(xfer_agent *agent);
