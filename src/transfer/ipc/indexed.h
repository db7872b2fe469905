/* Batches by indices. Both tables are resident on the GPU, which finds each block itself. So a post only
 * checks and copies the indices, and makes no pieces unless it has to fall back on them. */
#pragma once
#include "transfer/batch.h"
#include "transfer/table.h"

/* A table's spans in one device's memory, with the addresses at which that device reaches them. */
struct resident {
    struct resident *next;
    struct gpus *gpus;
    unsigned device;
    enum resident_state { RESIDENT_UPLOADING, RESIDENT_READY, RESIDENT_FAILED } state;
    struct memory_table table;
    struct list waiting; /* transfers, while it is uploaded */

    bool dropped;
    struct memory_span *spans; /* on the host, until they are on their way */
    struct gpu_call call;
    struct copy_group copies;
    unsigned pending;
    struct staging staging;
};

/* NULL if there is none yet. */
struct resident *resident_find(const xfer_table *table, unsigned device);
/* Starts the upload. A peer's regions must have open views, during an access. NULL if memory has run out. */
struct resident *resident_create(xfer_table *table, unsigned device);
void residents_drop(xfer_table *table);

/* Takes the entries into a batch that has none yet, and returns true, if they are all valid and can go this
 * way. Then start it with indexed_start. */
bool indexed_take(struct batch *batch, const struct table_pick *local, const struct table_pick *remote,
                  uint32_t count);
void indexed_start(xfer_request *request);
/* Does nothing for any other transfer. */
void indexed_drop(xfer_request *request);
