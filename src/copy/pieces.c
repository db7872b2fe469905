#include "copy/pieces.h"
#include "copy/stream.h"
#include <string.h>
#include <sys/param.h>

/* The hardware cannot foresee a jump to the next piece, and needs some lines to notice a run. */
#define AHEAD 4
#define AHEAD_BYTES 512

static inline void prefetch(const char *address, size_t length)
{
    for (size_t at = 0; at < MIN(length, AHEAD_BYTES); at += 64)
        __builtin_prefetch(address + at);
}

static inline void copy(void *to, const void *from, size_t length, bool streaming)
{
    if (streaming)
        stream_copy(to, from, length);
    else if (length)
        memcpy(to, from, length);
}

void cursor_skip(struct cursor *cursor, uint64_t length)
{
    while (length)
        length -= cursor_take(cursor, length).length;
}

void cursor_gather_many(struct cursor *cursor, void *to, size_t length)
{
    struct cursor at = *cursor;
    for (size_t done = 0; done < length;) {
        if (at.end - at.piece > AHEAD)
            prefetch(at.piece[AHEAD].local, at.piece[AHEAD].length);
        struct piece part = cursor_take(&at, length - done);
        copy((char *)to + done, part.local, part.length, false);
        done += part.length;
    }
    *cursor = at;
}

void cursor_scatter_many(struct cursor *cursor, const void *from, size_t length, bool streaming)
{
    struct cursor at = *cursor;
    for (size_t done = 0; done < length;) {
        if (!streaming && at.end - at.piece > AHEAD)
            prefetch(at.piece[AHEAD].local, at.piece[AHEAD].length);
        struct piece part = cursor_take(&at, length - done);
        copy(part.local, (const char *)from + done, part.length, streaming);
        done += part.length;
    }
    if (streaming)
        stream_fence();
    *cursor = at;
}

void copy_vectors(const struct iovec *to, const struct iovec *from, size_t count, bool streaming)
{
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count) {
            prefetch(from[i + AHEAD].iov_base, from[i + AHEAD].iov_len);
            if (!streaming)
                prefetch(to[i + AHEAD].iov_base, to[i + AHEAD].iov_len);
        }
        copy(to[i].iov_base, from[i].iov_base, to[i].iov_len, streaming);
    }
    if (streaming)
        stream_fence();
}
