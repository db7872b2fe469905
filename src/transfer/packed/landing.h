/* At the owner: a packed write whose bytes are still on their way to a GPU. Its reply waits for them. */
#pragma once
#include "transfer/gpu_peer.h"

/* What the owner has to say of a write, once its bytes have landed. */
struct write_reply {
    uint64_t id;
    uint64_t refused; /* the place of that piece in its request */
    int status;
    bool has_signal;
    struct wire_atomic signal;
};

struct landing {
    struct list node;
    xfer_peer *peer;
    struct copy_group copies;
    struct staging staging;
    bool has_reply;
    struct write_reply reply;
};

/* Applies the signal too. */
void write_reply_send(xfer_peer *peer, const struct write_reply *reply);

/* That of a write of which more frames may come, or NULL. */
struct landing *landing_find(xfer_peer *peer, uint64_t id);
/* Opens *landing if that is NULL. Returns 0 or -EIO. */
int landing_scatter(xfer_peer *peer, uint64_t id, struct landing **landing, struct cursor *cursor,
                    const void *from, size_t length);
/* After each frame. `reply` is NULL unless that was the last, or was refused. */
void landing_end_frame(struct landing *landing, const struct write_reply *reply);
void landings_recall(xfer_peer *peer);
