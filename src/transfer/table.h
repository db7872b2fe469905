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
    xfer_peer *peer;
    struct list node;
    uint32_t blocks;
    uint32_t blocks_per_span; /* if that is the same for all, else 0 */
    size_t count;
    struct span spans[];
};

/* With the lock held. */
int table_create(xfer_agent *agent, const xfer_span *spans, size_t count, xfer_table **table);
void table_destroy(xfer_table *table);
