/* Lists of scattered pieces of memory, and copies between them and contiguous host buffers. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>

struct piece {
    char *local;
    uint64_t length;
    uint64_t remote;     /* an offset in the remote region */
    uint32_t region;     /* the index of that region among the request's */
    uint32_t entry : 24; /* the first of the caller's entries that it came from */
    uint32_t device : 8; /* where `local` is: 0 is the host; others need memory/kind/staging.h */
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
void cursor_gather_many(struct cursor *cursor, void *to, size_t length, bool streaming);
void cursor_scatter_many(struct cursor *cursor, const void *from, size_t length, bool streaming);

/* memcpy, with 8 to 16 bytes done inline, since the call would cost more than the copy. */
static inline void copy_run(void *to, const void *from, size_t length)
{
    if (length < 8 || length > 16) {
        memcpy(to, from, length);
        return;
    }
    memcpy(to, from, 8);
    memcpy((char *)to + length - 8, (const char *)from + length - 8, 8);
}

static inline bool cursor_has_run(const struct cursor *cursor, size_t length)
{
    return length && length <= cursor->piece->length - cursor->offset;
}

static inline void cursor_gather(struct cursor *cursor, void *to, size_t length, bool streaming)
{
    if (!streaming && cursor_has_run(cursor, length))
        copy_run(to, cursor_take(cursor, length).local, length);
    else
        cursor_gather_many(cursor, to, length, streaming);
}

static inline void cursor_scatter(struct cursor *cursor, const void *from, size_t length, bool streaming)
{
    if (!streaming && cursor_has_run(cursor, length))
        copy_run(cursor_take(cursor, length).local, from, length);
    else
        cursor_scatter_many(cursor, from, length, streaming);
}

#define COPY_VECTORS_MAX 256
/* Copies each from[i] to to[i], which has the same length. `count` is at most COPY_VECTORS_MAX. */
void copy_vectors(const struct iovec *to, const struct iovec *from, size_t count, bool streaming);
