/* Workers: threads that post native operations and poll ports, so that one agent can use several cores.
 *
 * A port is shared only while batches of many pieces use it. The agent queues their operations, and lends the
 * port. Whoever has its claim then posts them and polls, and keeps what the provider reports for the agent's
 * next pass. That is usually the port's own worker, but an agent with nothing to do takes turns too. So no
 * worker takes the agent's lock, and nothing depends on one being awake. */
#pragma once
#include "transport/net/net.h"

extern atomic_bool any_port_was_shared __attribute__((visibility("hidden")));
bool is_taking_a_turn(void);

/* A provider's callbacks ask this first. If it holds, they call one of the next three and return, and are
 * called again from a pass. */
static inline bool must_defer_callback(void)
{
    return !usually(!atomic_load_explicit(&any_port_was_shared, memory_order_relaxed)) && is_taking_a_turn();
}
void defer_end(struct provider_op *op, int status);
void defer_packet(const void *data, size_t length);
void defer_failure(struct net_link *link, const char *reason);

/* How many threads may move data at once: XFER_WORKERS, or by default half of the CPUs. It may be 0. */
unsigned workers_allowed(const struct net_hub *hub);
/* Keeps a new thread near the port's NIC. */
void workers_place(const struct net_hub *hub, pthread_t thread, const struct port *port);

/* Whether batches over this transport should go through workers_post. */
bool workers_suit(const struct net *net);
/* As the provider's `rma`. Only within a pass. */
int workers_post(struct net_link *link, struct provider_op *op);
/* As the provider's `abort_rma` and `disconnect`, which they call. They are for any link, shared or not. */
void net_link_abort_rma(struct net_link *link);
void net_link_disconnect(struct net_link *link);

/* For the hub, as the provider's `progress` and `arm`, on a port that is shared. */
bool shared_port_progress(struct port *port);
/* Returns 0 if the port is no longer shared, and so is to be armed as usual. */
int shared_port_arm(struct port *port);
/* Recalls the port, and delivers all that was deferred. */
void shared_port_catch_up(struct port *port);
/* Ends the threads, and drops what was deferred. */
void workers_close(struct net_hub *hub);
