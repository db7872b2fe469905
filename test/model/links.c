/* Connecting and closing. A node learns of a peer's end from xfer alone. */
#include "model/node.h"

struct link *link_enter(int peer)
{
    struct link *link = &node.links[peer];
    if (pthread_rwlock_tryrdlock(&link->lock))
        return NULL;
    if (link->peer)
        return link;
    link_leave(link);
    return NULL;
}

void link_leave(struct link *link)
{
    pthread_rwlock_unlock(&link->lock);
}

static void excuse_losses(int peer)
{
    board->lossy[node.index][peer] = board->lossy[peer][node.index] = true;
}

static void close_handle(struct worker *worker, int peer, unsigned flags)
{
    struct link *link = &node.links[peer];
    int64_t give_up = now_ms() + patience_ms();
    int status;
    do {
        status = xfer_peer_close(link->peer, flags, one_in(worker, 4) ? 0 : 100);
        if (status)
            excuse_losses(peer);
    } while (status == -EBUSY && now_ms() < give_up);
    if (status != -ETIMEDOUT || flags & XFER_ABORT)
        assert_ok(status);
    link->peer = NULL;
    link->wire = 0;
}

static void dial(struct worker *worker, int peer)
{
    struct link *link = &node.links[peer];
    link->life = board->life_of[peer];
    if (!link->life)
        return;
    int status = xfer_connect_address(node.agent, board->lives[link->life].address, XFER_ADDRESS_SIZE,
                                      one_in(worker, 2) ? 0 : 1 + (int)below(worker, 500), &link->peer);
    if (!status) {
        link->wire = ++board->wires;
        return;
    }
    if (status != -ETIMEDOUT && status != -ECONNRESET && status != -ESHUTDOWN)
        assert_status(status, -EHOSTUNREACH);
    link->peer = NULL;
    excuse_losses(peer);
}

void link_mend(struct worker *worker, int peer)
{
    struct link *link = &node.links[peer];
    if (pthread_rwlock_trywrlock(&link->lock))
        return;
    int status = link->peer ? peer_info(link->peer).status : 0;
    if (status && status != -EINPROGRESS) {
        if (!board->disturbed[node.index][peer])
            fail_at(HERE, "node %d lost node %d for no reason: %s", node.index, peer, xfer_error());
        receive_leftovers(link->peer);
        close_handle(worker, peer, one_in(worker, 2) ? XFER_ABORT : 0);
    }
    if (!link->peer)
        dial(worker, peer);
    link_leave(link);
}

void link_close(struct worker *worker, int peer)
{
    struct link *link = &node.links[peer];
    if (pthread_rwlock_trywrlock(&link->lock))
        return;
    if (link->peer) {
        bool aborts = one_in(worker, 2);
        board->disturbed[node.index][peer] = board->disturbed[peer][node.index] = true;
        /* What this side sent before a graceful close must still arrive. */
        board->lossy[peer][node.index] = true;
        if (aborts)
            excuse_losses(peer);
        close_handle(worker, peer, aborts ? XFER_ABORT : 0);
        board->tallies[CLOSES]++;
    }
    if (!link->peer && one_in(worker, 2))
        dial(worker, peer);
    link_leave(link);
}
