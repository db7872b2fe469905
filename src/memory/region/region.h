/* Regions: our own, the handles to a peer's, and the peers that hold a grant of ours. */
#pragma once
#include "agent/objects/gpu_request.h"

#define RIGHTS (XFER_READ | XFER_WRITE)

struct xfer_region {
    xfer_agent *agent;
    struct handle_slot *slot; /* NULL for a peer's that the user does not have open */
    xfer_peer *peer;          /* NULL for our own */
    uint64_t id;              /* 0 for all of a peer's addressable memory */
    uint64_t address, length;
    unsigned flags;
    xfer_memory memory;
    bool allocated;
    size_t uses;    /* by requests and tables */
    uint64_t stamp; /* of the last batch that used it */
    uint32_t place; /* in that batch */
    struct map_node node;
    struct list list_node;
    struct range range;

    /* Our own. */
    bool withdrawn;
    bool transient; /* a message's buffer. It has no id, and only its request or its one holder knows it */
    struct range among_all;
    bool writable; /* its pages have been found to be */
    bool located;
    size_t location; /* of topology/nearness.h, once it is located */
    struct wire_memfd memfd;
    char *name;
    struct map_node name_node;
    struct list holders;
    struct registration *registrations; /* by port */
    unsigned registration_count;
    unsigned device; /* 0 for host memory */
    bool frees_gpu_memory;
    xfer_allocation *allocation; /* if the user keeps its memory */
    uint64_t copies_added;       /* the agent's count, when it was withdrawn */
    struct region_share {
        enum { SHARE_UNTRIED, SHARE_PENDING, SHARE_TRIED } state;
        struct memory_share *handles; /* or NULL */
    } shares[2];                      /* for this host, and for others */
    int dmabuf_fd;                    /* or -1 */
    uint64_t dmabuf_offset;

    /* A peer's. */
    size_t opens;                            /* handles that the user has */
    struct grant grant;                      /* the transfer layer's */
    void (*on_destroy)(xfer_region *region); /* by which that layer gives the grant back */
    char *users_mapping;                     /* from xfer_region_map. It outlives the grant */
};

static inline bool region_covers(const xfer_region *region, uint64_t offset, uint64_t length)
{
    return offset <= region->length && length <= region->length - offset;
}

void regions_open(xfer_agent *agent);
/* Frees the regions that are left, which must have been withdrawn. */
void regions_close(xfer_agent *agent);
void regions_init_peer(xfer_peer *peer);
void regions_end_peer(xfer_peer *peer);
/* Closes the user's handles to this peer's regions. */
void regions_close_handles(xfer_peer *peer);

struct wire_region region_describe(const xfer_region *region);
void region_make_key(const xfer_region *region, void *key);

/* Our own regions. */
/* Returns the region that holds a peer's piece, or sets *status. */
xfer_region *region_resolve(xfer_agent *agent, const struct wire_piece *piece, unsigned right, int *status);
/* Any that covers these bytes and gives peers these rights, or NULL. */
xfer_region *region_covering(const xfer_agent *agent, uint64_t address, uint64_t length, unsigned rights);
/* For a buffer that lies in no region. `flags` is XFER_READ or XFER_LOCAL. NULL if memory has run out. */
xfer_region *region_open_transient(xfer_agent *agent, const struct piece *buffer, unsigned flags);
void region_close_if_transient(xfer_region *region);
bool region_check_writable(xfer_region *region);

/* Its pages are looked at only once something is about to write or pin them, since looking faults some in. */
static inline bool region_is_writable(xfer_region *region)
{
    return usually(region->writable) || region_check_writable(region);
}

/* Makes GPU memory that the library has allocated for itself a region, which lasts as long as the agent. */
int region_open_internal(xfer_agent *agent, xfer_part buffer, unsigned device, unsigned flags,
                         xfer_region **region);
int region_close_local(xfer_region *region, int timeout_ms);
/* Withdraws and deregisters it, but keeps its memory. */
void region_leave_ports(xfer_region *region);
void region_destroy_local(xfer_region *region);
void allocation_leave(xfer_region *region);

/* A peer's regions. The first two count a use of the region, which region_put ends. */
int region_of_peer(xfer_peer *peer, const struct wire_region *described, xfer_region **region);
int region_from_key(xfer_peer *peer, const void *key, size_t length, xfer_region **region);
xfer_region *region_known(const xfer_peer *peer, uint64_t id);
/* Turns that use into a handle of the user's, or fails and ends the use. */
int region_open_remote(xfer_region *region, xfer_region **handle);
void region_destroy_remote(xfer_region *region);

/* Ends a use, of either kind of region. */
static inline void region_put(xfer_region *region)
{
    if (!--region->uses && region->peer)
        region_destroy_remote(region);
}

void region_close_remote(xfer_region *region);

/* Names. */
int region_publish(xfer_region *region, const char *name);
void region_unpublish(xfer_region *region);
frame_handler on_find, on_found;
note_handler on_published;

/* Our own GPU memory. */
/* Finds the device of a buffer that is to be a region, and prepares it. Call it without the lock. */
int gpu_region_locate(xfer_agent *agent, xfer_part buffer, xfer_memory expected, unsigned *device);
/* For a new region that has a device. Unless it fails, undo it with gpu_region_close. */
int gpu_region_open(xfer_region *region, const xfer_access *access);
/* The driver's part goes on in the background. */
void gpu_region_close(xfer_region *region);
/* Whether a copy that was started before its withdrawal, if any, may still touch it. */
bool gpu_region_is_copied(const xfer_region *region);
int gpu_region_register(xfer_region *region, const struct port *port, struct provider_memory **memory);

/* Holders. `id` is the region's, or for a loan the send's. A transient region closes with its holder. */
int holder_add_grant(xfer_peer *peer, xfer_region *region, uint64_t id, bool with_gpu_handles);
/* The region behind a grant that the peer has not released, or NULL. */
xfer_region *holder_region(const xfer_peer *peer, uint64_t id);
/* `keep` leaves the peer a holder even with no grant left, until holders_drop_released. */
void holder_release(xfer_peer *peer, uint64_t id, uint64_t grants, bool keep);
/* The peer has not released a loan in time. With `may_deregister`, a region that nothing else uses loses its
 * keys, and the peer is then no holder. */
void holder_abandon(xfer_peer *peer, uint64_t id, bool may_deregister);
void holders_drop_released(xfer_peer *peer);
bool peer_is_a_holder(const xfer_peer *peer);
void holders_revoke(xfer_region *region);
bool holders_are_done(xfer_region *region);
/* Whether none can reach the region except with a provider's key. */
bool holders_have_only_keys(const xfer_region *region);
/* Names a peer that is not done, and returns -EBUSY. */
int holders_refuse_close(xfer_region *region);
void holders_drop_for_peer(xfer_peer *peer);
void holders_drop_for_region(xfer_region *region);
