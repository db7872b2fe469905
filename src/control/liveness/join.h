/* Dials one more control socket for an existing session, and requests that the peer add it (CTL_JOIN). */
#pragma once
#include "control/handshake/local.h"

struct join_config {
    struct local_agent *local;
    const struct agent_address *agent;
    struct ip target;
    struct ctl_join request;
    uint64_t round_trip; /* the session's, which extends the timeouts */
    bool persistent;     /* retry until it works, and never report a failure */
    /* `connection` is NULL after a failure, which this thread's error describes. It must call join_stop. */
    void (*ended)(void *owner, struct connection *connection);
    void *owner;
};

/* Returns NULL if it is out of memory. */
struct join *join_start(const struct join_config *config);
/* Frees *join, if there is one, and sets it to NULL. */
void join_stop(struct join **join);
