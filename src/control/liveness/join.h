/* Dials one more control socket for an existing session, and requests that the peer add it (CTL_JOIN). */
#pragma once
#include "control/handshake/local.h"

struct join;

struct join_config {
    struct local_agent *local;
    const struct agent_address *agent;
    struct ip target;
    struct ctl_join request;
    /* Returns the session's round-trip time, which extends the timeouts. */
    uint64_t (*round_trip)(void *owner);
    bool persistent; /* retry until it works, and never report a failure */
    /* `connection` is NULL after a failure, which this thread's error describes. It must call join_stop. */
    void (*ended)(void *owner, struct connection *connection);
    void *owner;
};

/* Returns NULL if it is out of memory. */
struct join *join_start(const struct join_config *config);
/* Frees it. NULL is allowed. */
void join_stop(struct join *join);
