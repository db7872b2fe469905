/* A method is one way to move a transfer's pieces. There are six, each in a folder of its own:
 *
 *   ipc       a GPU copies to or from a mapping of the peer's GPU memory
 *   direct    this CPU copies to or from a peer on this host, through a mapping or the kernel
 *   gather    small GPU pieces are gathered on one GPU, read by a NIC, and scattered on the other
 *   native    a provider's own RMA, which on an RDMA NIC needs no CPU
 *   parallel  over TCP, workers move a large transfer on several connections at once
 *   packed    the data travels inside frames, and the owner's CPU checks and copies it
 *
 * A peer has a list of those that can reach it, in that order. A transfer takes the first that suits it, and
 * falls back to the next for whatever that one could not move. Packed suits everything and comes last, so
 * only the owner of a region ever has to say why an access is refused. */
#pragma once
#include "transfer/transfer.h"

/* A grant that its owner is putting together. */
struct grant_draft {
    struct frame_grant frame;
    bool has_gpu_handles;
    size_t keys_length;
    unsigned char keys[LINKS_MAX * (sizeof(uint16_t) + PROVIDER_KEY_MAX)];
};

/* It starts as a refusal. The keys are too large to clear. */
static inline void grant_draft_init(struct grant_draft *draft)
{
    draft->frame = (struct frame_grant){.head = {.type = FRAME_GRANT, .status = -EPERM}};
    draft->has_gpu_handles = false;
    draft->keys_length = 0;
}

/* Any call but `open`, `suits` and `step` may be NULL. The packed method has no use for the first two. */
struct method {
    const char *name;           /* one of method_names, or NULL for the transport's packed_name */
    bool is_served;             /* the owner checks every piece, so XFER_RMA=served allows it */
    bool reads_without_copying; /* a step of a read only sends requests, so a post may take one at any length
                                 */

    /* The peer has a transport. Returns whether the method belongs in its list. */
    bool (*open)(xfer_peer *peer);
    void (*link_down)(xfer_peer *peer, size_t link);
    /* The peer's requests have failed, and its transport is about to close. */
    void (*close)(xfer_peer *peer);
    /* The peer can no longer touch our memory. */
    void (*quiet)(xfer_peer *peer);

    bool (*suits)(const xfer_request *request);
    void (*start)(xfer_request *request);
    /* Starts some more of the request, from its cursor. After progress it returns transfer_stepped(). */
    enum step (*step)(xfer_peer *peer, xfer_request *request);
    /* The request has failed. It ends once request->ops_in_flight is 0. */
    void (*abandon)(xfer_request *request);
    /* A transfer of MEASURED_TRANSFER or more has just been moved, by this method or by another. */
    void (*timed)(const xfer_request *request, uint64_t began);

    /* Whether the peer could read this send's buffer by the method, if it were told the address. */
    bool (*can_expose)(const xfer_request *send);
    /* Applies request->atomic with no frame. Returns 0, -EAGAIN until a revocation is read, -ENOTSUP, or
     * -EINPROGRESS if it will call `applied` itself. */
    int (*apply_atomic)(xfer_peer *peer, xfer_request *request);

    /* At the owner: whether give_grant can be called. If not, it calls grants_answer_deferred later. */
    bool (*is_ready_to_grant)(xfer_peer *peer, xfer_region *region);
    /* At the owner: adds what the peer needs to reach the region. Returns false if the method has nothing. */
    bool (*give_grant)(xfer_peer *peer, xfer_region *region, struct grant_draft *draft);
    /* At the initiator: takes its part of a grant of `length` bytes. Returns whether it can use the grant. */
    bool (*take_grant)(xfer_region *region, const struct frame_grant *grant, size_t length);
    /* It may take over grant.count, and release those itself once it has let go of the memory. */
    void (*drop_grant)(xfer_region *region);
};

extern const struct method ipc_method, direct_method, gather_method, native_method, parallel_method,
    packed_method;

/* Runs over the methods of a peer that have this call. */
#define EACH_METHOD(method, peer, call)                                                                      \
    for (const struct method *const *method##_at = (peer)->transfers.methods, *(method);                     \
         ((method) = *method##_at); method##_at++)                                                           \
        if ((method)->call)

/* ---- What methods call */

/* At either end. */
bool transfer_touches_gpu(const xfer_request *request);
/* What `step` returns after progress. The request may have ended. */
enum step transfer_stepped(xfer_request *request);
/* The method starts nothing more. Once all that it has started has ended, the pieces from `from` on are moved
 * again: by the next method, or by the same one. Follow either with transfer_stepped or transfer_continue. */
void transfer_fall_back(xfer_request *request, struct cursor from);
/* For a step, while nothing is in flight: the next method goes on from the cursor. This is no fallback. */
enum step transfer_pass_on(xfer_request *request);
/* For a step: goes on by the first method again, once the peer has answered a fence. */
enum step transfer_restart(xfer_request *request);
void transfer_repeat(xfer_request *request, struct cursor from);
/* Goes on to the redo or to the end, if all that was started has ended. */
void transfer_continue(xfer_request *request);
/* A request's gpu.resume, while it transfers. */
void transfer_resume(xfer_request *request);
/* The owner has refused this piece, which fails the request. */
void transfer_refused(xfer_request *request, const struct piece *piece, int status);

static inline struct wire_piece wire_piece_of(const xfer_request *request, const struct piece *part)
{
    const struct transfer *transfer = &request->transfer;
    return (struct wire_piece){transfer->rendezvous.id ? 0 : transfer->regions[part->region]->id,
                               part->remote, part->length};
}

/* At the owner: turns a peer's pieces into ours, up to the first that is refused. Returns how many it turned,
 * and sets *status. */
size_t resolve_pieces(xfer_agent *agent, const struct wire_piece *wire, size_t count, unsigned right,
                      struct piece *pieces, int *status);
void grants_answer_deferred(xfer_agent *agent);
/* At the sender: the rendezvous of this id, if the peer may still read it. Otherwise NULL. */
xfer_request *rendezvous_send(const xfer_peer *peer, uint64_t id);

/* Whether the sender has cancelled any send since this rendezvous was matched. It may have been this one. */
static inline bool rendezvous_may_be_cancelled(const xfer_request *request)
{
    const struct rendezvous *rendezvous = &request->transfer.rendezvous;
    return rendezvous->id && rendezvous->cancelled_sends != request->result.peer->transfers.cancelled_sends;
}
