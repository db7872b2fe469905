/* An agent's transports together, and the choice between them for a new session. */
#pragma once
#include "transport/net/net.h"
#include "transport/shm/shm.h"

struct transports {
    struct shm_hub shm;
    struct net_hub net;
};

/* Cannot fail. From here on, the two calls that close them may be made. */
void transports_init(struct transports *transports, struct loop *loop, const struct log *log);
/* Also fills in what the control side needs of them. */
int transports_open(struct transports *transports, struct control_config *control);
/* The first comes before the control side closes the ports, and the second after. */
void transports_leave_ports(struct transports *transports);
void transports_close(struct transports *transports);
/* Takes in what the providers hold by now, even of peers whose transport is closed. */
void transports_drain(struct transports *transports);

/* Opens the transport that a session agreed on. Returns 0 if it is up, -EINPROGRESS if `up` or `failed` will
 * follow, -EAGAIN if the session should try its next choice, or another error. */
int transports_connect(struct transports *transports, const struct control_event *event,
                       const struct transport_user *user, void *owner, struct transport **transport);
/* For a session that gets no transport. */
void transports_decline(struct session *session);

/* For methods. Each returns NULL if the transport is of the other kind. */
static inline struct shm_link *as_shm(struct transport *transport)
{
    return transport->kind == &shm_kind ? shm_link_of(transport) : NULL;
}

static inline struct net *as_net(struct transport *transport)
{
    return transport->kind == &net_kind ? net_of(transport) : NULL;
}
