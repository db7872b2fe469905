/* An agent's access to GPUs. A driver can hold up any call, so the agent's lock is held across none but the
 * query of an event. Copies go through copy.h, and other calls through gpus_call. */
#pragma once
#include "base/error.h"
#include "base/loop/offload.h"
#include "memory/kind/kinds.h"

struct gpus {
    unsigned kinds, allowed; /* a bit for each xfer_memory: whose driver is loaded, and XFER_MEMORY_KINDS */
    struct loop *loop;
    struct source source;
    struct offloads offloads;
    size_t calls, frees;    /* that have not ended. The second are among the first */
    struct list calls_made; /* on this thread, for lack of another, and not yet reported */
    struct list copies;     /* all that have not ended, oldest first */
    uint64_t copies_added;

    struct lock lock; /* guards the rest, which the copiers' threads use too */
    struct copier *copiers;
    struct list ended_copies;
    atomic_bool any_ended;
};

/* Embed it in what the call needs. */
struct gpu_call {
    int (*run)(struct gpu_call *call); /* on another thread */
    /* Afterwards, from a pass, with xfer_error() as `run` left it. */
    void (*ended)(struct gpu_call *call, int status);
    bool only_tidies; /* no transfer waits for it, so it must not take every thread */

    struct offload offload;
    struct gpus *gpus;
    int status;
    char reason[ERROR_MAX];
};

void gpus_open(struct gpus *gpus, struct loop *loop, unsigned allowed);
/* No copy is left. It waits for the calls. */
void gpus_close(struct gpus *gpus);

/* These two need no lock. The first fails with the reason unless the agent has this kind's driver. */
int gpus_require(const struct gpus *gpus, xfer_memory kind);
int gpus_locate(const struct gpus *gpus, const void *address, uint64_t length, unsigned *device);

void gpus_call(struct gpus *gpus, struct gpu_call *call);
/* Has each pass look for what has ended. */
void gpus_join_loop(struct gpus *gpus);

static inline bool gpus_are_idle(const struct gpus *gpus)
{
    return !gpus->calls && list_empty(&gpus->copies);
}

/* For when they are not. Says what is being waited for, and returns -EBUSY. */
int gpus_refuse_close(const struct gpus *gpus);
