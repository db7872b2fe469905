/* The two sockets that carry a session's packets over the tcp provider. The dialer connects both to the
 * address that it dialed, so they pass wherever the control socket did. */
#pragma once
#include "control/handshake/connector.h"
#include "control/session/ports.h"

#define STREAMS 2

struct stream_dial;

struct streams {
    int fds[STREAMS];          /* from the dialer, and to it. -1 until connected */
    uint64_t token;            /* the acceptor's, while it expects them; or 0 */
    struct stream_dial *dials; /* the dialer's, while it connects them */
};

void streams_init(struct streams *streams);
/* `aimed` has the agent and its targets. Returns -EINPROGRESS until both are connected or one has failed, and
 * calls the waiter when it is time to call again. */
int streams_dial(struct streams *streams, const struct connector *aimed, uint64_t token,
                 struct port_waiter *waiter);
/* Serves CTL_STREAM, and takes the connection if it succeeds. */
int streams_admit(struct streams *streams, struct connection *connection, const struct ctl_join *request);
/* Fails if one is missing. */
int streams_lend(const struct streams *streams, bool dialed, struct provider_streams *lent);
/* Connects and admits no more. */
void streams_stop(struct streams *streams);
/* With `reset` it discards what they have not delivered, so that none of it arrives if a silent host returns.
 */
void streams_close(struct streams *streams, bool reset);
