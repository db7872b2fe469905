/* A send whose payload waits for the receiver to read it, and the count of sends that are pending. */
#include "transfer/transfer.h"
#include <stdlib.h>

struct channel_count {
    struct map_node node;
    size_t weight;
};

static struct channel_count *count_of(const xfer_peer *peer, uint32_t channel)
{
    struct map_node *node = map_first(&peer->pending_sends, channel);
    return node ? CONTAINER(node, struct channel_count, node) : NULL;
}

int sends_check_room(const xfer_peer *peer, uint32_t channel)
{
    const struct channel_count *count = count_of(peer, channel);
    if (count && count->weight >= PENDING_SENDS_PER_CHANNEL)
        return fail(-EAGAIN, "peer %s has not received %d earlier sends on channel %u, which is the limit",
                    peer->name, PENDING_SENDS_PER_CHANNEL, channel);
    if (peer->pending_send_weight >= PENDING_SENDS_PER_PEER)
        return fail(-EAGAIN, "peer %s has not received %d earlier sends, which is the limit", peer->name,
                    PENDING_SENDS_PER_PEER);
    return 0;
}

int send_count(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    struct channel_count *count = count_of(peer, request->result.channel);
    if (!count) {
        count = calloc(1, sizeof *count);
        if (!count)
            return fail_memory();
        map_add(&peer->pending_sends, &count->node, request->result.channel);
    }
    count->weight += offer_weight(request->piece_count);
    peer->pending_send_weight += offer_weight(request->piece_count);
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
        gpus_settle(&request->agent->gpus);
    count->weight -= offer_weight(request->piece_count);
    peer->pending_send_weight -= offer_weight(request->piece_count);
    if (!count->weight) {
        map_remove(&peer->pending_sends, &count->node);
        free(count);
    }
}

static void withdraw(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    if (request->staged)
        return;
    if (request->send.direct)
        shm_revoke(peer->shm);
    outbox_note(peer,
                (struct frame_head){.type = FRAME_RENDEZVOUS_CANCEL,
                                    .flags = request->send.direct ? FLAG_REVOKES : 0},
                request->id, 0);
}

const struct stage offered = {withdraw, send_finish};

void on_taken(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_note *note = frame;
    xfer_request *request = request_find_for(peer, note->id, &offered);
    (void)length;
    if (!request || request->staged)
        return;
    if (note->value && !request->send.notice)
        request->result.method = peer->info.method = request->flags & ON_GPU ? "ipc" : "cma";
    request_end(request);
}
