/* Sending and receiving frames on one shm link. */
#include "transport/shm/shm.h"
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

/* The longest frame that can always be sent, even with no bulk ring. */
#define ALWAYS_FITS (SHM_EAGER_UNLEASED + 256)
/* Longer frames go to the bulk ring if they can, since too few of them would fit in the small ring. */
#define SMALL_FRAME KIB

#define CLAIMED_IN_A_POLL 8
#define FETCHED_AHEAD 4
#define CLAIMED_AHEAD 8

static uint32_t in_lines(size_t length)
{
    return (uint32_t)roundup(length, 64);
}

/* Frames do not wrap, so this may skip the end of the ring. */
static void *ring_reserve(struct ring *ring, size_t length)
{
    uint32_t need = in_lines(length), at = ring->head & (ring->size - 1);
    uint32_t skip = at + need > ring->used ? ring->size - at : 0;
    if (ring->head == ring->tail)
        ring->tail += skip;
    if (ring->head + skip + need - ring->tail > ring->size)
        return NULL;
    ring->head += skip;
    return ring->bytes + (ring->head & (ring->size - 1));
}

static void ring_free_until(struct ring *ring, uint32_t position)
{
    if (position - ring->tail <= ring->head - ring->tail)
        ring->tail = position;
}

void shm_link_reclaim(struct shm_link *link)
{
    uint32_t consumed = atomic_load_explicit(&link->out->consumed, memory_order_acquire);
    if (consumed + SLOTS == link->room_until)
        return;
    link->room_until = consumed + SLOTS;
    if (link->hub->lease_count < SHM_BULK_LEASES)
        link->transport.eager_max = SHM_EAGER_MAX;
    ring_free_until(&link->small, link->heads[(consumed - 1) % SLOTS].small);
    ring_free_until(&link->bulk, link->heads[(consumed - 1) % SLOTS].bulk);
}

static void *reserve_slot(struct shm_link *link)
{
    link->reserved = NULL;
    return slot_of(link->out, link->sent)->frame;
}

static void *find_room(struct shm_link *link, size_t least, size_t *length)
{
    if (link->sent == link->room_until)
        return NULL;
    if (*length <= SHM_INLINE_FRAME)
        return reserve_slot(link);
    bool leased = *length > SMALL_FRAME && shm_lease(link);
    if (*length > SMALL_FRAME)
        link->transport.eager_max = leased ? SHM_EAGER_MAX : SHM_EAGER_UNLEASED;
    if (leased) {
        link->reserved = &link->bulk;
        *length = MIN(*length, SHM_CHUNK + 256);
    } else {
        link->reserved = &link->small;
        *length = MAX(least, MIN(*length, SMALL_RING / 4));
    }
    return ring_reserve(link->reserved, *length);
}

NOT_INLINED static void *reserve_anywhere(struct shm_link *link, size_t least, size_t *length)
{
    /* Such a frame needs the bulk ring, as it may never fit in the small one. Without a lease, do not
     * wait. */
    if (least > ALWAYS_FITS && !shm_lease(link)) {
        link->transport.eager_max = SHM_EAGER_UNLEASED;
        return NULL;
    }
    void *frame = find_room(link, least, length);
    if (frame)
        return frame;
    shm_link_reclaim(link);
    frame = find_room(link, least, length);
    if (!frame && !link->blocked) {
        link->blocked = true;
        link->hub->loop->stirred = true;
        shm_watch(link);
    }
    return frame;
}

static void *reserve(struct transport *transport, size_t least, size_t *length)
{
    struct shm_link *link = shm_link_of(transport);
    return usually(*length <= SHM_INLINE_FRAME && link->sent != link->room_until)
               ? reserve_slot(link)
               : reserve_anywhere(link, least, length);
}

static bool commit(struct transport *transport, size_t length, struct list *receipt)
{
    struct shm_link *link = shm_link_of(transport);
    struct ring *ring = link->reserved;
    uint32_t index = link->sent % SLOTS;
    struct slot *slot = slot_of(link->out, link->sent);
    (void)receipt;
    if (ring) {
        slot->offset =
            (uint32_t)(ring->bytes - (unsigned char *)link->memory) + (ring->head & (ring->size - 1));
        ring->head += in_lines(length);
    }
    link->heads[index].small = link->small.head;
    link->heads[index].bulk = link->bulk.head;
    slot->place = (uint32_t)length | (ring ? SLOT_IN_RING : 0);
    atomic_store_explicit(&slot->sequence, ++link->sent, memory_order_release);
    /* A long burst outruns claim_slots, and the agent's unlock then waits for each store's cache miss. */
    prefetch_to_write(slot_of(link->out, link->sent + CLAIMED_AHEAD));
    shm_ring_bell_if_unwatched(link);
    return true;
}

static bool has_frame(const struct shm_link *link)
{
    const struct slot *slot = slot_of(link->in, link->received);
    return atomic_load_explicit(&slot->sequence, memory_order_acquire) == link->received + 1;
}

static bool has_new_room(const struct shm_link *link)
{
    return link->blocked &&
           atomic_load_explicit(&link->out->consumed, memory_order_acquire) + SLOTS != link->room_until;
}

bool shm_link_has_work(const struct shm_link *link)
{
    return has_frame(link) || has_new_room(link);
}

/* Returns the frame's length. */
static size_t receive_frame(struct shm_link *link)
{
    const struct slot *slot = slot_of(link->in, link->received++);
    size_t length = slot->place & ~SLOT_IN_RING;
    const struct transport *transport = &link->transport;
    if (!(slot->place & SLOT_IN_RING) && length <= SHM_INLINE_FRAME)
        transport->user->received(transport->owner, slot->frame, length);
    else if (slot->offset + length <= sizeof *link->memory)
        transport->user->received(transport->owner, (char *)link->memory + slot->offset, length);
    else
        transport->user->failed(transport->owner, "the shared memory is corrupt");
    return length;
}

ON_HOT_PATH NOT_INLINED static void receive_frames(struct shm_link *link, int most)
{
    size_t bytes = 0;
    for (uint32_t ahead = 1; most > 1 && ahead < FETCHED_AHEAD; ahead++)
        __builtin_prefetch(slot_of(link->in, link->received + ahead));
    for (int frames = 0; frames < most && bytes < SHM_BULK_RING / 2 && has_frame(link); frames++) {
        if (most > 1)
            __builtin_prefetch(slot_of(link->in, link->received + FETCHED_AHEAD));
        bytes += receive_frame(link);
        atomic_store_explicit(&link->in->consumed, link->received, memory_order_release);
    }
    atomic_signal_fence(memory_order_seq_cst);
    if (atomic_load_explicit(&link->in->wants_room, memory_order_relaxed))
        shm_ring_bell_if_unwatched(link);
}

/* While idle, moves the cache lines of free slots from the receiver's CPU to ours, so that a later burst does
 * not miss on each. Stores do that better than prefetches, of which the CPU drops some. */
NOT_INLINED static void claim_slots(struct shm_link *link)
{
    if (link->claimed - link->sent > SLOTS)
        link->claimed = link->sent + 1;
    if (link->room_until - link->sent < SLOTS / 2 && link->reclaimed_after != link->sent) {
        link->reclaimed_after = link->sent;
        shm_link_reclaim(link);
    }
    for (int i = 0; i < CLAIMED_IN_A_POLL; i++) {
        if (link->claimed - link->sent >= link->room_until - link->sent) {
            link->claimed_after = link->sent;
            return;
        }
        slot_of(link->out, link->claimed++)->place = 0;
    }
}

ON_HOT_PATH bool shm_link_poll(struct shm_link *link)
{
    bool frames = has_frame(link), room = has_new_room(link);
    /* Looking for a second frame costs a cache miss, which would delay the reply to a single one. So take
     * many only if the last poll found frames too, or the link has been idle. */
    if (frames)
        receive_frames(link, link->flowing || link->doorbell_since ? SLOTS : 1);
    else if (link->claimed_after != link->sent && !link->blocked)
        claim_slots(link);
    link->flowing = frames;
    if (room) {
        shm_link_reclaim(link);
        shm_link_unblock(link);
    }
    return frames || room;
}

void shm_link_unblock(struct shm_link *link)
{
    link->blocked = false;
    link->transport.user->writable(link->transport.owner);
}

static void drain(struct transport *transport)
{
    struct shm_link *link = shm_link_of(transport);
    for (int i = 0; i < SLOTS && has_frame(link); i++)
        receive_frames(link, SLOTS);
}

/* Stops frames and direct access in both directions. shm_access_is_over works until the transport is closed.
 */
static void shut(struct transport *transport)
{
    struct shm_link *link = shm_link_of(transport);
    if (link->out->closed)
        return;
    link->out->closed = 1;
    shm_hub_remove(link->hub, link);
}

static void free_link(struct shm_link *link)
{
    if (link->memory)
        munmap(link->memory, sizeof *link->memory);
    if (link->their_doorbell)
        munmap(link->their_doorbell, sizeof *link->their_doorbell);
    if (link->helped.memory)
        munmap(link->helped.memory, link->helped.length);
    close(link->their_wake_fd);
    free(link);
}

static void close_link(struct transport *transport)
{
    shut(transport);
    free_link(shm_link_of(transport));
}

const struct transport_kind shm_kind = {.packed_name = method_names[METHOD_RING],
                                        .delivers_on_commit = true,
                                        .drain = drain,
                                        .close = close_link,
                                        .revoke = shm_revoke,
                                        .access_is_over = shm_access_is_over,
                                        .is_accessed = shm_is_accessed,
                                        .shut = shut};

static int map_link(struct shm_link *link, const struct session *session)
{
    if (ftruncate(session->link_fd, sizeof *link->memory) ||
        !(link->memory = shm_map(session->link_fd, sizeof *link->memory, true)) ||
        !(link->their_doorbell = shm_map(session->doorbell_fds[0], sizeof(struct doorbell), true)))
        return fail_errno("cannot map the memory shared with %s", session->name);
    return 0;
}

int shm_link_open(struct shm_hub *hub, struct session *session, const struct transport_user *user,
                  void *owner, struct shm_link **opened)
{
    struct shm_link *link = calloc(1, sizeof *link);
    int status = link ? map_link(link, session) : fail_memory();
    close(session->link_fd);
    close(session->doorbell_fds[0]);
    if (!link) {
        close(session->doorbell_fds[1]);
        return status;
    }
    link->their_wake_fd = session->doorbell_fds[1];
    if (status) {
        free_link(link);
        return status;
    }
    int side = session->dialed;
    link->transport = (struct transport){.reserve = reserve,
                                         .commit = commit,
                                         .kind = &shm_kind,
                                         .always_fits = ALWAYS_FITS,
                                         .chunk = SHM_CHUNK,
                                         .eager_max = SHM_EAGER_MAX,
                                         .streamed_from = SHM_STREAMED_FRAME,
                                         .user = user,
                                         .owner = owner};
    link->out = &link->memory->fifos[side];
    link->in = &link->memory->fifos[session->self ? side : !side];
    link->room_until = SLOTS;
    link->small = (struct ring){.bytes = link->out->small, .size = SMALL_RING, .used = SMALL_RING_USED};
    link->bulk =
        (struct ring){.bytes = link->memory->bulk[side], .size = SHM_BULK_RING, .used = SHM_BULK_RING};
    link->pid = session->self ? getpid() : session->pid;
    link->exited = &session->exited;
    shm_hub_add(hub, link);
    *opened = link;
    return 0;
}
