/* Waiting for a word of our own. A peer on this host changes it without sending a frame, so the loop polls
 * it. */
#include "memory/region/region.h"

struct watch {
    struct source source;
    const xfer_region *region;
    const xfer_peer *from;
    const _Atomic uint64_t *word;
    uint64_t value, seen;
    bool told;
};

static bool is_over(void *argument)
{
    struct watch *watch = argument;
    bool hopeless = watch->region->withdrawn || (watch->from && watch->from->status);
    watch->seen = *watch->word;
    return watch->seen >= watch->value || hopeless;
}

/* The change counts as work, so that another thread that drives the loop wakes the one that waits. */
static bool poll_word(struct source *source)
{
    struct watch *watch = CONTAINER(source, struct watch, source);
    bool was_told = watch->told;
    watch->told = is_over(watch);
    return watch->told && !was_told;
}

static int arm_word(struct source *source)
{
    struct watch *watch = CONTAINER(source, struct watch, source);
    return !watch->told && is_over(watch) ? -EAGAIN : 0;
}

static int outcome(const struct watch *watch)
{
    if (watch->seen >= watch->value)
        return 0;
    if (watch->region->withdrawn)
        return fail(-ESTALE, "the region of the signal word is being closed");
    if (watch->from && watch->from->status)
        return peer_refuse(watch->from);
    error_set_constant("the signal word has not reached that value yet");
    return -EINPROGRESS;
}

static int check(const xfer_region *region, uint64_t offset)
{
    if (region->peer)
        return fail(-EINVAL, "the signal word to wait for must be in a region of your own");
    if (!region_covers(region, offset, sizeof(uint64_t)))
        return fail(-ERANGE, "the signal word, at offset %llu, lies outside the region",
                    (unsigned long long)offset);
    if (region->device)
        return fail(-ENOTSUP, "the signal word is not host memory");
    if ((region->address + offset) % sizeof(uint64_t))
        return fail(-EINVAL, "the address of the signal word is not a multiple of 8");
    return 0;
}

int xfer_signal_wait(xfer_region *handle, uint64_t offset, uint64_t value, xfer_peer *from_handle,
                     int timeout_ms, uint64_t *seen)
{
    xfer_region *region;
    xfer_peer *from;
    int status = handle_enter(handle, "the region of the signal word", &region);
    if (status)
        return status;
    xfer_agent *agent = region->agent;
    if ((status = peer_or_any(agent, from_handle, &from)) || (status = check(region, offset)))
        return agent_leave(agent, status);
    struct watch watch = {.source = {.poll = poll_word, .arm = arm_word},
                          .region = region,
                          .from = from ? peer_get(from) : NULL,
                          .word = (const _Atomic uint64_t *)(uintptr_t)(region->address + offset),
                          .value = value};
    region->uses++;
    /* Last, so that it looks at the word only after each peer has been told to ring our doorbell. */
    list_append(&agent->loop.sources, &watch.source.node);
    loop_wait(&agent->loop, is_over, &watch, timeout_ms);
    list_remove(&watch.source.node);
    status = outcome(&watch);
    if (seen)
        *seen = watch.seen;
    region_put(region);
    if (from)
        peer_put(from);
    return agent_leave(agent, status);
}
