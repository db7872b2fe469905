#include "transfer/atomic.h"

static const char *name_of(const struct update *update)
{
    return update->rights == RIGHTS ? "the atomic's word" : "the signal word";
}

static int refuse(const xfer_request *request, int status)
{
    const char *why = status == -EACCES    ? "the region's rights forbid it"
                      : status == -ERANGE  ? "it lies outside the region"
                      : status == -ENOTSUP ? "it is not host memory"
                      : status == -EINVAL  ? "its address is not a multiple of its width"
                                           : NULL;
    return fail(why ? status : -ESTALE, "%s, at offset %llu of peer %s, is refused: %s",
                name_of(&request->update), (unsigned long long)request->update.wire.offset,
                request->result.peer->name, why ? why : "no open region of the peer's holds it");
}

int update_aim(xfer_request *request, xfer_region *region, unsigned rights)
{
    struct update *update = &request->update;
    update->rights = rights;
    if (region->peer != request->result.peer)
        return fail(-EINVAL, "%s is not in a region of peer %s", name_of(update), request->result.peer->name);
    int status = (region->flags & rights) != rights                                ? -EACCES
                 : !region_covers(region, update->wire.offset, update->wire.width) ? -ERANGE
                 : region->memory != XFER_MEMORY_HOST                              ? -ENOTSUP
                 : (region->address + update->wire.offset) % update->wire.width    ? -EINVAL
                                                                                   : 0;
    if (status)
        return refuse(request, status);
    update->wire.region = region->id;
    update->region = region;
    update->sent = false;
    region->uses++;
    return 0;
}

static bool update_directly(xfer_peer *peer, xfer_request *request)
{
    struct update *update = &request->update;
    xfer_region *region = update->region;
    if (!peer->shm || !region->allocated || peer->agent->settings.rma == RMA_SERVED)
        return false;
    grant_ask(region);
    /* It must overtake neither an earlier update nor an abandoned write. */
    if (!region->mapping || peer->updates || peer->fences || !shm_access_begin(peer->shm))
        return false;
    uint64_t previous = word_update(region->mapping + update->wire.offset, &update->wire);
    shm_access_end(peer->shm);
    shm_ring_bell_if_unwatched(peer->shm);
    if (update->rights == RIGHTS) {
        request->result.previous = previous;
        request->result.method = "mapped";
    }
    return true;
}

static enum pumped pump(xfer_peer *peer, struct outgoing *outgoing)
{
    xfer_request *request = request_of(outgoing);
    struct update *update = &request->update;
    size_t length = sizeof(struct frame_atomic);
    if (update_directly(peer, request)) {
        update->updated(request);
        return PUMPED_ALL;
    }
    struct frame_atomic *frame = peer_reserve(peer, length, &length);
    if (!frame)
        return PUMPED_NONE;
    *frame =
        (struct frame_atomic){{.type = FRAME_ATOMIC, .flags = update->rights == RIGHTS ? 0 : FLAG_SIGNAL},
                              request->id,
                              update->wire};
    peer_commit(peer, length, NULL);
    peer->updates++;
    update->sent = true;
    if (update->rights == RIGHTS)
        request->result.method = peer->shm ? "ring" : "served";
    return PUMPED_ALL;
}

void update_start(xfer_request *request, void (*updated)(xfer_request *))
{
    request->update.updated = updated;
    request->outgoing.pump = pump;
    outbox_add(request->result.peer, QUEUE_ORDERED, &request->outgoing, true);
}

void on_update(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_atomic *asked = frame;
    bool is_signal = asked->head.flags & FLAG_SIGNAL;
    uint64_t previous = 0;
    (void)length;
    int status = word_serve(peer->agent, &asked->update, is_signal ? XFER_WRITE : RIGHTS, &previous);
    outbox_note(peer, (struct frame_head){.type = FRAME_ATOMIC_RESULT, .status = status}, asked->id,
                is_signal ? 0 : previous);
}

void on_updated(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_note *note = frame;
    xfer_request *request = request_find(peer->agent, note->id);
    (void)length;
    if (!peer->updates ||
        (request && (request->result.peer != peer || !request->update.region || !request->update.sent))) {
        peer_break_protocol(peer, "it answered an atomic that was not made");
        return;
    }
    peer->updates--;
    if (request && note->head.status) {
        request_fail(request, refuse(request, note->head.status));
    } else if (request) {
        request->result.previous = note->value;
        request->update.updated(request);
    }
}

static void finish_atomic(xfer_request *request)
{
    update_drop(request);
    flush_forget(request);
}

static const struct stage updating = {NULL, finish_atomic};

static void end_atomic(xfer_request *request)
{
    request->result.length = request->update.wire.width;
    request->result.peer->info.method = request->result.method;
    request_end(request);
}

static int post(xfer_region *remote, struct wire_atomic wire, const xfer_options *options,
                xfer_request **handle)
{
    xfer_peer *peer = remote->peer;
    if (peer->refusal)
        return peer_refuse(peer);
    xfer_request *request = request_create(peer->agent, peer, &updating);
    if (!request)
        return -ENOMEM;
    flush_track(request);
    request->update.wire = wire;
    int status = update_aim(request, remote, RIGHTS);
    if (status)
        return request_reject(request, status);
    request_accept(request, options, handle);
    update_start(request, end_atomic);
    return 0;
}

int xfer_atomic(xfer_region *remote, uint64_t offset, xfer_type type, xfer_op op, uint64_t operand,
                uint64_t expected, const xfer_options *options, xfer_request **request)
{
    xfer_options copy;
    if (!remote || !remote->peer)
        return fail(-EINVAL,
                    "the region of an atomic must be a peer's: to use your own, connect to yourself");
    uint32_t width = type == XFER_INT32 || type == XFER_UINT32   ? 4
                     : type == XFER_INT64 || type == XFER_UINT64 ? 8
                                                                 : 0;
    if (!width)
        return fail(-EINVAL, "an atomic's word is an integer of 32 or 64 bits, not of type %d", (int)type);
    if (!word_op_exists(op))
        return fail(-EINVAL, "%d is no atomic operation", (int)op);
    int status = options_read(&options, &copy, 0, "an atomic");
    if (!status &&
        (options->notice || options->signal || options->repeat || options->statuses || options->cuda_event))
        return fail(-EINVAL, "an atomic takes no notice, signal, repeat, statuses or cuda_event");
    xfer_agent *agent = remote->agent;
    if (status || (status = agent_enter(agent)))
        return status;
    struct wire_atomic wire = {0, offset, operand, expected, (uint32_t)op, width};
    return agent_leave(agent, post(remote, wire, options, request));
}
