/* The native method: a provider's own reads and writes, between registered regions. */
#pragma once
#include "transfer/fence.h"
#include "transfer/grant.h"
#include "transfer/loan.h"

/* The provider's key to a peer's region, for one link. It is imported on first use. */
struct link_key {
    struct provider_key *imported;
    const unsigned char *bytes;
    size_t length; /* 0 if the link has none */
};

/* The method's calls on grants. */
bool keys_give(xfer_peer *peer, xfer_region *region, struct grant_draft *draft);
bool keys_take(xfer_region *region, const struct frame_grant *grant, size_t length);
void keys_drop(xfer_region *region);

/* The link's endpoint is about to be replaced, and its keys with it. */
void keys_forget_link(xfer_peer *peer, size_t link);
struct provider_key *key_import(xfer_region *region, size_t link);

/* NULL if there is none for this link. */
static inline struct provider_key *key_for_link(xfer_region *region, size_t link)
{
    const struct link_key *keys = region->grant.keys;
    if (!keys)
        return NULL;
    return usually(keys[link].imported) ? keys[link].imported : key_import(region, link);
}
