#include "transfer/ipc/ipc.h"
#include <stdlib.h>

/* The regions in one copy, if they are found by raw addresses. */
#define UNLISTED_REGIONS 256

struct ipc_copy *ipc_copy_create(xfer_request *request, unsigned device, size_t entries, size_t regions)
{
    xfer_agent *agent = request->agent;
    struct ipc_copy *copy = malloc(sizeof *copy + regions * sizeof(struct views *));
    if (!copy)
        return fail(NULL, "out of memory");
    *copy = (struct ipc_copy){.request = request,
                              .start = request->cursor,
                              .stamp = ++agent->transfers.ipc_copies,
                              .held_room = regions};
    if (!gpu_copy_init(&copy->copy, &agent->gpus, device, GPU_TO_GPU, entries, 0))
        return copy;
    free(copy);
    return NULL;
}

void ipc_copy_free(struct ipc_copy *copy)
{
    while (copy->held_count)
        views_put(copy->held[--copy->held_count]);
    gpu_copy_destroy(&copy->copy);
    free(copy);
}

bool ipc_copy_hold(struct ipc_copy *copy, struct views *views)
{
    if (views->stamp == copy->stamp)
        return true;
    if (copy->held_count == copy->held_room)
        return false;
    views->stamp = copy->stamp;
    views->users++;
    copy->held[copy->held_count++] = views;
    return true;
}

static void copy_ended(struct gpu_copy *ended, int status)
{
    struct ipc_copy *copy = CONTAINER(ended, struct ipc_copy, copy);
    xfer_request *request = copy->request;
    /* A sender that cancels does not wait for our access to end, and may have reused its buffer. */
    bool undisturbed = gpu_access_end(request->result.peer) && !rendezvous_may_be_cancelled(request);
    if (request->transfer.rendezvous.id && !undisturbed && !status && !request->result.status)
        transfer_repeat(request, copy->start);
    ipc_copy_free(copy);
}

void ipc_copy_start(struct ipc_copy *copy)
{
    xfer_request *request = copy->request;
    request->gpu.resume = transfer_resume;
    gpu_access_begin(request->result.peer);
    gpu_copy_start(&copy->copy, &request->gpu.copies, copy_ended);
}

/* GPUs of two hosts can map each other too, where one NVLink fabric joins them. */
static bool open_peer(xfer_peer *peer)
{
    return uses_gpu_drivers(peer->agent);
}

static bool suits(const xfer_request *request)
{
    const struct transfer *transfer = &request->transfer;
    if (!(request->flags & ON_GPU))
        return false;
    if (transfer->rendezvous.id)
        return transfer->rendezvous.memory == request_memory(request) && transfer->rendezvous.address &&
               as_shm(request->result.peer->transport);
    unsigned device = request->piece_count ? request->pieces->device : 0;
    for (size_t i = 0; i < transfer->region_count; i++) {
        const xfer_region *region = transfer->regions[i];
        if (region->peer ? region->id && !region_may_be_viewed(region, device) : !region->device)
            return false;
    }
    return true;
}

void ipc_prepare_signal(xfer_request *request, unsigned device)
{
    xfer_region *word = request->atomic.region;
    request->gpu.device = device;
    if (!word || word->memory == XFER_MEMORY_HOST)
        return;
    grant_request(word);
    if (word->grant.state == GRANT_HELD)
        region_view(word, device);
}

/* Takes pieces from the cursor while they can be copied. If it takes none, the result says why. */
static struct granted list_copies(xfer_request *request, struct ipc_copy *list)
{
    struct gpu_copy *copy = &list->copy;
    struct memory_submission *submission = &copy->submission;
    struct cursor *cursor = &request->cursor;
    const xfer_region *region = NULL;
    uint64_t base = 0;
    bool write = request->transfer.write;
    while (!cursor_at_end(cursor) && submission->count < copy->room && submission->length < IPC_SLICE &&
           cursor->piece->device == copy->device) {
        struct granted found = grant_find(request, cursor->piece);
        if (!found.region)
            return found;
        if (found.region != region) {
            struct view *view = region_view(found.region, copy->device);
            if (!view || view->state == VIEW_OPENING)
                return (struct granted){.park_on = view ? &view->waiting : NULL};
            if (!ipc_copy_hold(list, view->views))
                break;
            region = found.region;
            base = view->address;
            submission->foreign |= view->foreign;
        }
        uint64_t theirs = base + found.offset + cursor->offset;
        struct piece part = cursor_take(cursor, IPC_SLICE - submission->length);
        uint64_t ours = (uintptr_t)part.local;
        if (part.length)
            gpu_copy_add(copy, write ? theirs : ours, write ? ours : theirs, part.length);
    }
    return (struct granted){0};
}

/* Returns whether the cursor has moved. */
static bool start_copy(xfer_request *request, struct granted *missing)
{
    struct cursor from = request->cursor;
    size_t pieces = MIN((size_t)(from.end - from.piece), SLOT_COPIES);
    size_t regions = MIN(pieces, MAX(request->transfer.region_count, UNLISTED_REGIONS));
    struct ipc_copy *copy =
        from.piece->device ? ipc_copy_create(request, from.piece->device, pieces, regions) : NULL;
    if (!copy)
        return false;
    *missing = list_copies(request, copy);
    if (copy->copy.submission.count)
        ipc_copy_start(copy);
    else
        ipc_copy_free(copy);
    return request->cursor.piece != from.piece || request->cursor.offset != from.offset;
}

static enum step step(xfer_peer *peer, xfer_request *request)
{
    const struct shm_link *link = as_shm(peer->transport);
    struct granted missing = {0};
    bool allowed = gpu_access_begin(peer) && !rendezvous_may_be_cancelled(request);
    if (allowed)
        ipc_prepare_signal(request, request->cursor.piece->device);
    bool moved = allowed && start_copy(request, &missing);
    gpu_access_end(peer);
    if (moved)
        return transfer_stepped(request);
    return allowed ? grant_await_or_fall_back(request, missing)
                   : grant_copy_failed(request, request->cursor, link && shm_revocation_is_unread(link));
}

/* A peer keeps the GPU memory that it has opened until a revocation, so the buffer must lie in a region. */
static bool can_expose(const xfer_request *send)
{
    return send->flags & ON_GPU && as_shm(send->result.peer->transport) &&
           region_covering(send->agent, (uintptr_t)send->pieces->local, send->send.length, XFER_READ);
}

static void signal_applied(xfer_request *request)
{
    const xfer_peer *peer = request->result.peer;
    if (peer->status)
        request_fail(request, peer_refuse(peer));
    else
        request->atomic.applied(request);
}

static bool start_signal(xfer_request *request)
{
    const struct wire_atomic *wire = &request->atomic.wire;
    unsigned device = request->gpu.device;
    bool adds = wire->op == XFER_SUM;
    const struct view *view = region_view(request->atomic.region, device);
    if (!view || view->state != VIEW_OPEN || view->foreign ||
        (adds && !(view->has_atomics && gpus_have_kernels(&request->agent->gpus, device))))
        return false;
    struct ipc_copy *copy = ipc_copy_create(request, device, 0, 1);
    if (!copy)
        return false;
    copy->copy.submission.signal = (struct memory_signal){view->address + wire->offset, wire->operand, adds};
    ipc_copy_hold(copy, view->views);
    ipc_copy_start(copy);
    request->gpu.resume = signal_applied;
    /* A notice may wait for ever, so a cancel or a deadline must still count. */
    request->gpu.is_all_that_is_left = !request->batch.notice;
    return true;
}

/* The GPU that moved the data changes the word. It has a submission of its own, since a transfer that fails
 * while its last copy runs must not signal. */
static int apply_atomic(xfer_peer *peer, xfer_request *request)
{
    const xfer_region *word = request->atomic.region;
    if (word->memory == XFER_MEMORY_HOST || word->grant.state != GRANT_HELD ||
        request->result.method != method_names[METHOD_IPC])
        return -ENOTSUP;
    bool started = gpu_access_begin(peer) && start_signal(request);
    gpu_access_end(peer);
    return started ? -EINPROGRESS : -ENOTSUP;
}

const struct method ipc_method = {.name = method_names[METHOD_IPC],
                                  .open = open_peer,
                                  .suits = suits,
                                  .start = grants_request_all,
                                  .step = step,
                                  .can_expose = can_expose,
                                  .apply_atomic = apply_atomic,
                                  .is_ready_to_grant = share_is_ready,
                                  .give_grant = share_give,
                                  .take_grant = views_take,
                                  .drop_grant = views_drop};
