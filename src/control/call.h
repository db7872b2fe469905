/* Reaches a listener at one of several socket addresses, and exchanges greetings. An address that is silent
 * does not hold up the next. */
#pragma once
#include "control/connection.h"
#include "control/host_port.h"
#include "control/state.h"

struct call {
    /* Set these four. */
    struct control *control;
    struct targets targets;
    const struct agent_address *callee; /* to dial it; NULL to be introduced */
    /* Gives a secured connection, or a status with its sentence: -ECONNREFUSED if nothing listens, -EPROTO
     * for another version, -EBADMSG for another service, -ECONNRESET if it hung up. The call is stopped by
     * then. */
    void (*ended)(struct call *call, struct connection *connection, int status);

    struct timer timer;
    size_t tried;
    struct connection *attempts[TARGETS_MAX];
    struct greeting greetings[TARGETS_MAX];
    int status;
    char reasons[ERROR_MAX];
};

/* Starts afresh at `when`, on the control thread. */
void call_start(struct call *call, uint64_t when);
void call_stop(struct call *call);

/* When to try again, after this many tries. */
uint64_t call_retry_time(unsigned tries);
/* A listener under load drops callers that have proved nothing yet, so a hang-up is tried again this often.
 */
#define CALL_HANG_UPS_MAX 10
