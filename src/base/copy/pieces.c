#include "base/copy/pieces.h"
#include "base/copy/prefetch.h"
#include "base/copy/stream.h"
#include "base/limits.h"
#include <stdalign.h>
#include <string.h>
#include <sys/param.h>

/* Prefetch the start of the piece that is AHEAD pieces on. The CPU's own prefetcher cannot predict a jump to
 * the next piece, and needs several cache lines to notice a sequential run. */
#define AHEAD 4
#define AHEAD_BYTES 512

static inline void prefetch(const char *address, size_t length)
{
    for (size_t at = 0; at < MIN(length, AHEAD_BYTES); at += LINE)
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

static inline void gather(struct cursor *at, char *to, size_t length)
{
    for (size_t done = 0; done < length;) {
        struct piece part = cursor_take(at, length - done);
        copy(to + done, part.local, part.length, false);
        done += part.length;
    }
}

/* The length of the next block to copy. Every block but the last ends on a cache line's boundary. */
static inline size_t block_at(const char *to, size_t left)
{
    return MIN(left, COPY_BLOCK - (uintptr_t)to % LINE);
}

void cursor_gather_many(struct cursor *cursor, void *to, size_t length, bool streaming)
{
    /* Short pieces are gathered here first, since streaming stores work only on whole cache lines. */
    alignas(LINE) char block[COPY_BLOCK];
    struct cursor at = *cursor;
    struct prefetcher ahead = prefetcher_start(at, MIN(length, COPY_LEAD));
    for (size_t done = 0, step; done < length; done += step) {
        char *out = (char *)to + done;
        step = block_at(out, length - done);
        if (length > COPY_LEAD)
            prefetcher_advance(&ahead, step);
        if (!streaming) {
            gather(&at, out, step);
        } else if (cursor_has_run(&at, step)) {
            stream_copy(out, cursor_take(&at, step).local, step);
        } else {
            gather(&at, block, step);
            stream_copy(out, block, step);
        }
    }
    if (streaming)
        stream_fence();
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

static void stream_vectors(const struct iovec *to, const struct iovec *from, size_t count)
{
    struct piece sources[COPY_VECTORS_MAX];
    for (size_t i = 0; i < count; i++)
        sources[i] = (struct piece){.local = from[i].iov_base, .length = from[i].iov_len};
    struct prefetcher ahead = prefetcher_start(cursor_over(sources, count), COPY_LEAD);
    for (size_t i = 0; i < count; i++) {
        for (size_t done = 0, step; done < sources[i].length; done += step) {
            char *out = (char *)to[i].iov_base + done;
            step = block_at(out, sources[i].length - done);
            prefetcher_advance(&ahead, step);
            stream_copy(out, sources[i].local + done, step);
        }
    }
    stream_fence();
}

void copy_vectors(const struct iovec *to, const struct iovec *from, size_t count, bool streaming)
{
    if (streaming) {
        stream_vectors(to, from, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        if (i + AHEAD < count) {
            prefetch(from[i + AHEAD].iov_base, from[i + AHEAD].iov_len);
            prefetch(to[i + AHEAD].iov_base, to[i + AHEAD].iov_len);
        }
        copy(to[i].iov_base, from[i].iov_base, to[i].iov_len, false);
    }
}
