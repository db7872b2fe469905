/* Sockets that carry a session's data: the two of the tcp provider, or its parallel streams. The dialer
 * connects them to the address that it dialed, so they pass wherever the control socket did. */
#pragma once
#include "control/handshake/connector.h"
#include "control/session/ports.h"

#define PROVIDER_STREAMS 2 /* from the dialer, and to it */

struct stream_dial;

struct streams {
    size_t count;
    int fds[STREAMS_MAX];      /* -1 until connected */
    uint64_t token;            /* the acceptor's, while it expects them; or 0 */
    struct stream_dial *dials; /* the dialer's, while it connects them */
};

void streams_init(struct streams *streams, size_t count);
/* `aimed` has the agent and its targets. Returns -EINPROGRESS until all are connected or one has failed, and
 * calls the waiter when it is time to call again. */
int streams_dial(struct streams *streams, const struct connector *aimed, uint64_t token,
                 struct port_waiter *waiter);
/* The same, once that has started. */
int streams_dial_status(const struct streams *streams);
/* Serves CTL_STREAM, and takes the connection if it succeeds. */
int streams_admit(struct streams *streams, struct connection *connection, const struct ctl_join *request);
/* These two fail if one is missing. */
int streams_lend(const struct streams *streams, bool dialed, struct provider_streams *lent);
int streams_take(struct streams *streams, int *fds, size_t count);
/* Connects and admits no more. */
void streams_stop(struct streams *streams);
/* With `reset` it discards what they have not delivered, so that none of it arrives if a silent host returns.
 */
void streams_close(struct streams *streams, bool reset);
