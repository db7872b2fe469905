/* Grants, at the initiator. A grant lets us reach a peer's region without that peer's CPU. We request it when
 * the region is first used, and keep it until the owner revokes it. grant_owner.c has the other side. */
#pragma once
#include "transfer/method.h"

/* Where a piece lies, in a region that we have a grant of. */
struct granted {
    xfer_region *region; /* NULL if we have none */
    uint64_t offset;
    /* With no region: where to park until the owner has replied, or NULL if it has refused. */
    struct list *park_on;
};

/* Does nothing if it was requested before. */
void grant_request(xfer_region *region);
/* A method's `start`: requests the grants of all the transfer's regions, so that they take one round trip. */
void grants_request_all(xfer_request *request);
struct granted grant_find_by_address(xfer_request *request, const struct piece *piece);

/* Finds the grant that covers a piece of the request, or requests it. */
static inline struct granted grant_find(xfer_request *request, const struct piece *piece)
{
    const struct transfer *transfer = &request->transfer;
    xfer_region *region =
        transfer->rendezvous.id && !transfer->region_count ? NULL : transfer->regions[piece->region];
    if (!region || !region->id)
        return grant_find_by_address(request, piece);
    if (usually(region->grant.state == GRANT_HELD))
        return (struct granted){region, piece->remote, NULL};
    grant_request(region);
    return (struct granted){.park_on =
                                region->grant.state == GRANT_REQUESTED ? &region->grant.waiting : NULL};
}

/* What a step returns for a piece that it has no grant of. */
enum step grant_await_or_fall_back(xfer_request *request, struct granted missing);
/* What a step returns after a copy from `from` was refused or failed. */
enum step grant_copy_failed(xfer_request *request, struct cursor from, bool revocation_is_unread);
/* Gives the grant back if it has been revoked and no operation runs on it. */
void grant_release_if_revoked(xfer_region *region);
/* Keeps a grant that is held for as long as the owner allows, even if nothing uses its region. */
void grant_keep(xfer_region *region);
/* For a loan that has found its receive. The caller must have a use of the region. */
void grant_stop_keeping(xfer_region *region);
void grants_release_all(xfer_peer *peer);
