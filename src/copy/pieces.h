/* Scattered memory. Every copy between a user's buffers and ours goes through here. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

struct piece {
    char *local;
    uint64_t length;
    uint64_t remote; /* an offset in the remote region */
    uint32_t region; /* which of the request's regions that is */
    uint32_t entry;  /* the first of the caller's entries that it came from */
};

/* A place in a list of pieces. */
struct cursor {
    const struct piece *piece, *end;
    uint64_t offset; /* in `piece` */
};

static inline struct cursor cursor_over(const struct piece *pieces, size_t count)
{
    return (struct cursor){pieces, pieces + count, 0};
}

static inline bool cursor_at_end(const struct cursor *cursor)
{
    return cursor->piece == cursor->end;
}

/* Takes what is left of the current piece, up to `most` bytes. */
static inline struct piece cursor_take(struct cursor *cursor, uint64_t most)
{
    struct piece part = *cursor->piece;
    part.local = (char *)((uintptr_t)part.local + cursor->offset);
    part.remote += cursor->offset;
    part.length -= cursor->offset;
    if (part.length > most) {
        part.length = most;
        cursor->offset += most;
    } else {
        cursor->piece++;
        cursor->offset = 0;
    }
    return part;
}

/* Each moves `length` bytes, which the cursor must have left. */
void cursor_skip(struct cursor *cursor, uint64_t length);
void cursor_gather(struct cursor *cursor, void *to, size_t length);
void cursor_scatter(struct cursor *cursor, const void *from, size_t length, bool streaming);

/* to[i] and from[i] have one length. */
void copy_vectors(const struct iovec *to, const struct iovec *from, size_t count, bool streaming);
