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
    uint32_t blocks_per_span; /* if that is the same for all, else 0 */
    size_t count;
    struct span spans[];
};

/* An empty table with room for `count` spans of this peer's regions, or with NULL of our own. On failure it
 * sets xfer_error(), and returns NULL. */
xfer_table *table_begin(xfer_agent *agent, xfer_peer *peer, size_t count);
/* Ignores given->region. */
int table_add(xfer_table *table, xfer_region *region, const xfer_span *given);
/* Gives its handle, or with a status destroys it. */
int table_end(xfer_table *table, int status, xfer_table **handle);
void table_destroy(xfer_table *table);
