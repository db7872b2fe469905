/* Finding the oldest unexpected message that a receive accepts.
 *
 * Exact tags are always hashed. A receive with any other mask searches in order, which is quickest while
 * receives take the oldest messages. Once such searches have cost as much as hashing every message would, the
 * messages are also hashed under that mask. */
#include "message/message.h"
#include <stdlib.h>

/* A search of up to this many messages costs less than a lookup, so it does not count. */
#define SHORT_SEARCH 8
#define STEPS_TO_HASH_ONE 2

/* A message's place in each index. */
struct indexed {
    xfer_message *message;
    struct map_node nodes[MASK_INDEXES];
};

static struct map_node *node_in(const struct agent_messages *messages, const struct mask_index *index,
                                const xfer_message *message)
{
    return &message->indexed->nodes[index - messages->indexes];
}

static void drop_index(struct agent_messages *messages, struct mask_index *index)
{
    map_free(&index->map);
    index->in_use = false;
    messages->index_count--;
}

static void add_to_index(struct agent_messages *messages, struct mask_index *index, xfer_message *message)
{
    if (!message->indexed && (message->indexed = malloc(sizeof *message->indexed)))
        message->indexed->message = message;
    if (message->indexed)
        map_add(&index->map, node_in(messages, index, message),
                match_key(index->by_source ? message->peer : NULL, message->arrival.channel,
                          message->arrival.tag & index->mask));
    else
        drop_index(messages, index); /* searching in order needs no memory */
}

#define EACH_INDEX(index, messages)                                                                          \
    for (struct mask_index *index = (messages)->indexes;                                                     \
         (messages)->index_count && (index) < (messages)->indexes + MASK_INDEXES; (index)++)                 \
        if ((index)->in_use)

void match_add_message(xfer_message *message)
{
    struct agent_messages *messages = &message->peer->agent->messages;
    const struct arrival *arrival = &message->arrival;
    map_add(&messages->by_source, &message->by_source,
            match_key(message->peer, arrival->channel, arrival->tag));
    map_add(&messages->by_tag, &message->by_tag, match_key(NULL, arrival->channel, arrival->tag));
    map_add(&messages->by_channel, &message->by_channel, arrival->channel);
    message->indexed = NULL;
    EACH_INDEX (index, messages)
        add_to_index(messages, index, message);
}

void match_remove_message(xfer_message *message)
{
    struct agent_messages *messages = &message->peer->agent->messages;
    map_remove(&messages->by_source, &message->by_source);
    map_remove(&messages->by_tag, &message->by_tag);
    map_remove(&messages->by_channel, &message->by_channel);
    if (!message->indexed)
        return;
    EACH_INDEX (index, messages) {
        map_remove(&index->map, node_in(messages, index, message));
        if (!index->map.count)
            drop_index(messages, index);
    }
    free(message->indexed);
}

/* Takes a free index, or else the one that was used longest ago. */
static void build_index(struct agent_messages *messages, uint64_t mask, bool by_source)
{
    struct mask_index *index = messages->indexes;
    for (struct mask_index *other = index; index->in_use && other < messages->indexes + MASK_INDEXES; other++)
        if (!other->in_use || other->used_at < index->used_at)
            index = other;
    if (index->in_use)
        drop_index(messages, index);
    *index = (struct mask_index){true, by_source, mask, .used_at = ++messages->index_uses};
    map_init(&index->map);
    messages->index_count++;
    MAP_EACH_KEY (channel, &messages->by_channel)
        MAP_EACH (node, &messages->by_channel, channel->key)
            if (index->in_use)
                add_to_index(messages, index, CONTAINER(node, xfer_message, by_channel));
}

struct wanted {
    const xfer_peer *from;
    uint32_t channel;
    uint64_t tag, mask;
};

static bool is_wanted(const xfer_message *message, const struct wanted *wanted)
{
    return message->arrival.channel == wanted->channel &&
           !((message->arrival.tag ^ wanted->tag) & wanted->mask) &&
           (!wanted->from || wanted->from == message->peer);
}

/* The peer's own queue is in the same order as the channel's, so walking both in step costs as little as the
 * shorter. */
static xfer_message *search_in_order(const struct agent_messages *messages, const struct wanted *wanted,
                                     size_t *steps)
{
    const struct list *queue = wanted->from ? &wanted->from->messages.unexpected : NULL, *own = queue;
    MAP_EACH (node, &messages->by_channel, wanted->channel) {
        xfer_message *message = CONTAINER(node, xfer_message, by_channel);
        ++*steps;
        if (is_wanted(message, wanted))
            return message;
        if (own && (own = own->next) == queue)
            break;
        if (own && is_wanted(CONTAINER(own, xfer_message, node), wanted))
            return CONTAINER(own, xfer_message, node);
    }
    return NULL;
}

static xfer_message *find_masked(struct agent_messages *messages, const struct wanted *wanted)
{
    EACH_INDEX (index, messages) {
        if (index->mask != wanted->mask || index->by_source != (wanted->from != NULL))
            continue;
        index->used_at = ++messages->index_uses;
        MAP_EACH (node, &index->map, match_key(wanted->from, wanted->channel, wanted->tag & wanted->mask)) {
            xfer_message *message =
                CONTAINER(node - (index - messages->indexes), struct indexed, nodes)->message;
            if (is_wanted(message, wanted))
                return message;
        }
        return NULL;
    }
    size_t steps = 0;
    xfer_message *found = search_in_order(messages, wanted, &steps);
    messages->search_steps += steps > SHORT_SEARCH ? steps : 0;
    if (steps > SHORT_SEARCH && messages->search_steps > STEPS_TO_HASH_ONE * messages->by_channel.count) {
        messages->search_steps = 0;
        build_index(messages, wanted->mask, wanted->from);
    }
    return found;
}

xfer_message *match_find_message(xfer_agent *agent, const xfer_peer *from, uint32_t channel, uint64_t tag,
                                 uint64_t mask)
{
    const struct wanted wanted = {from, channel, tag, mask};
    struct agent_messages *messages = &agent->messages;
    if (mask != XFER_EXACT_TAG)
        return find_masked(messages, &wanted);
    MAP_EACH (node, from ? &messages->by_source : &messages->by_tag, match_key(from, channel, tag)) {
        xfer_message *message =
            from ? CONTAINER(node, xfer_message, by_source) : CONTAINER(node, xfer_message, by_tag);
        if (is_wanted(message, &wanted))
            return message;
    }
    return NULL;
}
