/* An agent's access to GPU memory: the driver, and a queue of copies for each device that it has used. */
#pragma once
#include "module/memory.h"

/* What one slot of a device's queue is being used for. */
struct slot_use {
    bool busy;
    /* For bytes that were read ahead: the reader's id (0 if none), and the range in its pieces that is
     * left. */
    uint64_t reader;
    struct mark {
        const struct piece *piece;
        uint64_t offset;
    } at, end;
    size_t taken, length;
    bool followed; /* the read-ahead of the next bytes has started */
};

/* An agent's queue of copies on one device. */
struct copier {
    struct copier *next;
    const struct memory_kind *driver;
    unsigned device, turn;
    bool broken;
    struct memory_queue *queue;
    struct slot_use uses[QUEUE_SLOTS];
};

struct gpus {
    const struct memory_kind *driver; /* NULL if this host has none */
    struct copier *copiers;
    uint64_t readers;
};

void gpus_open(struct gpus *gpus, unsigned kinds);
void gpus_close(struct gpus *gpus);
/* Returns 0 if there is a driver, and otherwise fails with the reason. */
int gpus_require(const struct gpus *gpus);
/* Opens the device's queue on first use. */
int gpus_copier(struct gpus *gpus, unsigned device, struct copier **copier);
/* Waits for every copy that was started. */
int gpus_settle(struct gpus *gpus);

/* Takes the least recently taken slot other than `keep`, waits until it is free, and returns its number. */
int copier_take_slot(struct copier *copier, const struct slot_use *keep);
int copier_submit(struct copier *copier, int slot, size_t count, bool foreign);
int copier_wait(struct copier *copier, int slot);
