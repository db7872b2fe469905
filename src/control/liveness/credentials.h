/* Identifies the process behind a unix socket, and makes the pidfd through which a peer sees this one exit.
 * A pidfd shows an exit even before the process is reaped, and across PID namespaces. */
#pragma once
#include "control/handshake/connection.h"

/* False for a TCP connection. */
bool credentials_same_user(const struct connection *connection);
/* The other end's pid as this process sees it, or 0. */
pid_t credentials_pid(const struct connection *connection);
/* A pidfd of this process to send to the other end. Returns -1 if that is this very process, or if the
 * kernel has no pidfds; the closing of the socket then shows the exit. */
int credentials_pidfd(const struct connection *connection);
