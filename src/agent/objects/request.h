/* A request, from its post to its one end. */
#pragma once
#include "agent/objects/peer.h"

/* What a request is doing now, such as waiting for a match or moving data. Each layer defines its own stages.
 * Either hook may be NULL. */
struct stage {
    /* It has failed: stop its work, and tell the peer if need be. */
    void (*abandon)(xfer_request *request);
    /* It is ending: give back what the stage holds. */
    void (*finish)(xfer_request *request);
};

enum compact_form { COMPACT_NOT, COMPACT_POSTED, COMPACT_RECEIVED, COMPACT_SENT };

/* All that a request holds while it is compact. See message/compact.h. */
struct compact {
    xfer_peer *peer; /* with a reference */
    void *data;
    uint64_t tag;
    union {
        uint64_t mask;      /* while it is posted */
        uint64_t immediate; /* once it has ended */
    };
    uint64_t order;
    uint32_t channel;
    uint32_t form : 8, length : 24;
};

/* What a small message touches comes first, to span few cache lines. */
struct xfer_request {
    _Alignas(64) xfer_request *next; /* of its agent's spares, or of its peer's compact receives */
    struct handle_slot *slot; /* kept while it is spare, so that a post takes no lock but the agent's */
    struct compact compact;

    xfer_agent *agent;
    const struct stage *stage; /* NULL once it has ended */
    struct list node;          /* in its peer's requests */
    uint64_t id;               /* never repeats, so that a late frame finds nothing */
    unsigned flags;
    bool held, calling, owns_data;
    bool internal;          /* the library's own, which the user never sees */
    bool in_transport;      /* a send, all of which is in the transport */
    unsigned ops_in_flight; /* a NIC's, a GPU's or a peer's, on its buffers. It cannot end before they do */
    char *error;
    xfer_callback *on_end;
    void *context;
    xfer_result result; /* has the peer itself and a reference to it, not its handle */

    struct piece *pieces, one_piece;
    size_t piece_count;
    struct cursor cursor;

    union {
        struct {
            uint64_t length;
            struct channel_count *counted;
            void *notice;                /* our copy, if that is what it sends */
            const char *exposing_method; /* by which the peer may read the buffer on its own, or NULL */
            const char *read_by; /* the method of its rendezvous, which for a notice is not result.method */
            uint64_t receive;    /* the id of the one that awaits its confirmation, or 0 */
        } send;
        struct {
            struct map_node node;
            uint64_t mask, order, room;
            uint64_t began; /* to read its rendezvous, or 0 if that is not timed */
            bool hashed;
            uint8_t mask_use;      /* which of the agent's, if it is a hashed wildcard */
            xfer_message *message; /* whose payload it waits for, while that is read ahead */
        } receive;
        struct {
            uint64_t began;
            int *statuses;
            size_t entries;
            void *notice;
            size_t notice_length;
        } batch;
        struct {
            char *name;
            xfer_region **handle; /* the user's place for it */
            int timeout_ms;
            bool awaits_reply;
        } find;
        struct {
            uint64_t deadline;
        } connect;
        struct composite {
            struct task task;
            xfer_request **parts; /* handles */
            size_t count;
            xfer_step *step;
            void *state;
            int interruption; /* the status of a cancel */
            bool running, told;
        } composite;
        struct watch *watch; /* of a signal word */
    };
    struct timer timer;
    struct outgoing outgoing; /* in a queue, or kept by the transport as a receipt */
    struct task callback;
    size_t piece_room;
    struct transfer transfer;
    struct atomic atomic;
    struct {
        struct list agent_node, peer_node;
        uint64_t order;
    } flush;
    struct request_gpu {
        struct copy_group copies; /* which count in ops_in_flight */
        /* One of them has ended, or the caller's event has happened, and the request has not failed. */
        void (*resume)(xfer_request *request);
        struct staging *staging; /* or NULL */
        struct list parked;      /* has `outgoing`, while its next step needs a copy's end */
        /* Its outcome is settled unless a copy fails. So neither a cancel nor the peer's end fails it. */
        bool is_all_that_is_left;
        unsigned device; /* that would apply its signal, if the ipc method moves it */
        xfer_memory event_kind;
        void *event;
        struct list event_node; /* in agent->awaiting_gpu */
    } gpu;
};

_Static_assert(offsetof(xfer_request, agent) == 64, "a compact request is one cache line");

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
/* Gives `pieces` room for this many. */
int request_reserve_pieces(xfer_request *request, size_t count);
void request_drop_pieces(xfer_request *request);

static inline void request_set_peer(xfer_request *request, xfer_peer *peer)
{
    request->result.peer = peer_get(peer);
    list_append(&peer->requests, &request->node);
}

/* The agent must have a spare request. Follow it with request_clear. */
static inline xfer_request *request_take(xfer_agent *agent)
{
    xfer_request *request = agent->spare_requests;
    agent->spare_requests = request->next;
    agent->requests++;
    return request;
}

/* Gives it the fields of a request that has ended well. */
static inline void request_clear(xfer_request *request)
{
    request->flags = 0;
    request->held = request->calling = request->owns_data = request->internal = false;
    request->in_transport = false;
    /* Compilers clear a struct of this size with an instruction that is slower to start than a copy. */
    request->result = blank_result;
}

static inline void request_begin(xfer_request *request, xfer_peer *peer, const struct stage *stage)
{
    const uint64_t generation = (uint64_t)1 << 32;
    request->stage = stage;
    request->id += generation;
    if (!usually(request->id >= generation)) /* never 0 */
        request->id += generation;
    request->on_end = NULL;
    if (peer)
        request_set_peer(request, peer);
}

/* Follow it with request_accept or request_reject. `peer` may be NULL. On failure it sets xfer_error(), and
 * returns NULL. */
static inline xfer_request *request_create(xfer_agent *agent, xfer_peer *peer, const struct stage *stage)
{
    if (!agent->spare_requests && !requests_grow(agent))
        return NULL;
    xfer_request *request = request_take(agent);
    request_clear(request);
    request_begin(request, peer, stage);
    return request;
}

/* Keeps it after its end, until request_release. Returns its handle. */
static inline xfer_request *request_hold(xfer_request *request)
{
    request->held = true;
    return handle_of(request->slot);
}

/* From here on the request may end, and unless it is held be freed. */
static inline void request_accept(xfer_request *request, const xfer_options *options, xfer_request **handle)
{
    request->flags |= options->flags;
    request->on_end = options->on_end;
    request->context = options->context;
    if (options->deadline_ms > 0)
        request_set_deadline(request, options->deadline_ms);
    if (handle)
        *handle = request_hold(request);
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

static inline void request_make_spare(xfer_agent *agent, xfer_request *request)
{
    agent->requests--;
    request->next = agent->spare_requests;
    agent->spare_requests = request;
}

static inline void request_recycle(xfer_request *request)
{
    xfer_agent *agent = request->agent;
    if (request->owns_data || request->error)
        request_free_extras(request);
    if (request->result.peer)
        peer_put(request->result.peer);
    request_make_spare(agent, request);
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

/* The library's own flags, which share a request's `flags` with the caller's. */
#define CALLS_BACK_AT_ONCE (1U << 31) /* on_end is ours, and must not queue behind the user's callbacks */
#define ON_GPU (1U << 30)             /* some of its pieces are GPU memory */
#define AWAITS_PAYLOAD (1U << 29)     /* a receive that has used up a message, and could not end at once */
#define PEER_MAY_READ (1U << 28)      /* a send whose rendezvous is out */
#define IS_COMPOSITE (1U << 27)       /* of xfer_compose. Only its step ends it */

void request_call_back(xfer_request *request);

/* Ends it with result.status, which is 0 unless it failed. */
static inline void request_end(xfer_request *request)
{
    struct loop *loop = &request->agent->loop;
    xfer_peer *peer = request->result.peer;
    request_leave_stage(request);
    if (timer_is_set(&request->timer))
        timer_clear(&loop->timers, &request->timer);
    if (peer && peer->refusal)
        peer_schedule_review(peer);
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
    handle_renew(request->slot);
    if (!request->stage && !request->calling)
        request_recycle(request);
}

/* The same for a compact request that has ended. */
static inline void request_release_compact(xfer_agent *agent, xfer_request *request)
{
    request->compact.form = COMPACT_NOT;
    handle_renew(request->slot);
    peer_put(request->compact.peer);
    request_make_spare(agent, request);
}

/* Sets xfer_error() to why it failed, if it did. */
void request_restore_error(const xfer_request *request);
/* Gives up the handle of a request that has ended, and returns its status. `result` may be NULL. */
int request_collect(xfer_request *request, xfer_result *result);

/* Keeps the text of xfer_error(). Ends the request now, or when its last operation ends. */
void request_fail(xfer_request *request, int status);
/* Returns whether the request goes on. If it had failed, this may end it. */
bool request_op_ended(xfer_request *request);
void request_cancel(xfer_request *request, int status);

/* The request of this id if it has not ended, else NULL. */
xfer_request *request_find(const xfer_agent *agent, uint64_t id);
/* The same, if it has not failed, is this peer's and is in this stage. */
xfer_request *request_find_for(const xfer_peer *peer, uint64_t id, const struct stage *stage);

void requests_cancel_all(xfer_agent *agent);
void requests_free(xfer_agent *agent);
