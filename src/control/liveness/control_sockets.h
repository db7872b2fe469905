/* The control sockets of a session between two hosts: one for each pair of interfaces that connects them.
 * TCP keep-alive on them shows whether the peer's host is still reachable.
 *
 * The first socket is the one that was dialed. Before any link is chosen, the dialer tries the other pairs
 * of interfaces (the route check). Later it redials a socket that is lost. A socket that is given up is
 * reset, so an orderly end of stream always means that the peer has hung up or exited. */
#pragma once
#include "control/handshake/connector.h"

struct control_sockets;

/* Starts the route check, and takes the `first` socket unless it returns NULL for lack of memory. Further
 * sockets get its `ready` and `owner`. `dialed` is the peer's address if this side dialed, or else NULL.
 * `checked` is called with that owner when the check ends, with this thread's error if it failed. */
struct control_sockets *control_sockets_open(struct local_agent *local, struct connection *first,
                                             const char *peer_name, const struct agent_address *dialed,
                                             void (*checked)(void *owner, int status));
/* Handles a message that arrived during the route check. */
void control_sockets_receive(struct control_sockets *sockets, const struct control_message *message);
/* Serves CTL_JOIN, and takes the connection if it succeeds. `sockets` may be NULL. */
int control_sockets_admit(struct control_sockets *sockets, struct connection *connection,
                          const struct ctl_join *request);

/* The socket on which the session sends. */
struct connection *control_sockets_primary(const struct control_sockets *sockets);
/* Whether that socket has missed a probe. What is sent on it now would stop the probes until it arrives. */
bool control_sockets_are_in_doubt(const struct control_sockets *sockets);
/* For a message that may be repeated, and must not be lost with one socket. A primary that is in doubt is
 * spared, if there is another. */
void control_sockets_send_on_all(struct control_sockets *sockets, const struct control_message *message);
void control_sockets_each(struct control_sockets *sockets, void (*act)(struct connection *));
/* Marks the candidates whose addresses passed the route check. A route is direct if both hosts see the same
 * addresses on it. UCX and libfabric need that, since each side connects to the other's own address. */
void control_sockets_mark(struct control_sockets *sockets, struct candidates *candidates, bool only_direct);
bool control_sockets_have_direct_route(const struct control_sockets *sockets);
/* For the dialer: aims the connector at the peer, over the route that has this number (from 1). */
void control_sockets_aim(const struct control_sockets *sockets, uint8_t number, struct connector *connector);
/* From now on only these sockets, a bit for each, count as proof that the peer is reachable. */
void control_sockets_require(struct control_sockets *sockets, uint32_t required);
/* Returns whether the session can go on without a socket that failed, and if so closes that socket. While
 * the session is `negotiating`, it cannot do without the primary socket, whose messages would be lost. */
bool control_sockets_survive(struct control_sockets *sockets, struct connection *lost, bool negotiating);

void control_sockets_stop_dialing(struct control_sockets *sockets);
void control_sockets_close(struct control_sockets *sockets);
