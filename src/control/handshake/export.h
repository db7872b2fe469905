/* The agent's own TCP port, and the address that names it. */
#pragma once
#include "control/handshake/listener.h"

/* Looks up XFER_ADVERTISE. It may block on DNS. */
int export_prepare(struct local_agent *local);
/* The port on which XFER_ADVERTISE has the agent listen, or 0 if any will do. */
uint16_t export_fixed_port(const struct settings *settings);
/* Listens on one port of every allowed interface, from the first call on. */
int export_open_port(struct listeners *listeners);
/* Encodes the agent's address, and opens its port. `first`, which may be NULL, is listed first if the agent
 * listens on it. */
int export_address(struct listeners *listeners, const struct ip *first, void *bytes);
