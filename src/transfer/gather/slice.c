/* A slice at either end, from its list to its last frame. */
#include "transfer/gather/gather.h"
#include "transfer/gpu_peer.h"
#include "transfer/grant.h"
#include <stdlib.h>

static void serving_copy_ended(struct copy_group *group, int status)
{
    (void)status;
    gpu_peer_review(CONTAINER(group, struct peer_gather, copies)->peer);
}

static struct peer_gather *gather_of(xfer_peer *peer)
{
    struct peer_gather *gather = peer->transfers.gather;
    if (gather || !(gather = malloc(sizeof *gather)))
        return gather;
    *gather = (struct peer_gather){.peer = peer};
    list_init(&gather->slices);
    wait_queue_init(&gather->at_limit);
    gpu_peer_init_group(peer, &gather->copies, serving_copy_ended);
    return peer->transfers.gather = gather;
}

struct slice *slice_create(xfer_peer *peer, bool is_ours, bool write)
{
    struct peer_gather *gather = gather_of(peer);
    struct slice *slice = gather ? malloc(sizeof *slice) : NULL;
    if (!slice)
        return NULL;
    *slice = (struct slice){.peer = peer, .is_ours = is_ours, .write = write};
    list_init(&slice->waiter.node);
    list_append(&gather->slices, &slice->node);
    ++*(is_ours ? &gather->ours : &gather->theirs);
    peer->transfers.gpus.writes += write && !is_ours;
    return slice;
}

/* NULL once that has failed, and for the peer's slices. */
static xfer_request *transfer_of(const struct slice *slice)
{
    xfer_request *request = slice->is_ours ? request_find(slice->peer->agent, slice->request) : NULL;
    return request && !request->result.status ? request : NULL;
}

static void end(struct slice *slice, int status)
{
    xfer_peer *peer = slice->peer;
    struct peer_gather *gather = peer->transfers.gather;
    xfer_request *request = transfer_of(slice);
    struct cursor start = slice->start;
    if (slice->buffer)
        gather_buffer_return(slice->buffer);
    list_remove(&slice->waiter.node);
    list_remove(&slice->node);
    --*(slice->is_ours ? &gather->ours : &gather->theirs);
    peer->transfers.gpus.writes -= slice->write && !slice->is_ours;
    gather->is_unable |= slice->is_ours && status == -EOPNOTSUPP;
    free(slice->runs);
    free(slice);
    outbox_wake(peer, &gather->at_limit);
    gpu_peer_review(peer);
    if (!request)
        return;
    request->transfer.responses--;
    if (status)
        transfer_fall_back(request, start);
    transfer_continue(request);
}

static struct frame_head head_of(const struct slice *slice, enum frame_type type, int status)
{
    return (struct frame_head){(uint8_t)type, slice->write ? FLAG_WRITE : 0, 0, status};
}

/* Our part is over, and the peer is waiting to hear of it. A source ends this way only if it has failed. */
static void reply_and_end(struct slice *slice, int status)
{
    if (slice_is_source(slice)) {
        struct frame_gathered frame = {head_of(slice, FRAME_GATHERED, status), .id = slice->id};
        peer_send_frame(slice->peer, &frame, sizeof frame, NULL, 0);
    } else {
        peer_send_note(slice->peer, head_of(slice, FRAME_SCATTERED, status), slice->id, 0);
    }
    end(slice, status);
}

/* ---- Gathering and scattering */

static void add_piece(struct slice *slice, uint64_t address, uint64_t length)
{
    uint64_t gathered = slice->buffer->region->address + slice->copy.submission.length;
    bool gathers = slice_is_source(slice);
    gpu_copy_add(&slice->copy, gathers ? gathered : address, gathers ? address : gathered, length);
}

static void list_ours(struct slice *slice)
{
    struct cursor cursor = slice->start;
    while (slice->copy.submission.length < slice->length) {
        struct piece part = cursor_take(&cursor, slice->length - slice->copy.submission.length);
        if (part.length)
            add_piece(slice, (uintptr_t)part.local, part.length);
    }
}

/* `extent` gets the bytes from the run's first to its last. */
static const xfer_region *resolve(const struct slice *slice, const struct wire_run *run, uint64_t *extent)
{
    int status;
    if (__builtin_mul_overflow(run->count - 1U, run->stride, extent) ||
        __builtin_add_overflow(*extent, run->length, extent))
        return NULL;
    return region_resolve(slice->peer->agent, &(struct wire_piece){run->region, run->offset, *extent},
                          slice->write ? XFER_WRITE : XFER_READ, &status);
}

/* Only now, since a region may have closed while the slice waited. */
static int list_theirs(struct slice *slice)
{
    for (const struct wire_run *run = slice->runs; run < slice->runs + slice->run_count; run++) {
        uint64_t extent;
        const xfer_region *region = resolve(slice, run, &extent);
        if (!region || region->device != slice->device)
            return -EPERM;
        gpu_copy_note_range(&slice->copy, region->address + run->offset, extent);
        for (uint64_t i = 0; i < run->count; i++)
            add_piece(slice, region->address + run->offset + i * run->stride, run->length);
    }
    return 0;
}

static void copied(struct gpu_copy *copy, int status)
{
    struct slice *slice = CONTAINER(copy, struct slice, copy);
    gpu_copy_destroy(copy);
    if (!status && slice->peer->status)
        status = -ECANCELED;
    if (status || !slice_is_source(slice)) {
        reply_and_end(slice, status);
        return;
    }
    struct frame_gathered frame = {head_of(slice, FRAME_GATHERED, 0), slice->id,
                                   region_describe(slice->buffer->region)};
    slice->state = SLICE_LENT;
    peer_send_frame(slice->peer, &frame, sizeof frame, NULL, 0);
}

static int start_copy(struct slice *slice)
{
    xfer_peer *peer = slice->peer;
    xfer_request *request = transfer_of(slice);
    if (peer->status || (slice->is_ours && !request))
        return -ECANCELED;
    int status = gpu_copy_init(&slice->copy, &peer->agent->gpus, slice->device, GPU_TO_GPU, slice->pieces, 0);
    if (status)
        return status;
    if (request) {
        list_ours(slice);
    } else if ((status = list_theirs(slice))) {
        gpu_copy_destroy(&slice->copy);
        return status;
    }
    slice->state = SLICE_COPYING;
    gpu_copy_start(&slice->copy, request ? &request->gpu.copies : &peer->transfers.gather->copies, copied);
    return 0;
}

/* ---- A sink's read, which is a get of the library's own */

static const struct stage reading = {transfer_abandon, transfer_finish};

static void read_ended(void *context, const xfer_result *result)
{
    int status = result->status ? -EREMOTEIO : start_copy(context);
    if (status)
        reply_and_end(context, status);
}

static void all_read(xfer_request *get)
{
    grant_keep(get->transfer.regions[1]);
    request_end(get);
}

static int start_read(struct slice *slice)
{
    xfer_peer *peer = slice->peer;
    xfer_region *source, *sink = slice->buffer->region;
    int status = peer->status ? -ECANCELED : region_of_peer(peer, &slice->source, &source);
    if (status)
        return status;
    xfer_request *get = request_create(peer->agent, peer, &reading);
    if (get) {
        transfer_init(get, false, all_read);
        transfer_add_region(get, sink);
        transfer_add_region(get, source);
    }
    region_put(source);
    if (!get)
        return -ENOMEM;
    get->internal = true;
    get->flags = ON_GPU | CALLS_BACK_AT_ONCE;
    get->one_piece =
        (struct piece){slice->buffer->memory, slice->length, .region = 1, .device = slice->device};
    get->piece_count = 1;
    get->result.length = slice->length;
    slice->state = SLICE_READING;
    request_accept(get, &(xfer_options){.on_end = read_ended, .context = slice}, NULL);
    transfer_start(get);
    return 0;
}

/* ---- From the list on */

static void got_buffer(struct buffer_waiter *waiter, struct gather_buffer *buffer)
{
    struct slice *slice = CONTAINER(waiter, struct slice, waiter);
    slice->buffer = buffer;
    int status = !buffer ? -ENOBUFS : slice_is_source(slice) ? start_copy(slice) : start_read(slice);
    if (status)
        reply_and_end(slice, status);
}

static int await_buffer(struct slice *slice)
{
    slice->state = SLICE_AWAITS_BUFFER;
    slice->waiter.got = got_buffer;
    return gather_buffer_await(slice->peer->agent, slice->device, slice_is_source(slice), &slice->waiter);
}

void slice_start(struct slice *slice)
{
    uint64_t extent;
    if (!slice->is_ours) {
        const xfer_region *first = resolve(slice, slice->runs, &extent);
        slice->device = first ? first->device : 0;
        slice->refusal = !gather_is_possible(slice->peer) ? -EOPNOTSUPP : !slice->device ? -EPERM : 0;
    }
    if (!slice_is_source(slice))
        return;
    if (slice->refusal)
        reply_and_end(slice, slice->refusal);
    else if (await_buffer(slice))
        peer_break(slice->peer, -ENOMEM, "out of memory for a transfer of small pieces");
}

static struct slice *find(xfer_peer *peer, const struct frame_head *head, uint64_t id, bool is_source)
{
    struct peer_gather *gather = peer->transfers.gather;
    bool write = head->flags & FLAG_WRITE;
    if (gather)
        LIST_EACH (slice, &gather->slices, struct slice, node)
            if (slice->id == id && slice->write == write && slice_is_source(slice) == is_source &&
                slice->state == (is_source ? SLICE_LENT : SLICE_LISTED) && slice != gather->listing)
                return slice;
    peer_break_protocol(peer, "it spoke of a slice out of turn");
    return NULL;
}

void on_gathered(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_gathered *gathered = frame;
    struct slice *slice = find(peer, &gathered->head, gathered->id, false);
    (void)length;
    if (!slice)
        return;
    if (gathered->head.status) {
        end(slice, gathered->head.status);
        return;
    }
    slice->source = gathered->buffer;
    int status = slice->refusal                                              ? slice->refusal
                 : !slice->source.id || slice->source.length < slice->length ? -EINVAL
                 : slice->is_ours && !transfer_of(slice)                     ? -ECANCELED
                                                                             : await_buffer(slice);
    if (status)
        reply_and_end(slice, status);
}

void on_scattered(xfer_peer *peer, const struct frame_note *note)
{
    struct slice *slice = find(peer, &note->head, note->id, true);
    if (slice)
        end(slice, note->head.status);
}

bool gather_is_serving(const xfer_peer *peer)
{
    return peer->transfers.gather && peer->transfers.gather->theirs;
}

/* A read ends with the peer's other requests. A buffer that is lent may be read until the peer is quiet. */
void gather_disconnect_peer(xfer_peer *peer)
{
    struct peer_gather *gather = peer->transfers.gather;
    if (!gather)
        return;
    gather->listing = NULL;
    copy_group_recall(&gather->copies);
    LIST_EACH (slice, &gather->slices, struct slice, node)
        if (slice->state == SLICE_LISTED || slice->state == SLICE_AWAITS_BUFFER)
            end(slice, -ECANCELED);
}

void gather_quiet_peer(xfer_peer *peer)
{
    if (peer->transfers.gather)
        LIST_EACH (slice, &peer->transfers.gather->slices, struct slice, node)
            if (slice->state == SLICE_LENT)
                end(slice, -ECANCELED);
}
