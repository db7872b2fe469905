/* What a request needs once there is a GPU driver: the devices of its parts, and a wait for an event. */
#pragma once
#include "agent/objects/request.h"
#include "memory/kind/staging.h"

static inline bool needs_gpu_care(const xfer_agent *agent, const xfer_options *options)
{
    return !usually(!options->cuda_event && (!agent->gpus.driver || (options->flags & XFER_HOST_MEMORY &&
                                                                     list_empty(&agent->awaiting_gpu))));
}

/* With XFER_NIC_ONLY the driver is not asked about buffers, and copies nothing. */
static inline bool leaves_gpus_to_nics(const xfer_agent *agent)
{
    return agent->settings.flags & XFER_NIC_ONLY;
}

/* With XFER_REQUIRE=gpudirect, GPU memory is never copied through the host's. */
static inline bool forbids_staging(const xfer_agent *agent)
{
    return agent->settings.required & REQUIRE_GPUDIRECT;
}

/* Fails the request with -ENOTSUP. `why` says what would have had it staged. */
void request_refuse_staging(xfer_request *request, const char *why);

/* Sets the device of each piece, and ON_GPU if any has one. */
int request_locate_pieces(xfer_request *request);

/* Before a post is accepted. Sets *event to the caller's if that is still to come, and otherwise to NULL. */
int gpu_event_check(xfer_agent *agent, const xfer_options *options, void **event);
/* Starts the request once its event, which may be NULL, has happened. Those that are `ordered` start in the
 * order posted to their peer. */
void gpu_event_await(xfer_request *request, void *event, bool ordered, void (*start)(xfer_request *));
