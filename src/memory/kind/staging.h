/* Staging: moving bytes between frames and pieces that may be GPU memory, by way of bounce buffers. No call
 * waits for a GPU. */
#pragma once
#include "base/copy/pieces.h"
#include "memory/kind/copy.h"

/* Counts the bytes that several stagings hold in host memory. */
struct staging_window {
    uint64_t bytes;
    void (*shrunk)(struct staging_window *window); /* or NULL */
};

/* One flow of bytes, either out of pieces or into them. */
struct staging {
    struct gpus *gpus;
    struct copy_group *group;
    struct staging_window *window, own_window;
    struct list chunks;
    /* Out of pieces. */
    struct cursor ahead;     /* what is not in a chunk yet */
    uint64_t unfetched;      /* the most that it may take from there */
    uint64_t fetched, ready; /* the bytes from the reader's cursor that are in chunks, and have arrived */
    struct list *awaited;    /* the first chunk that has not */
    int status;              /* of the first copy that failed */
    void (*arrived)(struct staging *staging);
};

/* `window` may be NULL. */
void staging_init(struct staging *staging, struct gpus *gpus, struct copy_group *group,
                  struct staging_window *window);
/* Drops its bytes, and recalls its copies. Those that are running stay in the group until they end. */
void staging_clear(struct staging *staging);

static inline bool staging_is_empty(const struct staging *staging)
{
    return list_empty(&staging->chunks);
}

/* The device of the first piece from the cursor that has one, or 0. */
unsigned cursor_device(struct cursor cursor);

/* For an empty staging. `arrived`, which may be NULL, is called when one of its copies ends. */
void staging_read_from(struct staging *staging, struct cursor cursor, uint64_t length,
                       void (*arrived)(struct staging *));
/* Starts the copies for the next `length` bytes, and with `read_ahead` for some more. Returns 0 once those
 * bytes have arrived, -EINPROGRESS, or an error. */
int staging_fetch(struct staging *staging, uint64_t length, bool read_ahead);
/* Moves bytes that have arrived. The cursor is the one that it reads from. */
void staging_gather(struct staging *staging, struct cursor *cursor, void *to, size_t length);

/* `from` may be reused on return. The bytes are in the pieces once the group is idle, unless a copy fails. */
int staging_scatter(struct staging *staging, struct cursor *cursor, const void *from, size_t length);
