#include "agent/objects/gpu_request.h"

void request_refuse_staging(xfer_request *request, const char *why)
{
    request_fail(
        request,
        fail(-ENOTSUP,
             "XFER_REQUIRE=gpudirect forbids copying GPU memory through the host, and with peer %s %s",
             request->result.peer->name, why));
}

int request_locate_pieces(xfer_request *request)
{
    struct gpus *gpus = &request->agent->gpus;
    for (size_t i = 0; gpus->driver && !leaves_gpus_to_nics(request->agent) && i < request->piece_count;
         i++) {
        struct piece *piece = &request->pieces[i];
        struct copier *copier;
        unsigned device = 0;
        int status = piece->length ? gpus->driver->locate(piece->local, piece->length, &device) : 0;
        if (status || (device && (status = gpus_copier(gpus, device, &copier))))
            return fail(status, "part %zu: %s", i, xfer_error());
        piece->device = device;
        request->flags |= device ? ON_GPU : 0;
    }
    return 0;
}

int gpu_event_check(xfer_agent *agent, const xfer_options *options, void **event)
{
    *event = NULL;
    if (!options->cuda_event)
        return 0;
    int status = gpus_require(&agent->gpus);
    if (!status)
        status = agent->gpus.driver->query_event(options->cuda_event);
    if (status != -EINPROGRESS)
        return status;
    *event = options->cuda_event;
    return 0;
}

static xfer_request *waiting_request(struct list *node)
{
    return CONTAINER(node, xfer_request, outgoing.node);
}

/* Whether an ordered request to the peer waits before this place. */
static bool is_behind_another(const xfer_peer *peer, struct list *place)
{
    for (struct list *node = place->prev; node != &peer->agent->awaiting_gpu; node = node->prev)
        if (waiting_request(node)->gpu_wait.ordered && waiting_request(node)->result.peer == peer)
            return true;
    return false;
}

/* Events are polled. One of our CUDA streams could wait for them, but every other copy on it would wait too.
 */
static bool poll_events(struct source *source)
{
    xfer_agent *agent = CONTAINER(source, xfer_agent, gpu_events);
    bool started = false;
    LIST_EACH (request, &agent->awaiting_gpu, xfer_request, outgoing.node) {
        if (request->gpu_wait.ordered && is_behind_another(request->result.peer, &request->outgoing.node))
            continue;
        int status = request->gpu_wait.event ? agent->gpus.driver->query_event(request->gpu_wait.event) : 0;
        if (status == -EINPROGRESS)
            continue;
        list_remove(&request->outgoing.node);
        started = true;
        if (status)
            request_fail(request, status);
        else
            request->gpu_wait.start(request);
    }
    return started;
}

static int arm_events(struct source *source)
{
    return list_empty(&CONTAINER(source, xfer_agent, gpu_events)->awaiting_gpu) ? 0 : -EBUSY;
}

void gpu_event_await(xfer_request *request, void *event, bool ordered, void (*start)(xfer_request *))
{
    xfer_agent *agent = request->agent;
    if (!event && !(ordered && is_behind_another(request->result.peer, &agent->awaiting_gpu))) {
        start(request);
        return;
    }
    request->gpu_wait = (struct gpu_wait){event, start, ordered};
    list_append(&agent->awaiting_gpu, &request->outgoing.node);
    if (!agent->gpu_events.poll) {
        agent->gpu_events = (struct source){.poll = poll_events, .arm = arm_events};
        list_append(&agent->loop.sources, &agent->gpu_events.node);
    }
    agent->loop.stirred = true;
}
