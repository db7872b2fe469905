/* A unix socket between two containers of one machine, so that they can share memory.
 *
 * An agent's abstract socket is seen only in its own network namespace. A socket with a file is seen wherever
 * the file is, but the file would outlast a kill. So each file here is opened with O_PATH and removed at
 * once. The socket can still be reached through that fd, by way of /proc. */
#pragma once
#include "control/handshake/listener.h"

#define CONTAINER_NAME_SIZE 40

bool container_allows_shm(const struct local_agent *local);
/* `number` tells the dialers apart. The socket that serves all of them has 0. */
const char *container_socket_name(uint64_t agent, uint64_t number, char name[CONTAINER_NAME_SIZE]);

/* For a dialer that shares this agent's pid namespace: listens on a socket whose file only this process
 * holds, from the first call on. It does without if no folder can be written. */
void container_listen(struct listeners *listeners);
/* For one that shares a folder: serves CTL_FOLDERS, and takes the connection if it succeeds. The socket that
 * it makes there listens for as long as the dialer keeps that connection. */
int container_offer(struct listeners *listeners, struct connection *connection,
                    const struct ctl_folders *request);
/* The same for a knock, whose socket listens for a few seconds. A repeated number is ignored. */
void container_offer_briefly(struct listeners *listeners, struct folder_id folder, uint64_t number);
/* Before listeners_close. */
void container_close(struct listeners *listeners);

/* The dialer's side. The first and the third return the fd of the agent's socket file, or -1. */
int container_find_in_processes(const struct local_agent *local, const struct agent_address *agent);
struct control_message container_request(const struct local_agent *local);
/* Closes `folder`, which is an fd or -1. */
int container_take_offer(const struct agent_address *agent, uint64_t number, int folder);
struct socket_address container_socket_address(int file);
