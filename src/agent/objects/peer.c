#include "agent/objects/peer.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

xfer_peer *peer_create(xfer_agent *agent, uint64_t incarnation)
{
    xfer_peer *peer = calloc(1, sizeof *peer);
    if (!peer)
        return NULL;
    struct list *lists[] = {
        &peer->requests,       &peer->messages,          &peer->active,         &peer->asks,
        &peer->regions,        &peer->holders,           &peer->finder_node,    &peer->native_ops,
        &peer->unseen_node,    &peer->run_handlers.node, &peer->fresh_receives, &peer->unflushed,
        &peer->unreported.node};
    for (size_t i = 0; i < sizeof lists / sizeof(struct list *); i++)
        list_init(lists[i]);
    peer->agent = agent;
    peer->references = 1; /* until it is quiet */
    peer->incarnation = incarnation;
    peer->by_incarnation = true;
    peer->info.method = peer->info.provider = "";
    snprintf(peer->name, sizeof peer->name, "%016llx", (unsigned long long)incarnation);
    map_init(&peer->pending_sends);
    outbox_open(peer);
    list_append(&agent->peers, &peer->node);
    map_add(&agent->peers_by_incarnation, &peer->incarnation_node, incarnation);
    return peer;
}

void peer_forget_incarnation(xfer_peer *peer)
{
    if (peer->by_incarnation)
        map_remove(&peer->agent->peers_by_incarnation, &peer->incarnation_node);
    peer->by_incarnation = false;
}

void peer_forget_name(xfer_peer *peer)
{
    if (peer->by_name)
        map_remove(&peer->agent->peers_by_name, &peer->name_node);
    peer->by_name = false;
    list_remove(&peer->unseen_node);
}

void peer_free(xfer_peer *peer)
{
    peer_forget_name(peer);
    list_remove(&peer->node);
    map_free(&peer->pending_sends);
    list_remove(&peer->unreported.node);
    free(peer->unreported.error);
    free(peer->devices);
    free((void *)peer->next_share.bytes);
    free(peer);
}

void peer_break(xfer_peer *peer, int status, const char *reason)
{
    if (peer->status)
        return;
    peer->status = peer->refusal = status;
    peer->sendable = false;
    if (reason != peer->reason)
        snprintf(peer->reason, sizeof peer->reason, "%s", reason);
    peer_forget_incarnation(peer);
    peer_review(peer);
}

void peer_break_protocol(xfer_peer *peer, const char *what)
{
    char reason[ERROR_MAX];
    snprintf(reason, sizeof reason, "it broke the protocol: %s", what);
    peer_break(peer, -EPROTO, reason);
}

int peer_refuse(const xfer_peer *peer)
{
    return fail(peer->refusal, "peer %s: %s", peer->name, peer->status ? peer->reason : "it is being closed");
}
