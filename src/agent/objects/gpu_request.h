/* What a request needs once there is a GPU: its copies, its staging, and a wait for the caller's event. */
#pragma once
#include "agent/objects/request.h"

/* With XFER_NIC_ONLY the driver is not asked about buffers, and copies nothing. */
static inline bool leaves_gpus_to_nics(const xfer_agent *agent)
{
    return agent->settings.flags & XFER_NIC_ONLY;
}

static inline bool uses_gpu_drivers(const xfer_agent *agent)
{
    return agent->gpus.kinds && !leaves_gpus_to_nics(agent);
}

/* With XFER_REQUIRE=gpudirect, GPU memory is never copied through the host's. */
static inline bool forbids_staging(const xfer_agent *agent)
{
    return agent->settings.required & REQUIRE_GPUDIRECT;
}

/* Once in the life of its memory. Each end of a request leaves these fields fit for the next. */
void request_init_gpu(xfer_request *request);
/* It has failed. */
void request_stop_gpu_work(xfer_request *request);
/* For one that has copies. Sets xfer_error() to why it has not ended. */
void request_explain_copies(const xfer_request *request);

/* Fails the request with -ENOTSUP. `why` says what would have had it staged. */
void request_refuse_staging(xfer_request *request, const char *why);

/* Gives each piece its device, and sets ON_GPU if any has one. */
void request_set_devices(xfer_request *request, const uint8_t *devices);
/* The kind of its first GPU piece, if it has one. */
xfer_memory request_memory(const xfer_request *request);

/* Sets request->gpu.staging, which reads from the request's cursor. `window` may be NULL. */
int request_open_staging(xfer_request *request, struct staging_window *window);
void request_close_staging(xfer_request *request);

/* Before a post is accepted. `memory` is that of its buffers. Sets *waits if the event is still to come. */
int gpu_event_check(xfer_request *request, void *event, xfer_memory memory, bool *waits);
/* After that has set *waits. Calls `start` once the event has happened, unless the request has failed. */
void gpu_event_await(xfer_request *request, void (*start)(xfer_request *));

static inline bool request_awaits_event(const xfer_request *request)
{
    return list_linked(&request->gpu.event_node);
}
