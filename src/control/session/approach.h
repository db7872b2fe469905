/* Where a dial looks for its agent. */
#pragma once
#include "control/control.h"
#include "control/handshake/connector.h"

/* In the order in which they are tried. Only a dial to another container of this machine takes the first
 * four, which are described in handshake/container.h. */
enum approach_way {
    APPROACH_PROCESS, /* a socket file that the agent's process holds */
    APPROACH_KNOCK,   /* a knock, to ask for a socket file in a shared folder */
    APPROACH_ASK,     /* TCP, to ask for the same */
    APPROACH_FOLDER,  /* that file */
    APPROACH_ADDRESS, /* the agent's abstract socket on one host, or else TCP */
};

struct approach {
    enum approach_way way;
    struct remote_listener via;
    uint64_t knock, knock_ends;  /* its number, and until when to wait for its answer */
    bool is_unreached;           /* APPROACH_ASK has failed, or is slow to connect */
    int file;                    /* of the socket, or -1 */
    struct connection *offer;    /* on which it was asked for, or NULL */
    char refusal[ERROR_MAX / 4]; /* why a socket file was found, and failed */
};

/* The connector has its `local` and its `agent`. `via` may be NULL. */
void approach_begin(struct approach *approach, const struct connector *connector,
                    const struct remote_listener *via);
/* Sets the connector's targets, or returns -EAGAIN if it should be called again soon. */
int approach_aim(struct approach *approach, struct connector *connector);
/* Whether the current way leads to a unix socket in another container, which is of use only for shm. */
bool approach_is_by_file(const struct approach *approach);
/* An agent that has a network is asked first. If that does not connect, a knock comes before the next try. */
bool approach_may_knock(const struct approach *approach);
void approach_knock_instead(struct approach *approach);
/* Moves on, after the response to APPROACH_ASK. It may take the connector's connection. */
void approach_answered(struct approach *approach, struct connector *connector,
                       const struct control_message *response);
/* Moves on, after a way by file has failed with this thread's error. */
void approach_failed(struct approach *approach, const struct connector *connector);
void approach_end(struct approach *approach);
/* Adds to this thread's error all that was tried, and what the agent's address lacks. */
void approach_explain(const struct approach *approach, const struct connector *connector);
