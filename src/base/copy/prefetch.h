/* Software prefetch for a list of pieces. It runs ahead of a copy, so that the source is already in the
 * cache. */
#pragma once
#include "base/copy/pieces.h"
#include "base/copy/stream.h"

/* The first lines of this many pieces are prefetched together, so that their page-table walks overlap. */
#define PAGES_AT_ONCE 16

struct prefetcher {
    struct cursor at;
    /* The first piece whose first line has not been prefetched. */
    const struct piece *untouched;
};

/* Prefetches into the L2 cache only, which can have many more misses outstanding than L1. */
static inline void prefetch_line(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2);
}

static inline void prefetcher_advance(struct prefetcher *ahead, size_t length)
{
    while (length && !cursor_at_end(&ahead->at)) {
        if (ahead->untouched - ahead->at.piece < PAGES_AT_ONCE)
            for (int i = 0; i < PAGES_AT_ONCE && ahead->untouched < ahead->at.end; i++)
                prefetch_line((uintptr_t)ahead->untouched++->local);
        struct piece part = cursor_take(&ahead->at, length);
        uintptr_t start = (uintptr_t)part.local;
        for (uintptr_t line = start / LINE * LINE; line < start + part.length; line += LINE)
            prefetch_line(line);
        length -= part.length;
    }
}

static inline struct prefetcher prefetcher_start(struct cursor at, size_t lead)
{
    struct prefetcher ahead = {at, at.piece};
    prefetcher_advance(&ahead, lead);
    return ahead;
}
