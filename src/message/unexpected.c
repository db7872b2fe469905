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

/* A message's place in one index. Each message has a list of these. */
struct indexed {
    struct map_node node;
    xfer_message *message;
    struct mask_index *index;
    struct indexed *next;
};

static void remove_from_index(struct agent_messages *messages, struct indexed **link)
{
    struct indexed *place = *link;
    struct mask_index *index = place->index;
    *link = place->next;
    map_remove(&index->map, &place->node);
    free(place);
    if (index->map.count)
        return;
    map_free(&index->map);
    messages->indexes_in_use &= ~(1U << (index - messages->indexes));
}

#define EACH_MESSAGE(node, messages)                                                                         \
    MAP_EACH_KEY (channel, &(messages)->by_channel)                                                          \
        MAP_EACH (node, &(messages)->by_channel, channel->key)

static void drop_index(struct agent_messages *messages, struct mask_index *index)
{
    messages->indexes_in_use &= ~(1U << (index - messages->indexes));
    EACH_MESSAGE (node, messages) {
        struct indexed **link = &CONTAINER(node, xfer_message, by_channel)->indexed;
        while (*link && (*link)->index != index)
            link = &(*link)->next;
        if (*link)
            remove_from_index(messages, link);
    }
}

/* Without the memory it drops the index, since searching in order needs none. */
static bool add_to_index(struct agent_messages *messages, struct mask_index *index, xfer_message *message)
{
    struct indexed *place = malloc(sizeof *place);
    if (!place) {
        drop_index(messages, index);
        return false;
    }
    *place = (struct indexed){.message = message, .index = index, .next = message->indexed};
    message->indexed = place;
    map_add(&index->map, &place->node,
            match_key(index->by_source ? message->peer : NULL, message->arrival.channel,
                      message->arrival.tag & index->mask));
    return true;
}

static struct mask_index *lowest_index(struct agent_messages *messages, uint32_t bits)
{
    return &messages->indexes[__builtin_ctz(bits)];
}

void match_add_message(xfer_message *message)
{
    struct agent_messages *messages = &message->peer->agent->messages;
    const struct arrival *arrival = &message->arrival;
    map_add(&messages->by_source, &message->by_source,
            match_key(message->peer, arrival->channel, arrival->tag));
    map_add(&messages->by_tag, &message->by_tag, match_key(NULL, arrival->channel, arrival->tag));
    map_add(&messages->by_channel, &message->by_channel, arrival->channel);
    message->indexed = NULL;
    for (uint32_t left = messages->indexes_in_use; left; left &= left - 1)
        add_to_index(messages, lowest_index(messages, left), message);
}

void match_remove_message(xfer_message *message)
{
    struct agent_messages *messages = &message->peer->agent->messages;
    map_remove(&messages->by_source, &message->by_source);
    map_remove(&messages->by_tag, &message->by_tag);
    map_remove(&messages->by_channel, &message->by_channel);
    while (message->indexed)
        remove_from_index(messages, &message->indexed);
}

/* Takes a free index, or else the one that was used longest ago. */
static void build_index(struct agent_messages *messages, uint64_t mask, bool by_source)
{
    _Static_assert(MASK_INDEXES == 32, "indexes_in_use has a bit for each");
    struct mask_index *index = messages->indexes;
    if (messages->indexes_in_use != UINT32_MAX) {
        index = lowest_index(messages, ~messages->indexes_in_use);
    } else {
        for (struct mask_index *other = index; other < messages->indexes + MASK_INDEXES; other++)
            if (other->used_at < index->used_at)
                index = other;
        drop_index(messages, index);
    }
    *index = (struct mask_index){by_source, mask, .used_at = ++messages->index_uses};
    map_init(&index->map);
    messages->indexes_in_use |= 1U << (index - messages->indexes);
    EACH_MESSAGE (node, messages)
        if (!add_to_index(messages, index, CONTAINER(node, xfer_message, by_channel)))
            return;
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
    for (uint32_t left = messages->indexes_in_use; left; left &= left - 1) {
        struct mask_index *index = lowest_index(messages, left);
        if (index->mask != wanted->mask || index->by_source != (wanted->from != NULL))
            continue;
        index->used_at = ++messages->index_uses;
        MAP_EACH (node, &index->map, match_key(wanted->from, wanted->channel, wanted->tag & wanted->mask)) {
            xfer_message *message = CONTAINER(node, struct indexed, node)->message;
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
