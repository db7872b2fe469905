/* How a dialer asks for a socket in a shared folder when no network leads to the agent's container.
 *
 * The dialer knocks: it makes a file in each of its folders, and removes it at once. The agent sees that
 * through inotify, and makes the socket as container.h describes. An inotify instance is scarce, so few of
 * the agents that have a network take one. */
#pragma once
#include "control/handshake/listener.h"

/* Watches the agent's folders from the first call on. It does without if it must. */
void knocks_await(struct listeners *listeners);
void knocks_close(struct listeners *listeners);

/* Returns the number that names the socket. */
uint64_t knock(const struct agent_address *agent);
/* Returns the fd of the socket's file, or -1 while there is none. */
int knock_take_answer(const struct agent_address *agent, uint64_t number);
