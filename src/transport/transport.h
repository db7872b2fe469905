/* Reliable, ordered frames to one peer, over shared memory or over network links. */
#pragma once
#include "base/list.h"
#include <stddef.h>

struct transport;

/* These are called from a pass. They may send, but must not close the transport. */
struct transport_user {
    /* `frame` lasts for the call, and may be unaligned. */
    void (*received)(void *owner, const void *frame, size_t length);
    void (*writable)(void *owner);
    /* Empties a list of the receipts that `commit` kept. */
    void (*delivered)(void *owner, struct list *receipts);
    void (*up)(void *owner);
    void (*failed)(void *owner, const char *reason);
    /* With several links. A reason of NULL means that the link is back. Never from a provider's callback. */
    void (*link_changed)(void *owner, size_t link, const char *reason);
    /* Now and then, while this side makes progress and no link has come up yet, or the only one goes
     * unanswered. */
    void (*stalled)(void *owner);
};

struct transport {
    /* Room for a frame of at least `least` bytes, which is at most frame_sure or a message within eager_max,
     * and of up to *length, which it lowers to what it gave. After NULL, `writable` follows, unless
     * eager_max has fallen below the message. */
    void *(*reserve)(struct transport *transport, size_t least, size_t *length);
    /* Sends what was reserved, or less. Returns true if its delivery needs no further call here; otherwise
     * it keeps `receipt`, which may be NULL, until then. */
    bool (*commit)(struct transport *transport, size_t length, struct list *receipt);
    /* Delivers what has arrived by now. */
    void (*drain)(struct transport *transport);
    void (*close)(struct transport *transport);

    size_t frame_sure;
    size_t chunk;     /* the best amount of bulk data in one frame */
    size_t eager_max; /* `reserve` may change it */
    const struct transport_user *user;
    void *owner;
};
