/* The transport between agents on one host, and direct access to such a peer's memory. */
#pragma once
#include "base/loop/loop.h"
#include "base/map.h"
#include "control/control.h"
#include "transport/shm/layout.h"
#include "transport/transport.h"
#include <sys/uio.h>

/* All the shm links of one agent. */
struct shm_hub {
    struct source source;
    struct loop *loop;
    const struct log *log;
    struct doorbell *doorbell;
    int doorbell_fd;
    struct list watched, leased;
    size_t watched_count, lease_count;
    struct map bells;
    uint32_t next_bell;
    struct timer watch_review, lease_review;
};

/* The sender's state of a ring of bytes. Positions only grow, and wrap at 2^32. */
struct ring {
    unsigned char *bytes;
    uint32_t size, head, tail;
    uint32_t used; /* no frame lies beyond this offset */
};

struct shm_link {
    struct transport transport;
    struct fifo *out, *in;
    uint32_t sent, room_until, received;
    uint32_t claimed, claimed_after, reclaimed_after; /* frame numbers, for claim_slots */
    bool flowing;                                     /* the last poll found frames */
    bool blocked;
    bool active; /* had traffic since the hub's last review */
    struct list watch_node;
    uint64_t doorbell_since; /* when it asked the peer to use the doorbell, or 0 */

    struct ring small, bulk, *reserved;
    struct {
        uint32_t small, bulk;
    } heads[SLOTS]; /* the rings' heads after each frame, to free its room */
    struct list lease_node;
    bool bulk_used;

    struct shm_hub *hub;
    struct map_node bell_node;
    struct link_memory *memory;
    struct doorbell *their_doorbell;
    int their_wake_fd;

    pid_t pid;
    const atomic_bool *exited;
    bool cma_denied;
    enum { THREADS_UNTRIED, THREADS_SEEN, THREADS_HIDDEN } threads : 8; /* the peer's, in /proc */
    uint8_t offers; /* of ours, that it may still act on */
    struct {
        uint64_t inode, length;
        char *memory; /* NULL if it could not be mapped */
    } helped;
};

extern const struct transport_kind shm_kind;

static inline struct shm_link *shm_link_of(struct transport *transport)
{
    return CONTAINER(transport, struct shm_link, transport);
}

int shm_hub_open(struct shm_hub *hub, struct loop *loop, const struct log *log);
void shm_hub_close(struct shm_hub *hub);
void shm_hub_add(struct shm_hub *hub, struct shm_link *link);
void shm_hub_remove(struct shm_hub *hub, struct shm_link *link);
/* Starts polling the link, so that its peer need not ring the doorbell. */
void shm_watch(struct shm_link *link);
/* Takes or renews a lease on the link's bulk ring. Returns false if the agent has none left. */
bool shm_lease(struct shm_link *link);
void shm_ring_bell(struct shm_link *link);

/* There is no fence here, since it would stall every frame for a cache miss. So the sender may read the flag
 * just before its frame is visible, and not ring. The receiver covers that by polling on for a while after it
 * sets the flag. */
static inline void shm_ring_bell_if_unwatched(struct shm_link *link)
{
    atomic_signal_fence(memory_order_seq_cst);
    if (atomic_load_explicit(&link->out->unwatched, memory_order_acquire))
        shm_ring_bell(link);
}

/* Takes the session's fds, also when it fails. */
int shm_link_open(struct shm_hub *hub, struct session *session, const struct transport_user *user,
                  void *owner, struct shm_link **link);
bool shm_link_poll(struct shm_link *link);
bool shm_link_has_work(const struct shm_link *link);
/* Frees the room of the frames that the peer has consumed. */
void shm_link_reclaim(struct shm_link *link);
void shm_link_unblock(struct shm_link *link);

/* Call this before any direct access to the peer's memory, and shm_access_end after it. It returns false if
 * the peer has closed, or has made a revocation whose frame we have not read yet. */
bool shm_access_begin(struct shm_link *link);
/* Returns true if the peer has neither closed nor revoked anything meanwhile. */
bool shm_access_end(struct shm_link *link);
/* The same for an access by a GPU. Several may be under way, and each must be ended whatever it returned. */
bool shm_gpu_access_begin(struct shm_link *link);
bool shm_gpu_access_end(struct shm_link *link);
/* Refuses the peer any new direct access until it has read the frame that says what is revoked. Returns a
 * mark, with which shm_access_is_over tells when an access already under way has ended. */
uint32_t shm_revoke(struct transport *transport);
bool shm_access_is_over(struct transport *transport, uint32_t mark);
bool shm_is_accessed(struct transport *transport);
bool shm_revocation_is_unread(const struct shm_link *link);
bool shm_peer_is_polling(const struct shm_link *link);
/* Whether it is polling, or has a progress thread that a frame would wake. */
bool shm_peer_will_answer(const struct shm_link *link);

/* Copies all of `length` bytes between processes, or returns false. */
bool shm_copy(struct shm_link *link, bool write, const struct iovec *local, const struct iovec *remote,
              size_t count, size_t length);
/* Maps a memfd of the peer, or returns NULL. */
void *shm_map_theirs(const struct shm_link *link, int fd, uint64_t inode, size_t length, bool writable);
/* The same for a peer's region, when we do part of its copy. The mapping is cached until another replaces
 * it. */
char *shm_map_helped(struct shm_link *link, int fd, uint64_t inode, size_t length);
/* Maps a memfd so that a forked child does not inherit it, or returns NULL. */
void *shm_map(int fd, size_t length, bool writable);
