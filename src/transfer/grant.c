#include "transfer/grant.h"
#include "transfer/loan.h"
#include <stdlib.h>

static void send_request(xfer_peer *peer, struct wire_piece piece, unsigned right, uint8_t flags)
{
    struct frame_grant_request frame = {{FRAME_GRANT_REQUEST, flags, (uint16_t)right, 0}, piece};
    peer_send_frame(peer, &frame, sizeof frame, NULL, 0);
}

void grant_request(xfer_region *region)
{
    if (region->grant.state != GRANT_NONE || !region->id)
        return;
    region->grant.state = GRANT_REQUESTED;
    list_init(&region->grant.waiting);
    send_request(region->peer, (struct wire_piece){.region = region->id}, 0, 0);
}

void grants_request_all(xfer_request *request)
{
    const struct transfer *transfer = &request->transfer;
    for (size_t i = 1; i < transfer->region_count; i++) /* the first is always a local one */
        if (transfer->regions[i]->peer && transfer->regions[i]->grant.state == GRANT_NONE)
            grant_request(transfer->regions[i]);
}

/* A raw address does not say which region it lies in, so a lookup asks the owner. The owner replies to
 * lookups in order, and a transfer whose reply has come without covering its piece has been refused. */
struct granted grant_find_by_address(xfer_request *request, const struct piece *piece)
{
    xfer_peer *peer = request->result.peer;
    struct peer_grants *grants = &peer->transfers.grants;
    struct transfer *transfer = &request->transfer;
    uint64_t rendezvous = transfer->rendezvous.id, start = piece->remote + transfer->rendezvous.address;
    unsigned right = transfer->write ? XFER_WRITE : XFER_READ;
    struct range *range = range_covering(grants->by_address, start, start + piece->length,
                                         right | (rendezvous ? 0 : XFER_BY_ADDRESS));
    if (range)
        return (struct granted){CONTAINER(range, xfer_region, range), start - range->start, NULL};
    if (transfer->looked_up != piece) {
        if (grants->lookups_sent - grants->lookups_ended >= LOOKUPS_MAX)
            return (struct granted){.park_on = &grants->lookup_limit.parked};
        transfer->looked_up = piece;
        transfer->lookup = ++grants->lookups_sent;
        send_request(peer, (struct wire_piece){rendezvous, start, piece->length}, right,
                     rendezvous ? FLAG_RENDEZVOUS : 0);
    }
    return (struct granted){.park_on = transfer->lookup > grants->lookups_ended ? &grants->looking_up : NULL};
}

enum step grant_await_or_fall_back(xfer_request *request, struct granted missing)
{
    if (missing.park_on)
        return outbox_park(missing.park_on, &request->outgoing);
    transfer_fall_back(request, request->cursor);
    return transfer_stepped(request);
}

/* An unread revocation stops every copy, though it is usually about other memory. */
enum step grant_copy_failed(xfer_request *request, struct cursor from, bool revocation_is_unread)
{
    struct list *parked = &request->result.peer->transfers.grants.behind_revocation;
    request->cursor = from;
    return grant_await_or_fall_back(request,
                                    (struct granted){.park_on = revocation_is_unread ? parked : NULL});
}

static void set_state(xfer_region *region, enum grant_state state)
{
    if (region->grant.state == GRANT_REQUESTED)
        outbox_wake_all(region->peer, &region->grant.waiting);
    region->grant.state = state;
}

static void release(xfer_region *region)
{
    struct grant *grant = &region->grant;
    if (!grant->count)
        return;
    EACH_METHOD (method, region->peer, drop_grant)
        method->drop_grant(region);
    if (grant->count)
        peer_send_note(region->peer, (struct frame_head){.type = FRAME_RELEASE}, region->id, grant->count);
    list_remove(&grant->node);
    grant->count = 0;
}

void grant_release_if_revoked(xfer_region *region)
{
    if (region->grant.state == GRANT_REFUSED && !region->grant.operations)
        release(region);
}

static void accept_grant(xfer_region *region, const struct frame_grant *frame, size_t length)
{
    struct peer_grants *grants = &region->peer->transfers.grants;
    struct grant *grant = &region->grant;
    if (!grant->count++)
        list_append(&grants->held, &grant->node);
    region->on_destroy = release;
    if (grant->state == GRANT_NONE || grant->state == GRANT_REQUESTED) {
        bool usable = false;
        EACH_METHOD (method, region->peer, take_grant)
            usable |= method->take_grant(region, frame, length);
        set_state(region, usable ? GRANT_HELD : GRANT_REFUSED);
    }
    if (frame->head.flags & FLAG_BY_ADDRESS && grant->state == GRANT_HELD && !grant->by_address) {
        region->range = (struct range){
            .start = region->address, .end = region->address + region->length, .marks = region->flags};
        range_add(&grants->by_address, &region->range);
        grant->by_address = true;
        region->uses++;
    }
    grant_release_if_revoked(region);
}

static void end_lookup(xfer_peer *peer)
{
    struct peer_grants *grants = &peer->transfers.grants;
    grants->lookups_ended += grants->lookups_ended < grants->lookups_sent;
    outbox_wake(peer, &grants->lookup_limit);
    outbox_wake_all(peer, &grants->looking_up);
}

void on_grant(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_grant *grant = frame;
    xfer_region *region;
    if (grant->head.flags & FLAG_BY_ADDRESS)
        end_lookup(peer);
    if (!grant->head.status && grant->region.id && !region_of_peer(peer, &grant->region, &region)) {
        accept_grant(region, grant, length);
        region_put(region);
    } else {
        if (!grant->head.status)
            peer_send_note(peer, (struct frame_head){.type = FRAME_RELEASE}, grant->region.id, 1);
        region = region_known(peer, grant->region.id);
        if (region && grant->head.status == -ESTALE)
            region->grant.stale = true;
        if (region && region->grant.state == GRANT_REQUESTED)
            set_state(region, GRANT_REFUSED);
    }
    free((void *)peer->transfers.ipc.next_share.bytes); /* unless a method has taken it */
    peer->transfers.ipc.next_share = (struct memory_share){0};
}

bool loan_accept(xfer_peer *peer, uint64_t id, const void *frame, size_t length)
{
    const struct frame_grant *grant = frame;
    xfer_region *region;
    if (length < sizeof *grant || grant->head.flags & FLAG_BY_ADDRESS || grant->region.id != id ||
        region_known(peer, id))
        return false;
    if (region_of_peer(peer, &grant->region, &region)) {
        peer_send_note(peer, (struct frame_head){.type = FRAME_RELEASE}, id, 1);
        return true;
    }
    accept_grant(region, grant, length);
    region->grant.kept = region->grant.state == GRANT_HELD;
    if (!region->grant.kept)
        region_put(region);
    return true;
}

void grant_keep(xfer_region *region)
{
    if (region->grant.state != GRANT_HELD || region->grant.kept)
        return;
    region->grant.kept = true;
    region->uses++;
}

void grant_stop_keeping(xfer_region *region)
{
    region->uses -= region->grant.kept;
    region->grant.kept = false;
}

static void lose_grant(xfer_region *region)
{
    region->uses++;
    grant_stop_keeping(region);
    set_state(region, GRANT_REFUSED);
    grant_release_if_revoked(region);
    if (region->grant.by_address) {
        range_remove(&region->peer->transfers.grants.by_address, &region->range);
        region->grant.by_address = false;
        region->uses--;
    }
    region_put(region);
}

void loan_drop(xfer_peer *peer, uint64_t id)
{
    xfer_region *region = region_known(peer, id);
    if (region)
        lose_grant(region);
}

void on_revoke(xfer_peer *peer, const struct frame_note *note)
{
    xfer_region *region = region_known(peer, note->id);
    transfers_read_revocation(peer, &note->head);
    if (!region)
        return;
    region->grant.stale = true;
    lose_grant(region);
}

void grants_release_all(xfer_peer *peer)
{
    LIST_EACH (region, &peer->transfers.grants.held, xfer_region, grant.node)
        lose_grant(region);
}
