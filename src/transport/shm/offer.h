/* Offers: copies to or from our memory that the peer may do for us, and that we can call off even while the
 * peer is stopped.
 *
 * An offer lies in a frame. The peer passes its vectors to the kernel from there, so spoiling one of them
 * fails any call that has not begun. One that has begun cannot be stopped by a signal, and soon ends. */
#pragma once
#include "transport/shm/shm.h"

struct shm_offer {
    _Atomic int32_t taker; /* 0, the id of the peer's thread, or -1 once it has been withdrawn */
    _Atomic uint8_t finished;
    struct iovec vectors[]; /* in our memory. After the last is one with which the kernel sets `finished` */
};

static inline size_t shm_offer_size(size_t count)
{
    return sizeof(struct shm_offer) + (count + 1) * sizeof(struct iovec);
}

/* An offer of ours. */
struct shm_offered {
    struct shm_offer *offer; /* valid until the peer has consumed the frame */
    uint32_t frame;
};

/* Whether shm_offer_stop can tell where a stopped peer is. */
bool shm_can_stop_offers(struct shm_link *link);
/* For the reserved frame, once its vectors are filled in. The link counts as accessed until shm_offer_end. */
struct shm_offered shm_offer_make(struct shm_link *link, struct shm_offer *offer, size_t count,
                                  bool to_write);
void shm_offer_end(struct shm_link *link);
/* These return true if the peer will touch the memory no more, whatever it has copied. The first succeeds
 * only if it has not begun. The second is not for a peer that copies through a mapping, and is to be repeated
 * while it fails. */
bool shm_offer_withdraw(const struct shm_link *link, struct shm_offered offered);
bool shm_offer_stop(const struct shm_link *link, struct shm_offered offered);

/* At the peer. Returns false if the offer has been withdrawn. */
bool shm_offer_take(const struct shm_link *link, struct shm_offer *offer);
/* As shm_copy. `ours` has room for one more vector. */
bool shm_offer_copy(struct shm_link *link, struct shm_offer *offer, bool write, struct iovec *ours,
                    size_t count, size_t length);
