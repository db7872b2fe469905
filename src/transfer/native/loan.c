/* Loans: how a rendezvous is read by the native method.
 *
 * A loan is a grant of one send's buffer, under the id of that send. So the receiver learns no region's id,
 * and the sender keeps no holder beyond the send. The receiver then reads as it does for a get. */
#include "transfer/native/native.h"
#include <stdlib.h>

static const struct provider_traits *traits_of(const xfer_peer *peer)
{
    return &net_of(peer->transport)->links->port->traits;
}

/* A registration costs more than copying a short buffer, unless that copy is a GPU's. */
static bool repays_registration(const struct piece *piece)
{
    return piece->length >= NATIVE_MESSAGE_MIN || piece->device;
}

/* ---- The sender */

static xfer_region *readable_region_of(const xfer_request *send)
{
    return region_covering(send->agent, (uintptr_t)send->pieces->local, send->send.length, XFER_READ);
}

/* A cancelled send ends even if its receiver is stopped, and its buffer may then be unmapped. Only a NIC is
 * sure to refuse the key from then on. A region stays mapped until its holders are done. */
bool loan_is_possible(const xfer_request *send)
{
    const struct provider_traits *traits = traits_of(send->result.peer);
    if (send->send.notice || (send->flags & ON_GPU && !traits->gpu_direct))
        return false;
    if (!repays_registration(send->pieces))
        return send->send.length > NET_EAGER_MAX && readable_region_of(send);
    return traits->hardware_rma || readable_region_of(send);
}

static bool lend(const xfer_request *send, xfer_region *region, struct grant_draft *draft)
{
    xfer_peer *peer = send->result.peer;
    if (!region && traits_of(peer)->hardware_rma)
        region = region_open_transient(send->agent, send->pieces, XFER_READ);
    if (!region)
        return false;
    if (!native_method.give_grant(peer, region, draft) || holder_add_grant(peer, region, send->id, false)) {
        region_close_if_transient(region);
        return false;
    }
    draft->frame.head.status = 0;
    draft->frame.region = (struct wire_region){.id = send->id,
                                               .address = (uintptr_t)send->pieces->local,
                                               .length = send->send.length,
                                               .flags = XFER_READ,
                                               .memory = (uint8_t)request_memory(send)};
    return true;
}

void loan_give(const xfer_request *send, struct grant_draft *draft)
{
    if (!holder_region(send->result.peer, send->id))
        lend(send, readable_region_of(send), draft);
}

/* The message may wait long for its receive, and this may run inside its post. */
static bool is_cheap_to_offer(const xfer_request *send, const xfer_region *region)
{
    if (!region)
        return send->agent->regions.transient_bytes + send->send.length <= LOANS_AHEAD_BYTES;
    for (unsigned i = 0; i < region->registration_count; i++)
        if (region->registrations[i].memory)
            return true;
    return region->length <= LOANS_AHEAD_BYTES;
}

size_t loan_offer(const xfer_request *send, void *to, size_t room)
{
    xfer_region *region = readable_region_of(send);
    struct grant_draft draft;
    /* Without a NIC, a key that a stopped peer holds could not be taken back, so none goes out unasked. */
    if (!traits_of(send->result.peer)->hardware_rma || !is_cheap_to_offer(send, region))
        return 0;
    grant_draft_init(&draft);
    if (!lend(send, region, &draft))
        return 0;
    if (sizeof draft.frame + draft.keys_length > room) {
        holder_release(send->result.peer, send->id, 1, false);
        return 0;
    }
    memcpy(mempcpy(to, &draft.frame, sizeof draft.frame), draft.keys, draft.keys_length);
    return sizeof draft.frame + draft.keys_length;
}

void loan_end(const xfer_request *send)
{
    xfer_peer *peer = send->result.peer;
    holder_release(peer, send->id, 1, transfers_may_land_late(peer));
}

static void end_recall(xfer_request *send)
{
    list_remove(&send->outgoing.node);
    request_op_ended(send);
}

static void take_back(struct timer *timer)
{
    xfer_request *send = CONTAINER(timer, xfer_request, timer);
    xfer_peer *peer = send->result.peer;
    /* A peer that has gone reads no more, and registering a region again would cost the others. */
    holder_abandon(peer, send->id, traits_of(peer)->hardware_rma && peer->status != -ECONNRESET);
    end_recall(send);
}

/* A read that the NIC refuses fails all others on its queue pair, so the receiver gets some time to stop. */
void loan_recall(xfer_request *send)
{
    xfer_peer *peer = send->result.peer;
    if (!holder_region(peer, send->id))
        return;
    send->ops_in_flight++;
    list_append(&peer->transfers.grants.recalled, &send->outgoing.node);
    timer_set(&send->agent->loop.timers, &send->timer, clock_now() + NATIVE_DRAIN_TIME, take_back);
}

void loan_returned(xfer_peer *peer, uint64_t id)
{
    xfer_request *send = request_find(peer->agent, id);
    if (send && send->result.peer == peer && send->flags & PEER_MAY_READ && send->result.status &&
        list_linked(&send->outgoing.node))
        end_recall(send);
}

void loans_take_back(xfer_peer *peer)
{
    LIST_EACH (send, &peer->transfers.grants.recalled, xfer_request, outgoing.node)
        take_back(&send->timer);
}

/* ---- The receiver */

static xfer_region *writable_region_of(xfer_agent *agent, const struct piece *piece)
{
    xfer_region *region = region_covering(agent, (uintptr_t)piece->local, piece->length, 0);
    return region && region_is_writable(region) ? region : NULL;
}

static bool repays_borrowing(const xfer_request *receive)
{
    const struct piece *first = receive->pieces;
    uint64_t average = receive->result.length / receive->piece_count;
    if (receive->flags & ON_GPU && !traits_of(receive->result.peer)->gpu_direct)
        return false;
    if (average >= NATIVE_MESSAGE_MIN || (receive->piece_count == 1 && transfer_touches_gpu(receive)))
        return true;
    /* A long message into a few parts, such as a header and a body. */
    if (receive->piece_count > 1)
        return receive->result.length >= NATIVE_MESSAGE_MIN && receive->piece_count <= NATIVE_MESSAGE_PARTS;
    return average > NET_EAGER_MAX && writable_region_of(receive->agent, first);
}

/* Their regions are registered only once an operation needs that. */
static bool add_local_regions(xfer_request *receive)
{
    struct transfer *transfer = &receive->transfer;
    if (receive->piece_count > 1 &&
        !(transfer->local_places = calloc(receive->piece_count, sizeof *transfer->local_places)))
        return false;
    for (uint32_t i = 0; i < receive->piece_count; i++) {
        struct piece *piece = &receive->pieces[i];
        if (!piece->length)
            continue;
        xfer_region *region = writable_region_of(receive->agent, piece);
        if (!region && !(region = region_open_transient(receive->agent, piece, XFER_LOCAL)))
            return false;
        if (transfer_add_region(receive, region)) {
            region_close_if_transient(region);
            return false;
        }
        piece->entry = i;
        if (transfer->local_places)
            transfer->local_places[i] = region->place;
    }
    return true;
}

void loan_borrow(xfer_request *receive)
{
    xfer_peer *peer = receive->result.peer;
    const struct rendezvous *rendezvous = &receive->transfer.rendezvous;
    struct wire_region described = {.id = rendezvous->id,
                                    .address = rendezvous->address,
                                    .length = receive->result.sent_length,
                                    .flags = XFER_READ,
                                    .memory = (uint8_t)rendezvous->memory};
    xfer_region *lent;
    if (!peer->transfers.native)
        return;
    if (region_of_peer(peer, &described, &lent)) {
        loan_drop(peer, rendezvous->id);
        return;
    }
    grant_stop_keeping(lent);
    if (receive->result.length && repays_borrowing(receive) && add_local_regions(receive) &&
        !transfer_add_region(receive, lent)) {
        for (size_t i = 0; i < receive->piece_count; i++)
            receive->pieces[i].region = lent->place;
    } else {
        loan_return(receive);
    }
    region_put(lent);
}

void loan_return(xfer_request *receive)
{
    struct transfer *transfer = &receive->transfer;
    while (transfer->region_count) {
        xfer_region *region = transfer->regions[--transfer->region_count];
        if (region->transient)
            region_close_if_transient(region);
        else
            region_put(region);
    }
}
