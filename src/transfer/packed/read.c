/* Served reads, at the reader: send lists of pieces, and scatter the answers, which come in the same order.
 */
#include "transfer/transfer.h"
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* A request that has ended leaves its asks behind, to discard their answers. */
struct ask {
    struct list node;
    uint64_t request;
    struct cursor start, cursor;
    uint64_t left;
    size_t count, cost;
    bool help;
};

/* Takes pieces from the request's cursor. Returns NULL if the transport is full. */
static struct ask *send_ask(xfer_peer *peer, xfer_request *request, uint64_t bytes, bool help)
{
    const struct transfer *transfer = &request->transfer;
    struct cursor *cursor = &request->cursor;
    struct ask *ask = malloc(sizeof *ask);
    if (!ask) {
        peer_break(peer, -ENOMEM, "out of memory for a read from it");
        return NULL;
    }
    size_t each = sizeof(struct wire_piece) + (help ? sizeof(struct wire_number) : 0);
    size_t most = MIN((size_t)(cursor->end - cursor->piece), help ? HELP_PIECES : READ_PIECES);
    size_t fixed = sizeof(struct frame_pieces) + (help ? sizeof(struct wire_memfd) : 0),
           length = fixed + most * each;
    struct frame_pieces *frame = peer_reserve(peer, fixed + each, &length);
    if (!frame) {
        free(ask);
        return NULL;
    }
    *ask = (struct ask){.request = request->id, .start = *cursor, .cursor = *cursor, .help = help};
    struct wire_piece *wire = (void *)(frame + 1);
    struct wire_number addresses[HELP_PIECES];
    for (most = (length - fixed) / each; ask->count < most && ask->left < bytes; ask->count++) {
        struct piece part = cursor_take(cursor, bytes - ask->left);
        wire[ask->count] = wire_piece_of(request, &part);
        if (help)
            addresses[ask->count].value = (uintptr_t)part.local;
        ask->left += part.length;
    }
    if (help) {
        struct wire_memfd *memfd = mempcpy(wire + ask->count, addresses, ask->count * sizeof *addresses);
        *memfd = transfer_memfd(transfer);
    }
    unsigned flags = (transfer->offer ? FLAG_RENDEZVOUS : 0) | (transfer->write ? FLAG_WRITE : 0) |
                     (transfer->streaming ? FLAG_STREAMING : 0) |
                     (cursor_at_end(cursor) && !help ? FLAG_LAST : 0);
    *frame = (struct frame_pieces){
        {help ? FRAME_HELP : FRAME_READ, (uint8_t)flags, (uint16_t)ask->count, 0}, transfer->offer, 0};
    peer_commit(peer, fixed + ask->count * each, NULL);
    ask->cost = help ? 0 : ask->left + (ask->count + 1) * READ_PIECE_COST;
    peer->ask_cost += ask->cost;
    list_append(&peer->asks, &ask->node);
    return ask;
}

enum pumped ask_pump(xfer_peer *peer, xfer_request *request)
{
    if (peer->ask_cost >= READ_WINDOW || !send_ask(peer, request, READ_BYTES, false))
        return PUMPED_NONE;
    request->transfer.asks++;
    return transfer_stepped(request);
}

uint64_t ask_for_help(xfer_peer *peer, xfer_request *request, uint64_t bytes)
{
    const struct ask *ask = send_ask(peer, request, bytes, true);
    if (!ask)
        return 0;
    peer->helps++;
    request->loans++;
    return ask->left;
}

static void end_help(xfer_peer *peer, const struct ask *ask, int status)
{
    xfer_request *request = request_find(peer->agent, ask->request);
    peer->helps--;
    if (!request_loan_returned(request))
        return;
    if (status)
        transfer_fall_back(request, ask->start);
    if (status == -EPERM)
        peer->helpless = true;
    transfer_review(request);
}

void on_answer(xfer_peer *peer, const void *frame, size_t length)
{
    const struct frame_head *head = frame;
    struct ask *ask = list_empty(&peer->asks) ? NULL : LIST_FIRST(&peer->asks, struct ask, node);
    bool last = head->flags & FLAG_LAST;
    length -= sizeof *head;
    if (!ask || length > (ask->help ? 0 : ask->left) || head->count >= ask->count ||
        (last && !head->status && !ask->help && length != ask->left)) {
        peer_break_protocol(peer, "an answer does not fit what was asked");
        return;
    }
    xfer_request *request = ask->help ? NULL : request_find(peer->agent, ask->request);
    if (request && !(request->flags & ON_GPU)) {
        cursor_scatter(&ask->cursor, head + 1, length, request->transfer.streaming);
    } else if (request && staging_scatter(&peer->agent->gpus, &ask->cursor, head + 1, length)) {
        request_fail(request, -EIO);
        request = NULL;
    }
    ask->left -= length;
    if (!last)
        return;

    list_remove(&ask->node);
    peer->ask_cost -= ask->cost;
    outbox_resume(peer);
    if (ask->help) {
        end_help(peer, ask, head->status);
    } else if (request && head->status) {
        transfer_refused(request, ask->start.piece + head->count, head->status);
    } else if (request) {
        request->transfer.asks--;
        transfer_review(request);
    }
    free(ask);
}

void asks_drop_all(xfer_peer *peer)
{
    LIST_EACH (ask, &peer->asks, struct ask, node) {
        if (ask->help)
            end_help(peer, ask, peer->status);
        free(ask);
    }
    list_init(&peer->asks);
    gpus_settle(&peer->agent->gpus); /* its last writes may be on their way to a GPU */
}
