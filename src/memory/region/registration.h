/* Registering our regions with ports. One that could take long goes on off the agent's lock, and until it has
 * ended the calls here return -EINPROGRESS. */
#pragma once
#include "memory/region/region.h"

/* To stop waiting, call list_remove on its node. */
struct registration_waiter {
    struct list node;
    void (*ended)(struct registration_waiter *waiter);
};

/* What waits for a registration that is in progress. */
struct registration_queues {
    struct list parked; /* transfers */
    struct list waiters;
};

struct registration {
    struct port *port;
    struct provider_memory *memory;
    struct pending_registration *pending;
    /* If it has failed. */
    int status;
    char *reason;
    uint64_t retry_at;
};

/* Registers the region with the port, unless that has been done. */
int region_register(xfer_region *region, struct port *port, struct provider_memory **memory);
/* The same, except that a recent failure is only reported again. */
int region_register_unless_failed(xfer_region *region, struct port *port, struct provider_memory **memory);

static inline int region_memory_for(xfer_region *region, struct port *port, struct provider_memory **memory)
{
    *memory = port->index < region->registration_count ? region->registrations[port->index].memory : NULL;
    return usually(*memory) ? 0 : region_register_unless_failed(region, port, memory);
}

/* Those that have not begun. A transfer that waits for one starts it again. */
void region_cancel_registrations(xfer_region *region);
bool region_is_being_registered(const xfer_region *region);
/* After -EINPROGRESS. */
struct registration_queues *region_registration_queues(const xfer_region *region, const struct port *port);
/* Its keys die. Nothing of ours may be using it, and its next use registers it again. */
void region_deregister(xfer_region *region);
