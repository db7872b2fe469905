/* What shared_port.c and workers.c have in common. See workers.h. */
#pragma once
#include "transport/net/workers.h"

#define POSTS_QUEUED_MAX 1024
#define ENDS_QUEUED_MAX 2048
#define CACHE_LINE 64

/* Two rings, whose counts only rise. Each group of fields has one writer. */
struct shared_port { /* NOLINT(clang-analyzer-optin.performance.Padding): the groups share no cache line */
    struct port *port;
    struct net_hub *hub;
    struct worker *worker;

    /* The agent's. */
    _Alignas(CACHE_LINE) unsigned queued, queued_at_pass;
    unsigned room_until; /* the value of `queued` at which to look at `posted` again */
    _Alignas(CACHE_LINE) atomic_uint offered, delivered;

    /* The claim's. */
    _Alignas(CACHE_LINE) atomic_uint posted, reported;
    atomic_uint event_count;
    _Alignas(CACHE_LINE) unsigned ended;
    struct list refused, events;

    _Alignas(CACHE_LINE) struct queued_post {
        struct provider_endpoint *endpoint; /* NULL once it has been aborted */
        struct provider_op *op;
    } posts[POSTS_QUEUED_MAX];
    struct queued_end {
        struct provider_op *op;
        int status;
    } ends[ENDS_QUEUED_MAX];
};

/* Posts and polls, unless the claim is not to be had. Returns whether anything happened. */
bool shared_port_take_turn(struct shared_port *shared);
void shared_port_free(struct shared_port *shared);

/* Gives the port to a worker, whose thread it starts if need be. False if it cannot. */
bool workers_adopt(struct net_hub *hub, struct shared_port *shared);
void worker_wake(struct worker *worker);
