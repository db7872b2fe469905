#include "transfer/atomic.h"
#include "transfer/fence.h"

static const char *name_of(const struct atomic *atomic)
{
    return atomic->rights == RIGHTS ? "the atomic's word" : "the signal word";
}

static int refuse(const xfer_request *request, int status)
{
    if (status == -EIO)
        return fail(-EIO, "peer %s could not change the signal word in its GPU memory",
                    request->result.peer->name);
    const char *why = status == -EACCES    ? "the region's rights forbid it"
                      : status == -ERANGE  ? "it lies outside the region"
                      : status == -ENOTSUP ? "it is not host memory"
                      : status == -EINVAL  ? "its address is not a multiple of its width"
                                           : NULL;
    return fail(why ? status : -ESTALE, "%s, at offset %llu of peer %s, is refused: %s",
                name_of(&request->atomic), (unsigned long long)request->atomic.wire.offset,
                request->result.peer->name, why ? why : "no open region of the peer's holds it");
}

int atomic_check(xfer_request *request, xfer_region *region, unsigned rights)
{
    struct atomic *atomic = &request->atomic;
    atomic->rights = rights;
    if (region->peer != request->result.peer)
        return fail(-EINVAL, "%s is not in a region of peer %s", name_of(atomic), request->result.peer->name);
    int status = (region->flags & rights) != rights                                ? -EACCES
                 : !region_covers(region, atomic->wire.offset, atomic->wire.width) ? -ERANGE
                 : region->memory != XFER_MEMORY_HOST && rights == RIGHTS          ? -ENOTSUP
                 : (region->address + atomic->wire.offset) % atomic->wire.width    ? -EINVAL
                                                                                   : 0;
    if (status)
        return refuse(request, status);
    atomic->wire.region = region->id;
    atomic->region = region;
    atomic->state = ATOMIC_CHECKED;
    region->uses++;
    return 0;
}

/* It must overtake neither an earlier atomic nor an abandoned write. */
static int apply_without_frame(xfer_peer *peer, xfer_request *request)
{
    if (peer->transfers.atomics_sent || fence_is_pending(peer))
        return -ENOTSUP;
    int status = -ENOTSUP;
    EACH_METHOD (method, peer, apply_atomic)
        if (status == -ENOTSUP)
            status = method->apply_atomic(peer, request);
    return status;
}

static void set_state(xfer_request *request, enum atomic_state state)
{
    size_t *queued = &request->result.peer->transfers.atomics_queued;
    *queued = *queued - (request->atomic.state == ATOMIC_QUEUED) + (state == ATOMIC_QUEUED);
    request->atomic.state = state;
}

static enum step step(xfer_peer *peer, struct outgoing *outgoing)
{
    xfer_request *request = request_of(outgoing);
    struct atomic *atomic = &request->atomic;
    size_t length = sizeof(struct frame_atomic);
    int status = apply_without_frame(peer, request);
    if (!status || status == -EINPROGRESS) {
        set_state(request, ATOMIC_CHECKED);
        if (!status)
            atomic->applied(request);
        return STEP_DONE;
    }
    /* After -EAGAIN it keeps its place among the atomics, and reading the revocation runs the queue again. */
    struct frame_atomic *frame = status == -EAGAIN ? NULL : peer_reserve(peer, length, &length);
    if (!frame)
        return STEP_NO_ROOM;
    *frame =
        (struct frame_atomic){{.type = FRAME_ATOMIC, .flags = atomic->rights == RIGHTS ? 0 : FLAG_SIGNAL},
                              request->id,
                              atomic->wire};
    peer_commit(peer, length, NULL);
    peer->transfers.atomics_sent++;
    set_state(request, ATOMIC_SENT);
    if (atomic->rights == RIGHTS)
        request->result.method = peer->transport->kind->packed_name;
    return STEP_DONE;
}

void atomic_start(xfer_request *request, void (*applied)(xfer_request *))
{
    xfer_peer *peer = request->result.peer;
    /* One that needs no frame does not queue behind messages that wait for room. */
    int status = peer->transfers.atomics_queued ? -EAGAIN : apply_without_frame(peer, request);
    request->atomic.applied = applied;
    if (!status)
        applied(request);
    if (!status || status == -EINPROGRESS)
        return;
    set_state(request, ATOMIC_QUEUED);
    request->outgoing.step = step;
    outbox_add(peer, QUEUE_ORDERED, &request->outgoing, true);
}

void atomic_drop(xfer_request *request)
{
    set_state(request, ATOMIC_CHECKED);
    region_put(request->atomic.region);
    request->atomic.region = NULL;
}

void on_atomic(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_atomic *received = frame;
    bool is_signal = received->head.flags & FLAG_SIGNAL;
    uint64_t previous = 0;
    (void)length;
    int status = word_serve(peer->agent, &received->atomic, is_signal ? XFER_WRITE : RIGHTS, &previous);
    if (status == -ENOTSUP && is_signal &&
        (status = gpu_signal_serve(peer, received->id, &received->atomic)) == -EINPROGRESS)
        return;
    if (status)
        count_failure(&peer->counters, REFUSED_ACCESS, status);
    else if (!is_signal)
        count_served(peer, COUNT_ATOMIC_AS_OWNER, received->atomic.width, true);
    peer_send_note(peer, (struct frame_head){.type = FRAME_ATOMIC_RESULT, .status = status}, received->id,
                   is_signal ? 0 : previous);
}

void on_atomic_result(xfer_peer *peer, const struct frame_note *note)
{
    xfer_request *request = request_find(peer->agent, note->id);
    if (!peer->transfers.atomics_sent ||
        (request &&
         (request->result.peer != peer || !request->atomic.region || request->atomic.state != ATOMIC_SENT))) {
        peer_break_protocol(peer, "it gave the result of an atomic that was not made");
        return;
    }
    peer->transfers.atomics_sent--;
    if (request && note->head.status) {
        request_fail(request, refuse(request, note->head.status));
    } else if (request) {
        request->result.previous = note->value;
        request->atomic.applied(request);
    }
}

static void finish_atomic(xfer_request *request)
{
    if (request->atomic.region)
        atomic_drop(request);
    flush_forget(request);
}

static const struct stage applying = {NULL, finish_atomic};

static void end_atomic(xfer_request *request)
{
    xfer_result *result = &request->result;
    result->length = request->atomic.wire.width;
    result->peer->info.method = result->method;
    count_moved(&result->peer->counters, COUNT_ATOMIC, result->method, result->length);
    request_end(request);
}

static int post(xfer_region *remote, struct wire_atomic wire, const xfer_options *options,
                xfer_request **handle)
{
    xfer_peer *peer = remote->peer;
    if (!peer)
        return fail(-EINVAL,
                    "the region of an atomic must be a peer's: to use your own, connect to yourself");
    if (peer->refusal)
        return peer_refuse(peer);
    xfer_request *request = request_create(peer->agent, peer, &applying);
    if (!request)
        return -ENOMEM;
    flush_track(request);
    request->atomic.wire = wire;
    int status = atomic_check(request, remote, RIGHTS);
    if (status)
        return request_reject(request, status);
    request_accept(request, options, handle);
    atomic_start(request, end_atomic);
    return 0;
}

int xfer_atomic(xfer_region *handle, uint64_t offset, xfer_type type, xfer_op op, uint64_t operand,
                uint64_t expected, const xfer_options *options, xfer_request **request)
{
    xfer_options copy;
    xfer_region *remote;
    bool real = type == XFER_FLOAT || type == XFER_DOUBLE;
    uint32_t width = type == XFER_INT32 || type == XFER_UINT32 || type == XFER_FLOAT    ? 4
                     : type == XFER_INT64 || type == XFER_UINT64 || type == XFER_DOUBLE ? 8
                                                                                        : 0;
    if (!width)
        return fail(-EINVAL, "an atomic's word is a number of 32 or 64 bits, not of type %d", (int)type);
    if (!word_op_is_public(op) || (real && op >= XFER_AND && op <= XFER_XOR))
        return fail(-EINVAL, "%d is no atomic operation%s", (int)op,
                    real ? " on floating-point numbers" : "");
    int status = options_read(&options, &copy, 0, "an atomic");
    if (!status &&
        (options->notice || options->signal || options->repeat || options->statuses || options->cuda_event))
        return fail(-EINVAL, "an atomic takes no notice, signal, repeat, statuses or cuda_event");
    if (status || (status = handle_enter(handle, "the region of an atomic", &remote)))
        return status;
    xfer_agent *agent = remote->agent;
    struct wire_atomic wire = {
        0, offset, operand, expected, real && op == XFER_SUM ? WORD_REAL_SUM : (uint32_t)op, width};
    return agent_leave(agent, post(remote, wire, options, request));
}
