/* Prepared tables: spans of equal blocks, numbered from 0. */
#pragma once
#include "memory/region/region.h"

struct span {
    xfer_region *region;
    uint64_t offset, length, stride;
    uint32_t first, count; /* of its blocks */
};

struct xfer_table {
    xfer_agent *agent;
    struct handle_slot *slot;
    xfer_peer *peer;
    struct list node;
    uint32_t blocks;
    uint32_t blocks_per_span;   /* if that is the same for all, else 0 */
    uint64_t shortest, longest; /* of its blocks */
    size_t users;               /* its handle, and batches that go by indices */
    xfer_region **regions;      /* each once, from table_list_regions on */
    size_t region_count;
    struct resident *residents;
    size_t count;
    struct span spans[];
};

/* The blocks that a batch takes from one table. NULL indices mean 0, 1, 2 and so on. */
struct table_pick {
    xfer_table *table;
    const uint32_t *indices;
};

struct batch;

/* An empty table with room for `count` spans of this peer's regions, or with NULL of our own. On failure it
 * sets xfer_error(), and returns NULL. */
xfer_table *table_begin(xfer_agent *agent, xfer_peer *peer, size_t count);
/* Ignores given->region. */
int table_add(xfer_table *table, xfer_region *region, const xfer_span *given);
/* Gives its handle, or with a status destroys it. */
int table_end(xfer_table *table, int status, xfer_table **handle);
/* Closes its handle. */
void table_destroy(xfer_table *table);

static inline xfer_table *table_get(xfer_table *table)
{
    table->users++;
    return table;
}

void table_put(xfer_table *table);
/* Returns false if memory has run out. */
bool table_list_regions(xfer_table *table);
int table_add_blocks(struct batch *batch, const struct table_pick *local, const struct table_pick *remote,
                     uint32_t count);

/* `last` is any of its spans, at best that of the block before. */
static inline const struct span *table_span_of(const xfer_table *table, uint32_t block,
                                               const struct span *last)
{
    if (block - last->first < last->count)
        return last;
    if (table->blocks_per_span)
        return &table->spans[block / table->blocks_per_span];
    const struct span *span = table->spans;
    for (size_t left = table->count; left > 1; left -= left / 2)
        span += span[left / 2].first <= block ? left / 2 : 0;
    return span;
}
