/* Help: the peer copies some slices of a direct transfer while we copy the others.
 *
 * Nothing depends on the peer. We take back a slice that it has not begun once we are idle, and one that is
 * late. Only a copy through a mapping cannot be called off, so that needs XFER_UNCANCELLABLE. */
#include "transfer/direct/direct.h"
#include <string.h>
#include <sys/param.h>

_Static_assert(HELP_PIECES <= COPY_VECTORS_MAX, "one request for help is one copy");

/* A slice that is inside the kernel usually ends within this, and a cancel then ends within its call. */
#define ABANDON_SPIN (500 * MICROSECOND)

static size_t frame_length(size_t count)
{
    return sizeof(struct frame_help) + shm_offer_size(count) + count * sizeof(struct wire_piece);
}

/* ---- At the initiator */

/* How the peer can map our side of the transfer, if that is one allocated region. Local regions come first.
 */
static struct wire_memfd local_memfd(const xfer_request *request)
{
    const struct transfer *transfer = &request->transfer;
    return request->flags & XFER_UNCANCELLABLE && transfer->local_regions == 1 ? transfer->regions[0]->memfd
                                                                               : (struct wire_memfd){0};
}

static bool help_pays(const xfer_peer *peer, const xfer_request *request)
{
    struct shm_link *link = shm_link_of(peer->transport);
    uint64_t length = request->result.length;
    if (peer->transfers.direct.cannot_help)
        return false;
    bool is_worth_waking = length >= HELP_WAKE_MIN || !outbox_queue_is_empty(peer, QUEUE_TRANSFERS);
    if (!(is_worth_waking ? shm_peer_will_answer(link) : shm_peer_is_polling(link)))
        return false;
    if (local_memfd(request).inode)
        return true;
    /* Beside our own copy through a mapping, the kernel's is so slow that we would wait for it. */
    return !direct_is_mapped(&request->transfer) &&
           (length / request->piece_count >= CMA_PIECE_MIN || is_raced(request)) && shm_can_stop_offers(link);
}

static void review_helps(struct timer *timer);

static void schedule_review(xfer_peer *peer)
{
    struct timer *timer = &peer->transfers.direct.help_review;
    if (!timer_is_set(timer))
        timer_set(&peer->agent->loop.timers, timer, clock_now() + HELP_PATIENCE, review_helps);
}

/* Hands the peer up to `bytes` from the cursor. Returns false if the transport is full. */
static bool request_help(xfer_peer *peer, xfer_request *request, size_t bytes)
{
    struct transfer *transfer = &request->transfer;
    struct peer_direct *direct = &peer->transfers.direct;
    struct cursor *cursor = &request->cursor;
    struct wire_piece wire[HELP_PIECES];
    size_t room = frame_length(MIN((size_t)(cursor->end - cursor->piece), HELP_PIECES)), count = 0;
    struct frame_help *frame = peer_reserve(peer, frame_length(1), &room);
    if (!frame)
        return false;
    struct shm_offer *offer = (void *)((char *)frame + sizeof *frame);
    struct help help = {.request = request->id, .start = *cursor, .can_stop = !local_memfd(request).inode};
    for (; frame_length(count + 1) <= room && help.length < bytes; count++) {
        struct piece part = cursor_take(cursor, bytes - help.length);
        wire[count] = wire_piece_of(request, &part);
        offer->vectors[count] = (struct iovec){part.local, part.length};
        help.length += (uint32_t)part.length;
    }
    memcpy((char *)offer + shm_offer_size(count), wire, count * sizeof *wire);
    unsigned flags = (transfer->rendezvous.id ? FLAG_RENDEZVOUS : 0) | (transfer->write ? FLAG_WRITE : 0) |
                     (transfer->streaming ? FLAG_STREAMING : 0);
    *frame = (struct frame_help){
        {FRAME_HELP, (uint8_t)flags, (uint16_t)count, 0}, transfer->rendezvous.id, local_memfd(request)};
    help.offered = shm_offer_make(shm_link_of(peer->transport), offer, count, !transfer->write);
    peer_commit(peer, frame_length(count), NULL);
    direct->helps[direct->help_count++] = help;
    request->ops_in_flight++;
    transfer->left -= help.length;
    schedule_review(peer);
    return true;
}

size_t help_share_work(xfer_peer *peer, xfer_request *request)
{
    if (!help_pays(peer, request))
        return DIRECT_SLICE;
    size_t slice = MIN(DIRECT_SLICE, roundup(request->result.length / 2, 4 * KIB));
    /* We keep the last slice for ourselves, unless another transfer would keep us busy. */
    uint64_t kept = outbox_queue_is_empty(peer, QUEUE_TRANSFERS) ? slice : 0;
    while (peer->transfers.direct.help_count < HELPS_AHEAD && request->transfer.left > kept)
        if (!request_help(peer, request, slice))
            break;
    return slice;
}

/* The peer is done with the slice, or will never begin it. */
static xfer_request *settle(xfer_peer *peer, struct help *help)
{
    xfer_request *request = request_find(peer->agent, help->request);
    help->request = 0;
    shm_offer_end(shm_link_of(peer->transport));
    return request;
}

/* A request that is taking a step goes on by itself. */
static void do_it_ourselves(xfer_peer *peer, struct help *help, const xfer_request *stepping)
{
    xfer_request *request = settle(peer, help);
    if (!request_op_ended(request))
        return;
    if (!direct_copy_again(peer, request, help->start, help->length)) {
        request->transfer.left = 0; /* no more help, which might fail in the same way for ever */
        transfer_repeat(request, help->start);
    }
    if (request != stepping)
        transfer_continue(request);
}

void help_take_back(xfer_peer *peer, const xfer_request *stepping)
{
    struct peer_direct *direct = &peer->transfers.direct;
    for (struct help *help = direct->helps + direct->help_count; help-- > direct->helps;)
        if (help->request && shm_offer_withdraw(shm_link_of(peer->transport), help->offered))
            do_it_ourselves(peer, help, stepping);
}

static bool call_off(const xfer_peer *peer, const struct help *help)
{
    return (help->can_stop ? shm_offer_stop : shm_offer_withdraw)(shm_link_of(peer->transport),
                                                                  help->offered);
}

static void review_helps(struct timer *timer)
{
    xfer_peer *peer = CONTAINER(timer, xfer_peer, transfers.direct.help_review);
    struct peer_direct *direct = &peer->transfers.direct;
    for (struct help *help = direct->helps; help < direct->helps + direct->help_count; help++) {
        if (help->request && help->is_late && call_off(peer, help))
            do_it_ourselves(peer, help, NULL);
        help->is_late = true;
        if (help->request)
            schedule_review(peer);
    }
}

void help_abandon(xfer_request *request)
{
    xfer_peer *peer = request->result.peer;
    struct peer_direct *direct = &peer->transfers.direct;
    uint64_t until = request->ops_in_flight ? clock_now() + ABANDON_SPIN : 0;
    for (struct help *help = direct->helps + direct->help_count; help-- > direct->helps;) {
        if (help->request != request->id)
            continue;
        bool is_off = call_off(peer, help);
        help->is_late = true; /* so that the next review tries again */
        while (!is_off && help->can_stop && clock_now() < until)
            is_off = call_off(peer, help);
        if (is_off)
            settle(peer, help)->ops_in_flight--;
    }
}

static void end_oldest_help(xfer_peer *peer, int status)
{
    struct peer_direct *direct = &peer->transfers.direct;
    struct help help = direct->helps[0];
    memmove(direct->helps, direct->helps + 1, --direct->help_count * sizeof help);
    direct->cannot_help |= status == -EPERM;
    if (!help.request)
        return;
    /* If it is the region that is at fault, our own copy fails too, and the request falls back. */
    if (status) {
        do_it_ourselves(peer, &help, NULL);
        return;
    }
    xfer_request *request = settle(peer, &help);
    if (request_op_ended(request))
        transfer_continue(request);
}

void on_help_done(xfer_peer *peer, const struct frame_note *note)
{
    if (peer->transfers.direct.help_count)
        end_oldest_help(peer, note->head.status);
    else
        peer_break_protocol(peer, "it gave help that was not requested");
}

void help_drop_all(xfer_peer *peer)
{
    timer_clear(&peer->agent->loop.timers, &peer->transfers.direct.help_review);
    while (peer->transfers.direct.help_count)
        end_oldest_help(peer, peer->status);
}

/* ---- At the owner */

static int resolve_in_send(const xfer_peer *peer, const struct frame_help *help,
                           const struct wire_piece *wire, struct piece *pieces, size_t count)
{
    const xfer_request *send = rendezvous_send(peer, help->id);
    if (!send || !send->send.exposing_method || send->flags & ON_GPU || help->head.flags & FLAG_WRITE)
        return -ECANCELED;
    for (size_t i = 0; i < count; i++) {
        if (wire[i].offset > send->send.length || wire[i].length > send->send.length - wire[i].offset)
            return -ERANGE;
        pieces[i] = (struct piece){.local = send->pieces->local + wire[i].offset, .length = wire[i].length};
    }
    return 0;
}

/* The addresses in the offer are the initiator's. */
static int copy_mapped(char *mapped, const struct frame_help *help, const struct shm_offer *offer,
                       const struct iovec *ours)
{
    struct iovec theirs[HELP_PIECES];
    bool into_ours = help->head.flags & FLAG_WRITE;
    for (size_t i = 0; i < help->head.count; i++) {
        uint64_t offset = (uintptr_t)offer->vectors[i].iov_base - help->memfd.address;
        if (offset > help->memfd.length || ours[i].iov_len > help->memfd.length - offset)
            return -ERANGE;
        theirs[i] = (struct iovec){mapped + offset, ours[i].iov_len};
    }
    copy_vectors(into_ours ? ours : theirs, into_ours ? theirs : ours, help->head.count,
                 help->head.flags & FLAG_STREAMING);
    return 0;
}

static int give_help(xfer_peer *peer, struct shm_link *link, const struct frame_help *help,
                     struct shm_offer *offer)
{
    struct wire_piece wire[HELP_PIECES];
    struct piece pieces[HELP_PIECES];
    struct iovec ours[HELP_PIECES + 1];
    const struct wire_memfd *memfd = &help->memfd;
    size_t count = help->head.count, length = 0;
    bool into_ours = help->head.flags & FLAG_WRITE;
    int status;
    memcpy(wire, (char *)offer + shm_offer_size(count), count * sizeof *wire);
    if (help->head.flags & FLAG_RENDEZVOUS)
        status = resolve_in_send(peer, help, wire, pieces, count);
    else
        resolve_pieces(peer->agent, wire, count, into_ours ? XFER_WRITE : XFER_READ, pieces, &status);
    if (status)
        return status;
    for (size_t i = 0; i < count; i++) {
        if (pieces[i].device)
            return -EFAULT;
        ours[i] = (struct iovec){pieces[i].local, pieces[i].length};
        length += pieces[i].length;
    }
    char *mapped = memfd->inode ? shm_map_helped(link, memfd->fd, memfd->inode, memfd->length) : NULL;
    /* In another PID namespace, the id of this thread would mislead the initiator. */
    if (!mapped && !link->pid)
        return -EPERM;
    if (!shm_offer_take(link, offer))
        return -ECANCELED;
    if (mapped)
        return copy_mapped(mapped, help, offer, ours);
    return shm_offer_copy(link, offer, !into_ours, ours, count, length) ? 0
           : link->cma_denied                                           ? -EPERM
                                                                        : -EFAULT;
}

void on_help(xfer_peer *peer, const void *frame, size_t length)
{
    struct shm_link *link = as_shm(peer->transport);
    const struct frame_help help = *(const struct frame_help *)frame; /* the peer could change the original */
    if (!link || !help.head.count || help.head.count > HELP_PIECES ||
        length != frame_length(help.head.count) || (uintptr_t)frame % _Alignof(struct shm_offer)) {
        peer_break_protocol(peer, "a request for help is malformed");
        return;
    }
    int status = give_help(peer, link, &help, (void *)((char *)frame + sizeof help));
    peer_send_note(peer, (struct frame_head){.type = FRAME_HELP_DONE, .status = status}, 0, 0);
}
