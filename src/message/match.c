/* Finding the oldest receive that accepts a message. Receives are hashed by the bits that they care for. */
#include "message/message.h"

static bool accepts(const xfer_peer *from, uint32_t channel, uint64_t tag, uint64_t mask,
                    const xfer_peer *source, uint32_t its_channel, uint64_t its_tag)
{
    return channel == its_channel && !((tag ^ its_tag) & mask) && (!from || from == source);
}

/* Under a mask of 0 any receive is found, so that one serves when all the others are taken. */
static uint8_t choose_mask(xfer_agent *agent, uint64_t mask)
{
    uint8_t unused = 0;
    for (uint8_t i = 0; i < HASHED_MASKS; i++) {
        if (agent->messages.masks[i].mask == mask)
            return i;
        if (!unused && !agent->messages.masks[i].receives)
            unused = i;
    }
    if (unused)
        agent->messages.masks[unused].mask = mask;
    return unused;
}

void match_hash_receive(xfer_request *request)
{
    xfer_agent *agent = request->agent;
    const xfer_result *wanted = &request->result;
    request->receive.hashed = true;
    agent->messages.hashed_receives[wanted->channel % CHANNEL_GROUPS]++;
    if (request->receive.mask != XFER_EXACT_TAG) {
        request->receive.mask_use = choose_mask(agent, request->receive.mask);
        struct mask_use *use = &agent->messages.masks[request->receive.mask_use];
        use->receives++;
        map_add(&agent->messages.wildcard_receives, &request->receive.node,
                match_key(wanted->peer, wanted->channel, wanted->tag & use->mask));
        return;
    }
    map_add(&agent->messages.exact_receives, &request->receive.node,
            match_key(wanted->peer, wanted->channel, wanted->tag));
    agent->messages.any_source_receives += !wanted->peer;
}

static void unhash_receive(xfer_request *request)
{
    xfer_agent *agent = request->agent;
    bool exact = request->receive.mask == XFER_EXACT_TAG;
    map_remove(exact ? &agent->messages.exact_receives : &agent->messages.wildcard_receives,
               &request->receive.node);
    if (exact)
        agent->messages.any_source_receives -= !request->result.peer;
    else
        agent->messages.masks[request->receive.mask_use].receives--;
    agent->messages.hashed_receives[request->result.channel % CHANNEL_GROUPS]--;
}

inline void match_remove_receive(xfer_request *request)
{
    if (request->receive.hashed)
        unhash_receive(request);
    else
        list_remove(&request->receive.node.same);
}

/* The older of `best` and the first receive under this key that accepts the message. */
static inline xfer_request *older_receive(xfer_request *best, const struct map *map, uint64_t key,
                                          const xfer_peer *peer, uint32_t channel, uint64_t tag)
{
    MAP_EACH (node, map, key) {
        xfer_request *request = CONTAINER(node, xfer_request, receive.node);
        const xfer_result *wanted = &request->result;
        if (best && best->receive.order < request->receive.order)
            break;
        if (accepts(wanted->peer, wanted->channel, wanted->tag, request->receive.mask, peer, channel, tag))
            return request;
    }
    return best;
}

static xfer_request *directed_receive(xfer_peer *peer, uint32_t channel, uint64_t tag)
{
    const struct map *map = &peer->agent->messages.exact_receives;
    struct list *fresh = &peer->messages.fresh_receives;
    xfer_request *found =
        map->count ? older_receive(NULL, map, match_key(peer, channel, tag), peer, channel, tag) : NULL;
    while (!found && !list_empty(fresh)) {
        xfer_request *oldest = LIST_FIRST(fresh, xfer_request, receive.node.same);
        if (receive_accepts(oldest, channel, tag))
            return oldest;
        list_pop(fresh);
        match_hash_receive(oldest);
    }
    return found;
}

xfer_request *match_take_receive(xfer_peer *peer, uint32_t channel, uint64_t tag)
{
    const xfer_agent *agent = peer->agent;
    receives_expand(peer);
    xfer_request *best = directed_receive(peer, channel, tag);
    if (agent->messages.any_source_receives)
        best = older_receive(best, &agent->messages.exact_receives, match_key(NULL, channel, tag), peer,
                             channel, tag);
    const struct map *wildcards = &agent->messages.wildcard_receives;
    size_t left = wildcards->count;
    for (const struct mask_use *use = agent->messages.masks; left; left -= use++->receives) {
        if (!use->receives)
            continue;
        best = older_receive(best, wildcards, match_key(peer, channel, tag & use->mask), peer, channel, tag);
        best = older_receive(best, wildcards, match_key(NULL, channel, tag & use->mask), peer, channel, tag);
    }
    if (best)
        match_remove_receive(best);
    return best;
}
