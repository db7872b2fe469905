/* The grants that let us reach a peer's memory without its help. Wherever one is missing the transfer is
 * served instead, so only the owner ever has to say why an access is refused. */
#include "memory/region/region.h"
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

static void attach(xfer_peer *peer, struct wire_piece piece, unsigned right, uint8_t flags)
{
    struct frame_grant_request frame = {
        {.type = FRAME_GRANT_REQUEST, .flags = flags, .count = (uint16_t)right}, piece};
    outbox_frame(peer, &frame, sizeof frame, NULL, 0);
}

void grant_ask(xfer_region *region)
{
    if (region->grant != GRANT_NONE || !region->id)
        return;
    region->grant = GRANT_ASKED;
    attach(region->peer, (struct wire_piece){.region = region->id}, 0, 0);
}

enum reach grant_reach_address(xfer_request *request, const struct piece *piece, xfer_region **region,
                               uint64_t *offset)
{
    xfer_peer *peer = request->result.peer;
    unsigned right = request->transfer.write ? XFER_WRITE : XFER_READ;
    bool of_offer = request->transfer.offer;
    uint64_t start = piece->remote + (of_offer ? request->transfer.offer_address : 0);
    struct range *range = range_covering(peer->addressed, start, start + piece->length,
                                         right | (of_offer ? 0 : XFER_BY_ADDRESS));
    if (range) {
        *region = CONTAINER(range, xfer_region, range);
        *offset = start - range->start;
        return REACH_YES;
    }
    if (peer->lookups)
        return REACH_LATER;
    if (request->transfer.looked_up == piece)
        return REACH_NO;
    request->transfer.looked_up = piece;
    peer->lookups++;
    attach(peer, (struct wire_piece){0, start, piece->length}, right, of_offer ? FLAG_RENDEZVOUS : 0);
    return REACH_LATER;
}

static bool store_keys(xfer_region *region, const unsigned char *bytes, size_t length)
{
    size_t links = region->peer->net->link_count;
    struct link_key *keys = calloc(1, links * sizeof *keys + length);
    if (!keys)
        return false;
    region->keys = keys;
    bytes = memcpy(keys + links, bytes, length);
    for (size_t link = 0; link < links; link++) {
        uint16_t key_length = 0;
        if (length >= sizeof key_length)
            memcpy(&key_length, bytes, sizeof key_length);
        if (sizeof key_length + key_length > length)
            return false;
        keys[link] = (struct link_key){NULL, bytes + sizeof key_length, key_length};
        bytes += sizeof key_length + key_length;
        length -= sizeof key_length + key_length;
    }
    return true;
}

static void accept_grant(xfer_region *region, const struct frame_grant *grant, size_t length)
{
    xfer_peer *peer = region->peer;
    region->grants++;
    if (region->grant == GRANT_NONE || region->grant == GRANT_ASKED) {
        if (peer->shm && region->allocated && region->length)
            region->mapping = shm_map_theirs(peer->shm, grant->memfd.fd, grant->memfd.inode, region->length,
                                             region->flags & XFER_WRITE);
        bool usable =
            peer->shm || store_keys(region, (const unsigned char *)(grant + 1), length - sizeof *grant);
        region->their_share = peer->next_share;
        peer->next_share = (struct memory_share){0};
        region->grant = usable || region->their_share.bytes ? GRANT_HELD : GRANT_REFUSED;
    }
    if (grant->head.flags & FLAG_BY_ADDRESS && region->grant == GRANT_HELD && !region->addressed) {
        region->range = (struct range){
            .start = region->address, .end = region->address + region->length, .marks = region->flags};
        range_add(&peer->addressed, &region->range);
        region->addressed = true;
        region->uses++;
    }
    grant_review(region);
}

static void take_grant(xfer_peer *peer, const struct frame_grant *grant, size_t length)
{
    xfer_region *region;
    if (grant->head.flags & FLAG_BY_ADDRESS && peer->lookups)
        peer->lookups--;
    outbox_resume(peer);
    if (!grant->head.status && grant->region.id && !region_of_peer(peer, &grant->region, &region)) {
        accept_grant(region, grant, length);
        region_put(region);
        return;
    }
    if (!grant->head.status)
        outbox_note(peer, (struct frame_head){.type = FRAME_RELEASE}, grant->region.id, 1);
    region = region_known(peer, grant->region.id);
    if (region && region->grant == GRANT_ASKED)
        region->grant = GRANT_REFUSED;
}

void on_grant(xfer_peer *peer, const void *frame, size_t length)
{
    take_grant(peer, frame, length);
    free((void *)peer->next_share.bytes);
    peer->next_share = (struct memory_share){0};
}

static void forget_key(xfer_region *region, size_t index)
{
    const struct net_link *link = &region->peer->net->links[index];
    if (region->keys[index].imported)
        link->port->provider->release_key(link->endpoint, region->keys[index].imported);
    region->keys[index].imported = NULL;
}

struct provider_key *grant_import_key(xfer_region *region, size_t index)
{
    const struct net_link *link = &region->peer->net->links[index];
    struct link_key *key = &region->keys[index];
    if (key->length &&
        link->port->provider->import_key(link->endpoint, key->bytes, key->length, &key->imported))
        *key = (struct link_key){0};
    return key->imported;
}

void grants_forget_link(xfer_peer *peer, size_t link)
{
    LIST_EACH (region, &peer->regions, xfer_region, list_node)
        if (region->keys)
            forget_key(region, link);
}

void grant_release(xfer_region *region)
{
    for (size_t link = 0; region->keys && link < region->peer->net->link_count; link++)
        forget_key(region, link);
    free(region->keys);
    views_close(region);
    if (region->mapping)
        munmap(region->mapping, region->length);
    if (region->grants)
        outbox_note(region->peer, (struct frame_head){.type = FRAME_RELEASE}, region->id, region->grants);
    region->keys = NULL;
    region->mapping = NULL;
    region->grants = 0;
}

void grant_review(xfer_region *region)
{
    if (region->grant == GRANT_REFUSED && !region->native_ops)
        grant_release(region);
}

static void lose_grant(xfer_region *region)
{
    region->grant = GRANT_REFUSED;
    grant_review(region);
    if (region->addressed) {
        range_remove(&region->peer->addressed, &region->range);
        region->addressed = false;
        region_put(region);
    }
}

void on_revoke(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_note *note = frame;
    xfer_region *region = region_known(peer, note->id);
    (void)length;
    if (peer->shm && note->head.flags & FLAG_REVOKES)
        peer->shm->transport.revocations_read++;
    if (region)
        lose_grant(region);
}

void grants_release_all(xfer_peer *peer)
{
    LIST_EACH (region, &peer->regions, xfer_region, list_node)
        lose_grant(region);
}
