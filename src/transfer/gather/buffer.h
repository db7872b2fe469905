/* Gather buffers: GPU memory that NICs can reach, in which a slice's pieces lie side by side. An agent's
 * peers share a few on each device, which are allocated when first needed and kept until it closes.
 *
 * Sources and sinks have separate pools. A source waits for its peer's sink, so two agents whose buffers were
 * all sources would wait for each other. */
#pragma once
#include "transfer/method.h"

struct gather_buffer {
    struct list node;
    struct gather_pool *pool;
    xfer_region *region;
    void *memory;
    struct gpu_call allocation;
};

/* To stop waiting, call list_remove on its node. */
struct buffer_waiter {
    struct list node;
    /* From a pass. NULL means that there is no memory for one, or that other peers keep them all. */
    void (*got)(struct buffer_waiter *waiter, struct gather_buffer *buffer);
};

/* Fails only for lack of memory. */
int gather_buffer_await(xfer_agent *agent, unsigned device, bool is_source, struct buffer_waiter *waiter);
void gather_buffer_return(struct gather_buffer *buffer);
