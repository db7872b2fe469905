/* The message layer's part of each agent and peer. */
#include "message/message.h"
#include <sys/param.h>

static void for_each_map(struct agent_messages *messages, void (*act)(struct map *))
{
    struct map *maps[] = {&messages->exact_receives, &messages->wildcard_receives, &messages->by_source,
                          &messages->by_tag,         &messages->by_channel,        &messages->by_rendezvous,
                          &messages->handlers};
    for (size_t i = 0; i < sizeof maps / sizeof(struct map *); i++)
        act(maps[i]);
}

void messages_open(xfer_agent *agent)
{
    list_init(&agent->messages.claimed);
    list_init(&agent->messages.all_handlers);
    for_each_map(&agent->messages, map_init);
}

void messages_close(xfer_agent *agent)
{
    handlers_free(agent);
    for_each_map(&agent->messages, map_free);
}

void messages_init_peer(xfer_peer *peer)
{
    struct peer_messages *messages = &peer->messages;
    uint64_t threshold = peer->agent->settings.rendezvous_threshold;
    messages->eager_below = threshold == 1 ? 0 : threshold ? threshold : UINT64_MAX;
    map_init(&messages->pending_sends);
    list_init(&messages->held_sends);
    list_init(&messages->fresh_receives);
    list_init(&messages->unexpected);
    list_init(&messages->for_handlers);
    list_init(&messages->run_handlers.node);
}

void messages_connect_peer(xfer_peer *peer, uint64_t credit)
{
    peer->messages.credit = credit;
}

void messages_free_peer(xfer_peer *peer)
{
    map_free(&peer->messages.pending_sends);
}

bool messages_are_waiting(const xfer_peer *peer)
{
    return !list_empty(&peer->messages.unexpected);
}

int messages_set_close_count(xfer_peer *peer, uint64_t receives, bool from_start)
{
    struct peer_messages *messages = &peer->messages;
    uint64_t ended = messages->receives_ended;
    if (messages->closes_by_count)
        return fail(-EALREADY, "peer %s is already set to close", peer->name);
    if (from_start && receives < ended)
        return fail(-EINVAL, "%llu receives from peer %s have already ended, which is more than %llu",
                    (unsigned long long)ended, peer->name, (unsigned long long)receives);
    messages->closes_by_count = true;
    messages->close_after = from_start ? receives : ended + MIN(receives, UINT64_MAX - ended);
    return 0;
}

bool messages_reached_close_count(const xfer_peer *peer)
{
    return peer->messages.closes_by_count && peer->messages.receives_ended >= peer->messages.close_after;
}
