/* Reliable, ordered frames to one peer, over shared memory or over network links. */
#pragma once
#include "base/counters.h"
#include "base/list.h"
#include <stddef.h>
#include <stdint.h>

struct transport;

/* These are called from a pass. They may send, but must not close the transport. */
struct link_plan;

struct transport_user {
    /* `frame` lasts for the call, and may be unaligned. */
    void (*received)(void *owner, const void *frame, size_t length);
    void (*writable)(void *owner);
    /* Empties a list of the receipts that `commit` kept. */
    void (*delivered)(void *owner, struct list *receipts);
    void (*up)(void *owner);
    void (*failed)(void *owner, const char *reason);
    /* With several links. A reason of NULL means that the link is back. Never from a provider's callback. */
    void (*link_changed)(void *owner, size_t link, const char *device, const char *reason);
    /* Now and then, while this side makes progress and no link has come up yet, or the only one goes
     * unanswered. */
    void (*stalled)(void *owner);
    /* A late link is needed. */
    void (*open_link)(void *owner, size_t link);
};

/* What is the same for every transport of one kind. Any call but the first two may be NULL. */
struct transport_kind {
    const char *packed_name; /* result.method of data that travels in its frames */
    bool delivers_on_commit; /* a committed frame reaches the peer even if this process exits at once */

    /* Delivers what has arrived by now. */
    void (*drain)(struct transport *transport);
    void (*close)(struct transport *transport);
    /* Holds the next frames back until the next pass, so that they can leave together. */
    void (*cork)(struct transport *transport);
    /* The peer has reported, over the control socket, that its packets go unanswered. */
    void (*nudged)(struct transport *transport);
    /* After `open_link`, or the peer's. With no plan, the link has failed to open. */
    void (*link_opened)(struct transport *transport, size_t link, const struct link_plan *plan);
    /* The peer's host has fallen silent, and `close` follows. */
    void (*abandon)(struct transport *transport);
    void *(*native_handle)(struct transport *transport);
    /* NULL past the last link. */
    const struct link_counters *(*link_counters)(struct transport *transport, size_t link,
                                                 const char **device);
    /* Once the peer has hung up. Stops sending, and returns until when more may arrive, or 0 if `drain` would
     * deliver the last. Ask again now and then. Needed unless `delivers_on_commit`. */
    uint64_t (*await_end)(struct transport *transport);

    /* These four are for a transport whose peer copies to and from our memory with its own CPU. */
    /* Refuses new copies until the peer has read one more frame with FLAG_REVOKES. Returns a mark. */
    uint32_t (*revoke)(struct transport *transport);
    /* Whether the copy that was running at that mark, if any, has ended. */
    bool (*access_is_over)(struct transport *transport, uint32_t mark);
    /* Whether any copy is running, by its CPU or by a GPU of its. */
    bool (*is_accessed)(struct transport *transport);
    /* Stops frames and new copies for good, but stays open so that a running copy can be watched. */
    void (*shut)(struct transport *transport);
};

struct transport {
    /* Room for a frame of at least `least` bytes, which is at most always_fits or a message within eager_max,
     * and of up to *length, which it lowers to what it gave. After NULL, `writable` follows, unless
     * eager_max has fallen below the message. */
    void *(*reserve)(struct transport *transport, size_t least, size_t *length);
    /* Sends what was reserved, or less. Returns true if its delivery needs no further call here; otherwise
     * it keeps `receipt`, which may be NULL, until then. */
    bool (*commit)(struct transport *transport, size_t length, struct list *receipt);
    const struct transport_kind *kind;

    size_t always_fits;             /* a frame this long can always be reserved, sooner or later */
    size_t chunk;                   /* the best amount of bulk data in one frame */
    size_t eager_max;               /* `reserve` may change it */
    size_t streamed_from;           /* payloads of this length or more are best written past the cache */
    uint32_t revocations_read;      /* the peer's frames with FLAG_REVOKES, which the owner counts */
    bool is_aside;                  /* the frame being committed starts no burst, so it holds up no other */
    const char *provider, *devices; /* for xfer_peer_info; the second is a comma list, or NULL */
    const struct transport_user *user;
    void *owner;
};
