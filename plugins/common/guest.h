/* UCX and libfabric behave as if they owned the process. This is what a provider can do about it. */
#pragma once
#include <signal.h>
#include <stdbool.h>
#include <sys/socket.h>

/* Threads inherit the mask, so those started between these two take no signal. */
sigset_t guest_block_signals(void);
void guest_restore_signals(const sigset_t *mask);

/* Marks an epoll fd, and all that it watches at any depth, close-on-exec. Neither library does, nor says
 * which sockets are its own, but its epoll set shows them. */
void guest_close_on_exec(int epoll_fd);
/* An agent that is busy never prepares to sleep, so progress also calls that, once in this many passes. */
#define GUEST_PASSES_PER_MARKING 1024

/* Shuts down every TCP connection in an epoll set. False if it has none. */
bool guest_shut_connections(int epoll_fd);

/* The TCP socket of one of a library's connections, or -1. It is the one in the library's epoll set that is
 * written to while `write_to` sends something on that connection. */
int guest_find_socket(int epoll_fd, bool (*write_to)(void *connection), void *connection);
/* The socket of this process that listens at an address, or -1. */
int guest_find_listener(const struct sockaddr *address);
/* An epoll fd of this process that watches this pipe, or -1. */
int guest_find_watcher(int pipe_fd);
