#include "agent/objects/gpu.h"

int request_locate_pieces(xfer_request *request)
{
    struct gpus *gpus = &request->agent->gpus;
    for (size_t i = 0; gpus->driver && i < request->piece_count; i++) {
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

int gate_check(xfer_agent *agent, const xfer_options *options, void **event)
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

static xfer_request *gated_request(struct list *node)
{
    return CONTAINER(node, xfer_request, outgoing.node);
}

/* Whether an ordered request to the peer waits before this place. */
static bool is_behind_another(const xfer_peer *peer, struct list *place)
{
    for (struct list *node = place->prev; node != &peer->agent->gated; node = node->prev)
        if (gated_request(node)->gate.ordered && gated_request(node)->result.peer == peer)
            return true;
    return false;
}

/* A stream of ours could wait for the event, but every other copy on it would then wait too. */
static bool poll_gates(struct source *source)
{
    xfer_agent *agent = CONTAINER(source, xfer_agent, gates);
    bool opened = false;
    LIST_EACH (request, &agent->gated, xfer_request, outgoing.node) {
        if (request->gate.ordered && is_behind_another(request->result.peer, &request->outgoing.node))
            continue;
        int status = request->gate.event ? agent->gpus.driver->query_event(request->gate.event) : 0;
        if (status == -EINPROGRESS)
            continue;
        list_remove(&request->outgoing.node);
        opened = true;
        if (status)
            request_fail(request, status);
        else
            request->gate.start(request);
    }
    return opened;
}

static int arm_gates(struct source *source)
{
    return list_empty(&CONTAINER(source, xfer_agent, gates)->gated) ? 0 : -EBUSY;
}

void gate_pass(xfer_request *request, void *event, bool ordered, void (*start)(xfer_request *))
{
    xfer_agent *agent = request->agent;
    if (!event && !(ordered && is_behind_another(request->result.peer, &agent->gated))) {
        start(request);
        return;
    }
    request->gate = (struct gate){event, start, ordered};
    list_append(&agent->gated, &request->outgoing.node);
    if (!agent->gates.poll) {
        agent->gates = (struct source){.poll = poll_gates, .arm = arm_gates};
        list_append(&agent->loop.sources, &agent->gates.node);
    }
    agent->loop.stirred = true;
}

void peer_commit_nothing(xfer_peer *peer, void *frame)
{
    *(struct frame_note *)frame = (struct frame_note){.head.type = FRAME_CREDIT};
    peer_commit(peer, sizeof(struct frame_note), NULL);
}
