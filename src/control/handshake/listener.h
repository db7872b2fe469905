/* The listening sockets: the agent's own, which its address names, and those from xfer_listen. */
#pragma once
#include "control/handshake/pending.h"

struct listeners {
    struct pending_set pending;
    struct list sockets;
};

/* Writes the port that was bound into `address`. */
int listeners_add(struct listeners *listeners, struct socket_address *address, struct service service);
/* Encodes the agent's address, and on the first call opens the TCP sockets that it names. `first`, which may
 * be NULL, is listed first if the agent listens on it. */
int listeners_export(struct listeners *listeners, const struct ip *first, void *bytes);
/* Closes the sockets of one control_listen. */
void listeners_remove(struct listeners *listeners, uint64_t id);
void listeners_close(struct listeners *listeners);
