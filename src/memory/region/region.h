/* Regions: our own, the handles of a peer's, and the grants that let a peer reach memory without us. */
#pragma once
#include "agent/objects/gpu.h"

#define RIGHTS (XFER_READ | XFER_WRITE)

enum grant { GRANT_NONE, GRANT_ASKED, GRANT_HELD, GRANT_REFUSED };

/* A provider's key of a peer's region, for one link. */
struct link_key {
    struct provider_key *imported;
    const unsigned char *bytes;
    size_t length;
};

/* A peer's GPU region, as one of our devices sees it. */
struct view {
    struct view *next;
    unsigned device;
    uint64_t address;           /* 0 if it could not be opened */
    bool foreign;               /* it is this process's own memory, on another device */
    struct memory_view *opened; /* NULL within this process */
};

struct registration {
    const struct port *port;
    struct provider_memory *memory;
    uint64_t retry_at; /* if it has failed */
};

struct xfer_region {
    xfer_agent *agent;
    xfer_peer *peer; /* NULL for our own */
    uint64_t id;     /* 0 for all of a peer's addressable memory */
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
    bool read_only; /* some of its pages cannot be written, so nothing may be */
    bool located;
    size_t origin; /* of topology/nearness.h, once it is located */
    struct wire_memfd memfd;
    char *name;
    struct map_node name_node;
    struct list holders;
    struct registration *registrations; /* by port */
    unsigned registration_count;
    unsigned device; /* 0 for host memory */
    bool frees_gpu_memory;
    struct range gpu_range;
    struct memory_share *shares[2]; /* for this host, and for others */
    int dmabuf_fd;                  /* or -1 */
    uint64_t dmabuf_offset;

    /* A peer's. */
    size_t opens;
    enum grant grant;
    bool addressed;  /* it is in peer->addressed, which counts as a use */
    uint64_t grants; /* received and not yet released */
    size_t native_ops;
    char *mapping;
    struct link_key *keys;
    struct memory_share their_share;
    struct view *views;
};

static inline bool region_covers(const xfer_region *region, uint64_t offset, uint64_t length)
{
    return offset <= region->length && length <= region->length - offset;
}

struct wire_region region_describe(const xfer_region *region);
void region_make_key(const xfer_region *region, void *key);

/* Ours. */
/* Returns the region that holds a peer's piece, or sets *status. */
xfer_region *region_resolve(xfer_agent *agent, const struct wire_piece *piece, unsigned right, int *status);
/* Registers it with the port on first use. */
int region_registration(xfer_region *region, const struct port *port, struct provider_memory **memory);

/* The same for a transfer, which does not try again soon after a failure. NULL if it is not registered. */
static inline struct provider_memory *region_memory_for(xfer_region *region, const struct port *port)
{
    const struct registration *known =
        port->index < region->registration_count ? &region->registrations[port->index] : NULL;
    struct provider_memory *memory = known ? known->memory : NULL;
    if (!usually(memory) && (!known || coarse_now() >= known->retry_at))
        region_registration(region, port, &memory);
    return memory;
}

int region_close_local(xfer_region *region, int timeout_ms);
/* Withdraws and deregisters it, but keeps its memory. */
void region_leave_ports(xfer_region *region);
void region_destroy_local(xfer_region *region);

/* A peer's. Each returns a use of the region. */
int region_of_peer(xfer_peer *peer, const struct wire_region *described, xfer_region **region);
int region_from_key(xfer_peer *peer, const void *key, size_t length, xfer_region **region);
xfer_region *region_known(const xfer_peer *peer, uint64_t id);
/* Turns that use into a handle of the user's. */
void region_open_remote(xfer_region *region);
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
void on_find(xfer_peer *peer, const void *frame, size_t length);
void on_found(xfer_peer *peer, const void *frame, size_t length);
void on_published(xfer_peer *peer, const void *frame, size_t length);

/* Grants that we hold. */
enum reach { REACH_YES, REACH_LATER, REACH_NO };
void grant_ask(xfer_region *region);
enum reach grant_reach_address(xfer_request *request, const struct piece *piece, xfer_region **region,
                               uint64_t *offset);

/* Finds the granted region of a request's piece and the piece's offset in it, or asks for the grant. */
static inline enum reach grant_reach(xfer_request *request, const struct piece *piece, xfer_region **found,
                                     uint64_t *offset)
{
    xfer_region *region = request->transfer.offer ? NULL : request->transfer.regions[piece->region];
    if (!region || !region->id)
        return grant_reach_address(request, piece, found, offset);
    *found = region;
    *offset = piece->remote;
    if (usually(region->grant == GRANT_HELD))
        return REACH_YES;
    grant_ask(region);
    return region->grant == GRANT_ASKED ? REACH_LATER : REACH_NO;
}

/* Gives the grant back if it has been revoked and no native operation needs it. */
void grant_review(xfer_region *region);
void grant_release(xfer_region *region);
struct provider_key *grant_import_key(xfer_region *region, size_t link);

/* NULL if there is none for this link. */
static inline struct provider_key *grant_key(xfer_region *region, size_t link)
{
    if (!region->keys)
        return NULL;
    return usually(region->keys[link].imported) ? region->keys[link].imported
                                                : grant_import_key(region, link);
}

void grants_forget_link(xfer_peer *peer, size_t link);
void grants_release_all(xfer_peer *peer);
void on_grant(xfer_peer *peer, const void *frame, size_t length);
void on_revoke(xfer_peer *peer, const void *frame, size_t length);

/* GPU memory, ours. */
/* Finds the device of a new region. Unless it fails, undo it with gpu_region_close. */
int gpu_region_open(xfer_region *region, const xfer_access *access);
void gpu_region_close(xfer_region *region);
int gpu_region_register(xfer_region *region, const struct port *port, struct provider_memory **memory);
/* A region of GPU memory that covers these bytes and that peers may read, or NULL. */
xfer_region *gpu_region_covering(const xfer_agent *agent, uint64_t address, uint64_t length);
/* The handles with which this peer could open it, or NULL. */
const struct memory_share *share_for(xfer_peer *peer, xfer_region *region);
void share_send(xfer_peer *peer, const struct memory_share *share);
void shares_close(xfer_region *region);

/* GPU memory, a peer's. */
void on_share(xfer_peer *peer, const void *frame, size_t length);
bool region_may_be_viewed(const xfer_region *region);
/* With the grant held, and on one host during a visit. Opens it on first use; NULL if that failed. */
const struct view *region_view(xfer_region *region, unsigned device);
void views_close(xfer_region *region);

/* Grants that peers hold. */
void holders_revoke(xfer_region *region);
bool holders_are_done(xfer_region *region);
/* Names a peer that is not done, and returns -EBUSY. */
int holders_refuse_close(xfer_region *region);
void holders_drop_for_peer(xfer_peer *peer);
void holders_drop_for_region(xfer_region *region);
void on_attach(xfer_peer *peer, const void *frame, size_t length);
void on_release(xfer_peer *peer, const void *frame, size_t length);
void on_fence(xfer_peer *peer, const void *frame, size_t length);
