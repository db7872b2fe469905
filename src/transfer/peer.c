/* The transfer layer's part of each agent and peer, and the list of methods. */
#include "transfer/fence.h"
#include "transfer/gather/gather.h"
#include "transfer/gpu_peer.h"
#include "transfer/grant.h"
#include "transfer/loan.h"
#include "transfer/parallel/parallel.h"
#include <stdlib.h>

/* The packed method follows these in every peer's list. */
static const struct method *const best_first[METHODS_MAX - 1] = {&ipc_method, &direct_method, &gather_method,
                                                                 &native_method, &parallel_method};

void transfers_open(xfer_agent *agent, const struct notice_sender *notices)
{
    struct agent_transfers *transfers = &agent->transfers;
    transfers->notices = notices;
    list_init(&transfers->tables);
    list_init(&transfers->unflushed);
    list_init(&transfers->unreported);
    list_init(&transfers->spare_native_ops);
    list_init(&transfers->deferred_grants);
    list_init(&transfers->with_streams);
    agent->regions.on_withdraw = parallel_leave_region;
}

void transfers_close(xfer_agent *agent)
{
    gather_pools_free(agent);
    stream_workers_close(agent->transfers.stream_workers);
    while (!list_empty(&agent->transfers.spare_native_ops))
        free(list_pop(&agent->transfers.spare_native_ops));
}

void transfers_init_peer(xfer_peer *peer)
{
    struct peer_transfers *transfers = &peer->transfers;
    list_init(&transfers->grants.held);
    list_init(&transfers->grants.looking_up);
    list_init(&transfers->grants.recalled);
    list_init(&transfers->grants.behind_revocation);
    wait_queue_init(&transfers->grants.lookup_limit);
    wait_queue_init(&transfers->fences.writes);
    list_init(&transfers->unflushed);
    list_init(&transfers->unreported.node);
    for (struct read_window *reads = transfers->packed.reads; reads < transfers->packed.reads + READ_WINDOWS;
         reads++) {
        list_init(&reads->pending);
        window_init(&reads->window, READ_WINDOW, WINDOW_MOST);
        wait_queue_init(&reads->at_window);
    }
    list_init(&transfers->packed.fetches);
    list_init(&transfers->packed.open_landings);
    list_init(&transfers->packed.whole_landings);
    gpu_peer_init(peer);
}

void transfers_connect_peer(xfer_peer *peer)
{
    const struct method **next = peer->transfers.methods;
    for (size_t i = 0; i < METHODS_MAX - 1; i++)
        if ((best_first[i]->is_served || peer->agent->settings.rma != RMA_SERVED) &&
            best_first[i]->open(peer))
            *next++ = best_first[i];
    *next++ = &packed_method;
    *next = NULL;
    peer->transfers.packed_name = peer->transport->kind->packed_name;
}

void transfers_link_down(xfer_peer *peer, size_t link)
{
    EACH_METHOD (method, peer, link_down)
        method->link_down(peer, link);
}

void transfers_read_revocation(xfer_peer *peer, const struct frame_head *head)
{
    if (!(head->flags & FLAG_REVOKES))
        return;
    peer->transport->revocations_read++;
    peer->transfers.cancelled_sends += head->type == FRAME_RENDEZVOUS_CANCEL;
    outbox_wake_all(peer, &peer->transfers.grants.behind_revocation);
}

void transfers_disconnect_peer(xfer_peer *peer)
{
    EACH_METHOD (method, peer, close)
        method->close(peer);
    gather_disconnect_peer(peer);
    grants_release_all(peer);
    loans_take_back(peer);
    timer_clear(&peer->agent->loop.timers, &peer->transfers.fences.timer);
}

bool transfers_may_land_late(const xfer_peer *peer)
{
    return peer->transfers.fences.settling;
}

bool transfers_are_serving(const xfer_peer *peer)
{
    return peer->transfers.gpus.copies || !list_empty(&peer->transfers.packed.fetches) ||
           gather_is_serving(peer) || parallel_is_serving(peer);
}

bool transfers_may_reach_peer(const xfer_peer *peer)
{
    return peer->transfers.ipc.views;
}

bool transfers_await_gpus(const xfer_peer *peer)
{
    return peer->transfers.gpus.copies || transfers_may_reach_peer(peer);
}

void transfers_quiet_peer(xfer_peer *peer)
{
    EACH_METHOD (method, peer, quiet)
        method->quiet(peer);
    gather_quiet_peer(peer);
}

void transfers_free_peer(xfer_peer *peer)
{
    list_remove(&peer->transfers.unreported.node);
    free(peer->transfers.unreported.error);
    free((void *)peer->transfers.ipc.next_share.bytes);
    free(peer->transfers.gather);
    free(peer->transfers.parallel);
    gpu_peer_free(peer);
}
