/* An agent: what every layer may use, and one part for each layer. The loop's lock guards all of it. */
#pragma once
#include "base/handle.h"
#include "base/process.h"
#include "memory/kind/staging.h"
#include "memory/region/state.h"
#include "message/state.h"
#include "transfer/state.h"
#include "transport/transports.h"
#include <string.h>

struct xfer_agent {
    unsigned generation; /* of the process that opened it */
    bool closing;
    struct gpus gpus;
    struct loop loop;

    xfer_request *spare_requests;
    xfer_request **request_blocks;
    size_t request_block_count;
    size_t requests; /* that are pending or held */
    struct piece *spare_pieces;
    size_t spare_piece_room;

    struct agent_messages messages;
    struct agent_regions regions;
    struct agent_transfers transfers;
    struct transports transports;

    struct list awaiting_gpu; /* requests that wait for the caller's GPU event */
    struct source gpu_events;

    struct list peers, unseen_peers, listeners, queues;
    struct map peers_by_incarnation, peers_by_name;
    uint64_t last_listener, last_peer;
    const xfer_peer *callback_peer; /* the one that the latest callback was given */

    struct control *control;
    struct source control_events;
    atomic_bool has_control_events;
    struct settings settings;
    void (*on_event)(void *context, const xfer_event *event);
    void *context;

    struct counters counters; /* of peers that have been freed, and of requests that had none */
};

static inline int agent_check_process(const xfer_agent *agent)
{
    if (agent->generation != process_generation)
        return fail(-ECHILD, "this handle was inherited through fork: open a new agent in the child");
    return 0;
}

/* Takes the lock, unless it fails. */
static inline int agent_enter(xfer_agent *agent)
{
    int status = agent_check_process(agent);
    if (!status)
        loop_lock(&agent->loop);
    return status;
}

static inline int agent_leave(xfer_agent *agent, int status)
{
    loop_unlock(&agent->loop);
    return status;
}

/* Finds a handle's object, and takes the lock of its agent, unless it fails. `object` points to a pointer of
 * the handle's type. */
static inline int handle_enter(const void *handle, const char *what, void *object)
{
    struct handle_slot *slot;
    void *agent;
    if (handle_find(handle, &slot, &agent)) {
        void *found = handle_slot_object(slot); /* now, since a load after the lock would wait for it */
        int status = agent_enter(agent);
        if (status)
            return status;
        if (usually(handle_of(slot) == handle)) { /* another thread may have closed it meanwhile */
            memcpy(object, &found, sizeof found);
            return 0;
        }
        agent_leave(agent, 0);
    }
    return handle_refuse(NULL, handle, what);
}

#define fail_null(what) fail(-EINVAL, "%s: %s is NULL", __func__, what)

static inline int check_flags(unsigned flags, unsigned allowed, const char *call)
{
    return flags & ~allowed ? fail(-EINVAL, "%s does not take the flags %#x", call, flags & ~allowed) : 0;
}
