/* The native method: a provider's own reads and writes, between registered regions. */
#pragma once
#include "memory/region/registration.h"
#include "transfer/fence.h"
#include "transfer/grant.h"
#include "transfer/loan.h"

/* A provider imports a key for one endpoint. */
struct imported_key {
    struct net_link *link; /* NULL if this is vacant */
    struct provider_key *key;
    struct imported_key *next;
};

/* The provider's keys to a peer's region. The sets have a bit for each link. */
struct region_keys {
    uint32_t near; /* those that the grant named: their remote ports are nearest to the region */
    uint32_t requested, refused;
    uint64_t awaited_until; /* the last that was requested */
    /* For each link's remote port, which cross links may lead to as well. */
    struct link_key {
        unsigned char *bytes; /* NULL if there is none */
        size_t length;
        bool allocated; /* they did not come with the grant */
        struct imported_key imported;
    } at[];
};

/* Those of a network peer's links whose keys a grant of our region has. */
uint32_t links_to_register_on(const xfer_peer *peer, xfer_region *region);

/* The method's calls on grants. */
bool keys_give(xfer_peer *peer, xfer_region *region, struct grant_draft *draft);
bool keys_take(xfer_region *region, const struct frame_grant *grant, size_t length);
void keys_drop(xfer_region *region);
/* The peer's requests for keys that were not ready. */
void keys_drop_requests(xfer_peer *peer);

/* The link's endpoint is about to be replaced, and its keys with it. */
void keys_forget_link(xfer_peer *peer, const struct net_link *link);
int key_import(xfer_region *region, struct net_link *link, struct provider_key **key);

/* For a region that has keys. Returns 0, -EINPROGRESS until the owner has replied, or an error. */
static inline int key_for_link(xfer_region *region, struct net_link *link, struct provider_key **key)
{
    const struct imported_key *first = &region->grant.keys->at[link->to].imported;
    *key = first->key;
    return usually(first->link == link) ? 0 : key_import(region, link, key);
}
