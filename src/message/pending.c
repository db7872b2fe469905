/* The count of the sends that a peer has not received yet, which has a limit. */
#include "message/message.h"
#include <stdlib.h>

struct channel_count {
    struct map_node node;
    size_t weight;
};

static struct channel_count *count_of(const xfer_peer *peer, uint32_t channel)
{
    struct map_node *node = map_first(&peer->messages.pending_sends, channel);
    return node ? CONTAINER(node, struct channel_count, node) : NULL;
}

int sends_check_room(const xfer_peer *peer, uint32_t channel)
{
    const struct channel_count *count = count_of(peer, channel);
    if (count && count->weight >= PENDING_SENDS_PER_CHANNEL)
        return fail(-EAGAIN, "peer %s has not received %d earlier sends on channel %u, which is the limit",
                    peer->name, PENDING_SENDS_PER_CHANNEL, channel);
    if (peer->messages.pending_send_weight >= PENDING_SENDS_PER_PEER)
        return fail(-EAGAIN, "peer %s has not received %d earlier sends, which is the limit", peer->name,
                    PENDING_SENDS_PER_PEER);
    return 0;
}

int count_pending_send(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    struct channel_count *count = count_of(peer, request->result.channel);
    if (!count) {
        count = calloc(1, sizeof *count);
        if (!count)
            return fail_memory();
        map_add(&peer->messages.pending_sends, &count->node, request->result.channel);
    }
    count->weight += rendezvous_weight(request->piece_count);
    peer->messages.pending_send_weight += rendezvous_weight(request->piece_count);
    request->send.counted = count;
    return 0;
}

void send_finish(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    struct channel_count *count = request->send.counted;
    if (request->send.notice)
        free(request->send.notice);
    if (!count)
        return;
    if (request->flags & ON_GPU)
        request_close_staging(request);
    count->weight -= rendezvous_weight(request->piece_count);
    peer->messages.pending_send_weight -= rendezvous_weight(request->piece_count);
    if (!count->weight) {
        map_remove(&peer->messages.pending_sends, &count->node);
        free(count);
    }
}
