/* Connects to the first of several socket addresses that responds, and exchanges greetings with it. The
 * attempts overlap, so a silent address does not hold up the next. */
#pragma once
#include "control/handshake/local.h"
#include "control/io/host_port.h"

/* A listener under load drops unauthenticated connections, so a reset is retried this many times. */
#define CONNECTOR_RESETS_MAX 10

struct connector {
    /* The owner sets these four. */
    struct local_agent *local;
    struct targets targets;
    const struct agent_address *agent; /* the agent to dial, or NULL to reach an xfer_listen port */
    /* Receives a connection that has its keys, or else a status and this thread's error: -ECONNREFUSED if
     * nothing listens, -EPROTO for another version, -EBADMSG for another service, -ECONNRESET if the other
     * end closed. The connector has stopped by then. */
    void (*ended)(struct connector *connector, struct connection *connection, int status);

    struct timer timer;
    size_t tried;
    struct connection *attempts[TARGETS_MAX];
    struct greeting greetings[TARGETS_MAX];
    int status;
    char reasons[ERROR_MAX];
};

/* Starts, or starts over, at the time `when` on the control thread. */
void connector_start(struct connector *connector, uint64_t when);
void connector_stop(struct connector *connector);
/* The time of the next try, with exponential back-off. */
uint64_t connector_retry_time(unsigned tries);
