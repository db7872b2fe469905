/* The region layer's parts of an agent and of a peer. */
#pragma once
#include "base/counters.h"
#include "base/list.h"
#include "base/loop/offload.h"
#include "base/map.h"
#include "base/memory_kinds.h"
#include "base/range.h"
#include <xfer.h>

struct agent_regions {
    /* Host memory for certain: the region of the last such message or, if no driver is asked, everything. */
    struct address_range {
        uint64_t start, end;
    } known_host;
    struct list own;
    size_t internal; /* among those, the library's own */
    struct map by_id, by_name;
    struct range *by_address, *all;
    uint64_t transient_bytes;
    uint64_t withdrawals; /* rises when one is withdrawn, so pieces that were checked must be checked again */
    void (*on_withdraw)(xfer_region *region); /* by which the transfer layer stops its workers */
    uint64_t next_warning;                    /* the earliest time to log another failed registration */
    uint64_t failed_registrations;
    struct registered registered;
    struct offloads offloads; /* registrations that could take long */
    struct map holders;
    struct list finders; /* peers that wait for a name to be published */

    struct map of_peers;
    size_t peers_handles; /* to peers' regions, that the user has open */
};

struct peer_regions {
    struct list known;   /* its regions that we have a handle to, or a grant of */
    struct list holders; /* our regions that it has a grant of */
    struct list finder_node;
};
