/* Seeing a transfer through: choosing its method, falling back to the next, and ending it. */
#include "transfer/fence.h"
#include "transfer/ipc/indexed.h"
#include <stdlib.h>
#include <string.h>

/* A longer transfer that copies on this CPU is left to the next pass, so that its post returns soon. */
#define COPIED_IN_POST (64 * KIB)

void transfer_init(xfer_request *request, bool write, void (*on_all_moved)(xfer_request *))
{
    struct transfer *transfer = &request->transfer;
    /* Compilers clear a struct of this size with an instruction that is slower to start than these stores. */
    transfer->method = NULL;
    transfer->write = write;
    transfer->streaming = transfer->issued = transfer->falls_back = transfer->signalled = false;
    transfer->responses = transfer->restarts = 0;
    transfer->redo.piece = transfer->looked_up = transfer->failed = NULL;
    transfer->rendezvous = (struct rendezvous){0};
    transfer->regions = transfer->two_regions;
    transfer->region_room = 2;
    transfer->region_count = transfer->local_regions = 0;
    transfer->local_places = NULL;
    transfer->on_all_moved = on_all_moved;
    request->agent->transfers.begun++;
}

void transfer_set_rendezvous(xfer_request *request, uint64_t id, uint64_t address, xfer_memory memory)
{
    const struct peer_transfers *transfers = &request->result.peer->transfers;
    request->transfer.rendezvous = (struct rendezvous){id, address, transfers->cancelled_sends, memory};
    request->result.method = transfers->packed_name; /* until a method is chosen */
}

static void add_region(xfer_request *request, xfer_region *region)
{
    struct transfer *transfer = &request->transfer;
    region->uses++;
    transfer->local_regions += !region->peer;
    region->stamp = request->agent->transfers.begun;
    region->place = (uint32_t)transfer->region_count;
    transfer->regions[transfer->region_count++] = region;
}

NOT_INLINED static int grow_and_add_region(xfer_request *request, xfer_region *region)
{
    struct transfer *transfer = &request->transfer;
    xfer_region **regions = reallocarray(NULL, 4 * transfer->region_room, sizeof(xfer_region *));
    if (!regions)
        return fail_memory();
    memcpy(regions, transfer->regions, transfer->region_count * sizeof(xfer_region *));
    if (transfer->regions != transfer->two_regions)
        free(transfer->regions);
    transfer->regions = regions;
    transfer->region_room *= 4;
    add_region(request, region);
    return 0;
}

int transfer_add_region(xfer_request *request, xfer_region *region)
{
    if (region->stamp == request->agent->transfers.begun)
        return 0;
    if (request->transfer.region_count == request->transfer.region_room)
        return grow_and_add_region(request, region);
    add_region(request, region);
    return 0;
}

void transfer_finish(xfer_request *request)
{
    struct transfer *transfer = &request->transfer;
    if (request->flags & ON_GPU) {
        request_close_staging(request);
        indexed_drop(request);
    }
    for (size_t i = 0; i < transfer->region_count; i++)
        region_put(transfer->regions[i]);
    if (transfer->regions != transfer->two_regions)
        free(transfer->regions);
    if (transfer->local_places)
        free(transfer->local_places);
    transfer->on_all_moved = NULL;
}

void transfer_abandon(xfer_request *request)
{
    const struct method *const *method = request->transfer.method;
    if (method && (*method)->abandon)
        (*method)->abandon(request);
}

bool transfer_touches_gpu(const xfer_request *request)
{
    const struct transfer *transfer = &request->transfer;
    for (size_t i = 0; i < transfer->region_count; i++)
        if (transfer->regions[i]->memory != XFER_MEMORY_HOST)
            return true;
    return request->flags & ON_GPU || transfer->rendezvous.memory != XFER_MEMORY_HOST;
}

bool transfer_was_packed(const xfer_request *request)
{
    return request->transfer.method && *request->transfer.method == &packed_method;
}

/* Takes the first method that suits the request, from this place in its peer's list. */
static void choose_method(xfer_request *request, const struct method *const *place)
{
    while (*place != &packed_method && !(*place)->suits(request))
        place++;
    const struct method *method = *place;
    request->transfer.method = place;
    request->result.method = method->name ? method->name : request->result.peer->transfers.packed_name;
    if (method->start)
        method->start(request);
}

/* A raw address may lie in any kind of memory. */
NOT_INLINED static bool may_write_to_gpu(const struct transfer *transfer)
{
    for (size_t i = 0; i < transfer->region_count; i++) {
        const xfer_region *region = transfer->regions[i];
        if (region->peer && (!region->id || region->memory != XFER_MEMORY_HOST))
            return true;
    }
    return false;
}

static enum step step(xfer_peer *peer, struct outgoing *outgoing)
{
    xfer_request *request = request_of(outgoing);
    if (fence_is_pending(peer) && request->transfer.write)
        return outbox_park(&peer->transfers.fences.writes.parked, &request->outgoing);
    if (!usually(!peer->transfers.gpus.holds_writes) && request->transfer.write &&
        may_write_to_gpu(&request->transfer))
        return outbox_park(&peer->transfers.gpus.held_writes.parked, &request->outgoing);
    return (*request->transfer.method)->step(peer, request);
}

/* Not before the peer is connected, since it has no methods until then. */
static void choose_first_method(xfer_peer *peer, xfer_request *request)
{
    uint64_t length = request->result.length;
    request->transfer.streaming = length >= STREAMED_TRANSFER && peer_streams(peer, length);
    if (length >= MEASURED_TRANSFER)
        request->transfer.began = clock_now();
    request->outgoing.step = step;
    choose_method(request, peer->transfers.methods);
}

ON_HOT_PATH static enum step first_step(xfer_peer *peer, struct outgoing *outgoing)
{
    xfer_request *request = request_of(outgoing);
    if (!request->piece_count)
        return transfer_stepped(request);
    choose_first_method(peer, request);
    return step(peer, outgoing);
}

void transfer_start(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    bool steps_in_post = request->result.length <= COPIED_IN_POST || request->flags & ON_GPU;
    request->cursor = cursor_over(request->pieces, request->piece_count);
    request->outgoing.step = first_step;
    if (!steps_in_post && !request->transfer.write && outbox_is_clear(peer, QUEUE_TRANSFERS)) {
        choose_first_method(peer, request);
        steps_in_post = (*request->transfer.method)->reads_without_copying;
    }
    outbox_add(peer, QUEUE_TRANSFERS, &request->outgoing, steps_in_post);
}

enum step transfer_stepped(xfer_request *request)
{
    struct transfer *transfer = &request->transfer;
    if (!transfer->issued && !cursor_at_end(&request->cursor))
        return STEP_MORE;
    transfer->issued = true;
    transfer_continue(request);
    return STEP_DONE;
}

void transfer_repeat(xfer_request *request, struct cursor from)
{
    struct transfer *transfer = &request->transfer;
    const struct cursor *redo = &transfer->redo;
    if (!redo->piece || from.piece < redo->piece || (from.piece == redo->piece && from.offset < redo->offset))
        transfer->redo = from;
    transfer->issued = true;
    outbox_remove(request->result.peer, &request->outgoing);
}

void transfer_fall_back(xfer_request *request, struct cursor from)
{
    request->transfer.falls_back = true;
    transfer_repeat(request, from);
}

enum step transfer_pass_on(xfer_request *request)
{
    choose_method(request, request->transfer.method + 1);
    return STEP_MORE;
}

enum step transfer_restart(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    request->transfer.restarts++;
    choose_method(request, peer->transfers.methods);
    fence_send(peer, FENCE_PACKED);
    return outbox_park(&peer->transfers.fences.writes.parked, &request->outgoing);
}

void transfer_continue(xfer_request *request)
{
    struct transfer *transfer = &request->transfer;
    xfer_peer *peer = request->result.peer;
    if (!transfer->issued || transfer->responses || request->ops_in_flight)
        return;
    if (!transfer->redo.piece) {
        if (!usually(request->result.length < MEASURED_TRANSFER))
            EACH_METHOD (method, peer, timed)
                method->timed(request, transfer->began);
        peer->info.method = request->result.method;
        transfer->on_all_moved(request);
        return;
    }
    request->cursor = transfer->redo;
    if (transfer->falls_back) {
        counters_of(&peer->counters, request->result.method)->fallbacks++;
        choose_method(request, transfer->method + 1);
    }
    transfer->redo.piece = NULL;
    transfer->issued = transfer->falls_back = false;
    outbox_add(peer, QUEUE_TRANSFERS, &request->outgoing, false);
}

void transfer_resume(xfer_request *request)
{
    if (!list_empty(&request->gpu.parked))
        outbox_wake_all(request->result.peer, &request->gpu.parked);
    transfer_continue(request);
}

void transfer_refused(xfer_request *request, const struct piece *piece, int status)
{
    const char *peer = request->result.peer->name;
    if (status == -EIO) {
        request_fail(request, fail(-EIO, "peer %s could not copy its GPU memory", peer));
        return;
    }
    if (status == -ENOTSUP) {
        request_fail(
            request,
            fail(-ENOTSUP,
                 "peer %s has XFER_REQUIRE=gpudirect, and would have to copy its GPU memory through the host",
                 peer));
        return;
    }
    if (request->transfer.rendezvous.id) {
        request_fail(request, fail(-ECANCELED, "peer %s cancelled the send of this message", peer));
        return;
    }
    bool by_address = !request->transfer.regions[piece->region]->id;
    const char *why = status == -EACCES   ? "the region's rights forbid it"
                      : status == -ERANGE ? "it lies outside the region"
                      : by_address        ? "no region registered with XFER_BY_ADDRESS covers it"
                                          : "the key is stale, since the region was deregistered";
    request->transfer.failed = piece;
    request_fail(request, fail(status == -EACCES || status == -ERANGE ? status : -ESTALE,
                               "entry %u: peer %s refused it: %s", piece->entry, peer, why));
}
