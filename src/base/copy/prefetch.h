/* Runs ahead of a copy, and has its source on the way from memory by the time that it is needed. */
#pragma once
#include "base/copy/pieces.h"
#include "base/copy/stream.h"

/* The walks of the page tables overlap only if they start together. */
#define PAGES_AT_ONCE 16

struct scout {
    struct cursor at;
    const struct piece *untouched;
};

/* Only as far as the second level, which can wait for many more lines than the first. */
static inline void scout_line(uintptr_t address)
{
    __builtin_prefetch((const void *)address, 0, 2);
}

static inline void scout_advance(struct scout *scout, size_t length)
{
    while (length && !cursor_at_end(&scout->at)) {
        if (scout->untouched - scout->at.piece < PAGES_AT_ONCE)
            for (int i = 0; i < PAGES_AT_ONCE && scout->untouched < scout->at.end; i++)
                scout_line((uintptr_t)scout->untouched++->local);
        struct piece part = cursor_take(&scout->at, length);
        uintptr_t start = (uintptr_t)part.local;
        for (uintptr_t line = start / LINE * LINE; line < start + part.length; line += LINE)
            scout_line(line);
        length -= part.length;
    }
}

static inline struct scout scout_start(struct cursor at, size_t lead)
{
    struct scout scout = {at, at.piece};
    scout_advance(&scout, lead);
    return scout;
}
