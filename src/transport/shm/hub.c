/* The hub: what all the shm links of one agent share.
 *
 * It polls the busy links, which are called watched. The sender on any other link rings the agent's doorbell,
 * and that link is then watched again. The hub also leases out bulk rings, so that only a bounded number of
 * them take memory. */
#include "transport/shm/shm.h"
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

/* How long a link is still polled after it has asked for the doorbell. It is far longer than a store takes to
 * become visible, so no frame is missed: see shm_ring_bell_if_unwatched. */
#define GRACE_TIME (2 * MILLISECOND)
/* A bulk ring that is unused for this long gives back its lease and its pages. */
#define LEASE_TIME (500 * MILLISECOND)
/* Polling this many idle links costs less than using the doorbell. */
#define ALWAYS_WATCHED 4

static void review_watched(struct timer *timer);

static void plan_review(struct shm_hub *hub)
{
    if (!timer_is_set(&hub->watch_review))
        timer_set(&hub->loop->timers, &hub->watch_review, clock_now() + GRACE_TIME, review_watched);
}

void shm_watch(struct shm_link *link)
{
    struct shm_hub *hub = link->hub;
    link->active = true;
    link->doorbell_since = 0;
    atomic_store_explicit(&link->in->unwatched, 0, memory_order_relaxed);
    atomic_store_explicit(&link->out->wants_room, 0, memory_order_relaxed);
    if (list_linked(&link->watch_node))
        return;
    list_append(&hub->watched, &link->watch_node);
    if (++hub->watched_count > ALWAYS_WATCHED)
        plan_review(hub);
}

/* Asks the peer to ring the doorbell from now on. The link stays watched for GRACE_TIME. */
static void request_doorbell(struct shm_link *link, uint64_t now)
{
    if (link->doorbell_since)
        return;
    link->doorbell_since = now;
    link->out->wants_room = link->blocked;
    link->in->unwatched = 1;
    plan_review(link->hub);
}

static void unwatch(struct shm_link *link)
{
    link->hub->watched_count -= list_linked(&link->watch_node);
    list_remove(&link->watch_node);
}

static void review_watched(struct timer *timer)
{
    struct shm_hub *hub = CONTAINER(timer, struct shm_hub, watch_review);
    uint64_t now = clock_now();
    LIST_EACH (link, &hub->watched, struct shm_link, watch_node) {
        if (link->doorbell_since && now - link->doorbell_since >= GRACE_TIME && !shm_link_has_work(link))
            unwatch(link);
        else if (link->doorbell_since || hub->watched_count > ALWAYS_WATCHED)
            plan_review(hub);
        if (!link->active && hub->watched_count > ALWAYS_WATCHED)
            request_doorbell(link, now);
        link->active = false;
    }
}

void shm_ring_bell(struct shm_link *link)
{
    struct doorbell *doorbell = link->their_doorbell;
    uint32_t bell = link->out->bell % BELLS;
    doorbell->words[bell / 64] |= (uint64_t)1 << bell % 64;
    doorbell->summary |= (uint64_t)1 << bell / 64;
    if (doorbell->asleep && atomic_exchange(&doorbell->asleep, 0))
        eventfd_write(link->their_wake_fd, 1);
}

static void read_doorbell(struct shm_hub *hub)
{
    for (uint64_t words = atomic_exchange(&hub->doorbell->summary, 0); words; words &= words - 1) {
        unsigned word = (unsigned)__builtin_ctzll(words);
        for (uint64_t bits = atomic_exchange(&hub->doorbell->words[word], 0); bits; bits &= bits - 1)
            MAP_EACH (node, &hub->bells, word * 64 + (unsigned)__builtin_ctzll(bits))
                shm_watch(CONTAINER(node, struct shm_link, bell_node));
    }
}

static bool poll_links(struct source *source)
{
    struct shm_hub *hub = CONTAINER(source, struct shm_hub, source);
    bool worked = false;
    if (atomic_load_explicit(&hub->doorbell->summary, memory_order_relaxed))
        read_doorbell(hub);
    LIST_EACH (link, &hub->watched, struct shm_link, watch_node) {
        if (!shm_link_poll(link))
            continue;
        worked = link->active = true;
        if (link->doorbell_since)
            shm_watch(link);
    }
    return worked;
}

static int arm_links(struct source *source)
{
    struct shm_hub *hub = CONTAINER(source, struct shm_hub, source);
    uint64_t now = clock_now();
    LIST_EACH (link, &hub->watched, struct shm_link, watch_node) {
        request_doorbell(link, now);
        if (shm_link_has_work(link))
            return -EAGAIN;
    }
    atomic_store_explicit(&hub->doorbell->has_thread, hub->loop->has_thread, memory_order_relaxed);
    hub->doorbell->asleep = 1;
    return hub->doorbell->summary ? -EAGAIN : 0;
}

static void end_lease(struct shm_link *link)
{
    link->hub->lease_count -= list_linked(&link->lease_node);
    list_remove(&link->lease_node);
}

static void review_leases(struct timer *timer)
{
    struct shm_hub *hub = CONTAINER(timer, struct shm_hub, lease_review);
    LIST_EACH (link, &hub->leased, struct shm_link, lease_node) {
        if (!link->bulk_used && !link->blocked) {
            shm_link_reclaim(link);
            if (link->room_until - link->sent == SLOTS) {
                madvise(link->bulk.bytes, link->bulk.size, MADV_REMOVE);
                end_lease(link);
            }
        }
        link->bulk_used = false;
    }
    if (hub->lease_count)
        timer_set(&hub->loop->timers, timer, clock_now() + LEASE_TIME, review_leases);
}

bool shm_lease(struct shm_link *link)
{
    struct shm_hub *hub = link->hub;
    link->bulk_used = true;
    if (list_linked(&link->lease_node))
        return true;
    if (hub->lease_count == SHM_BULK_LEASES)
        return false;
    list_append(&hub->leased, &link->lease_node);
    if (!hub->lease_count++)
        timer_set(&hub->loop->timers, &hub->lease_review, clock_now() + LEASE_TIME, review_leases);
    return true;
}

void shm_hub_add(struct shm_hub *hub, struct shm_link *link)
{
    link->hub = hub;
    list_init(&link->watch_node);
    list_init(&link->lease_node);
    link->in->bell = hub->next_bell++ % BELLS;
    map_add(&hub->bells, &link->bell_node, link->in->bell);
    shm_watch(link);
    if (!list_linked(&hub->source.node))
        list_append(&hub->loop->sources, &hub->source.node);
}

void shm_hub_remove(struct shm_hub *hub, struct shm_link *link)
{
    unwatch(link);
    end_lease(link);
    map_remove(&hub->bells, &link->bell_node);
}

int shm_hub_open(struct shm_hub *hub, struct loop *loop, const struct log *log)
{
    *hub = (struct shm_hub){.source = {.poll = poll_links, .arm = arm_links}, .loop = loop, .log = log};
    list_init(&hub->source.node);
    list_init(&hub->watched);
    list_init(&hub->leased);
    map_init(&hub->bells);
    hub->doorbell_fd = memfd_create("xfer-doorbell", MFD_CLOEXEC);
    if (hub->doorbell_fd < 0 || ftruncate(hub->doorbell_fd, sizeof *hub->doorbell) ||
        !(hub->doorbell = shm_map(hub->doorbell_fd, sizeof *hub->doorbell, true)))
        return fail_errno("cannot make the agent's shared memory");
    return 0;
}

void shm_hub_close(struct shm_hub *hub)
{
    if (hub->doorbell)
        munmap(hub->doorbell, sizeof *hub->doorbell);
    if (hub->doorbell_fd >= 0)
        close(hub->doorbell_fd);
    map_free(&hub->bells);
}
