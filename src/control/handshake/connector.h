/* Connects to the first of several socket addresses that responds, and makes one request there. The
 * attempts overlap, so a silent address does not hold up the next. */
#pragma once
#include "control/handshake/local.h"
#include "control/io/targets.h"

/* A listener under load drops unauthenticated connections, so a reset is retried this many times. */
#define CONNECTOR_RESETS_MAX 10
/* How often a load balancer is tried while it leads to other agents. */
#define CONNECTOR_DETOURS_MAX 200

struct connector {
    /* The owner sets these six. */
    struct local_agent *local;
    struct targets targets;
    unsigned balanced;                 /* a bit for each of them that may be a load balancer's */
    const struct agent_address *agent; /* the agent to dial, or NULL to reach an xfer_listen port */
    /* Sends the request on `connection`. */
    void (*send_request)(struct connector *connector);
    /* Gets the response, or NULL with a status and this thread's error: -ECONNREFUSED if nothing listens,
     * -EPROTO for another version, -EBADMSG for another service, -EACCES for another secret, -ECONNRESET if
     * the other end closed. It must stop or restart the connector. */
    void (*ended)(struct connector *connector, const struct control_message *response, int status);

    struct connection *connection; /* once greetings are exchanged. Set it to NULL to take it over */
    struct timer timer;
    size_t tried;
    unsigned detours;
    struct connection *attempts[TARGETS_MAX];
    int status;
    char reasons[ERROR_MAX];
};

/* Starts, or starts over, at the time `when` on the control thread. */
void connector_start(struct connector *connector, uint64_t when);
void connector_stop(struct connector *connector);
/* Whether any of its sockets has connected, though nothing may have been said on it. */
bool connector_has_connected(const struct connector *connector);
/* The time of the next try, with exponential back-off. */
uint64_t connector_retry_time(unsigned tries);
