/* Non-blocking stream sockets that a forked child does not inherit. A function that makes one returns its
 * fd, or a negative errno. Close it with process_close_fd. */
#pragma once
#include "topology/ip.h"
#include <sys/types.h>

#define SOCKET_TEXT_MAX 80
#define PASSED_FDS_MAX 4

/* Descriptors that travel with a message. Close received ones with close(2). */
struct passed_fds {
    size_t count;
    int at[PASSED_FDS_MAX];
    bool truncated; /* the kernel dropped some, as it does at the fd limit */
};

/* Where an agent listens for its own host. The name is abstract, so no file is left behind. */
struct socket_address socket_address_of_agent(uint64_t incarnation);
/* "127.0.0.1:5", "[::1]:5" or "@xfer-..." */
const char *socket_text(const struct socket_address *address, char text[SOCKET_TEXT_MAX]);
struct socket_address socket_own_address(int fd);
/* All zero unless it is connected. */
struct socket_address socket_peer_address(int fd);
/* Of the process at the other end of a unix socket. */
struct ucred socket_credentials(int fd);
/* In nanoseconds, or 0. */
uint64_t socket_round_trip(int fd);
/* Whether packets that it has sent are still queued in this host. */
bool socket_holds_packets(int fd);
/* The address from which the kernel would send there, or none if it has no route. Sends nothing. */
struct ip socket_source_for(const struct ip *target);

int socket_listen(const struct socket_address *address);
/* TCP sockets from these two fail with ETIMEDOUT once the other host has been silent for `timeout_ms`. */
int socket_accept(int listener, int timeout_ms, struct socket_address *from);
int socket_connect(const struct socket_address *address, int timeout_ms);
/* Two connected unix sockets. Close them even if it fails. */
int socket_pair(int fds[2]);

/* These return a count, or a negative errno and set no error text. `fds` may be NULL. */
ssize_t socket_send(int fd, const void *bytes, size_t length, const struct passed_fds *fds);
ssize_t socket_receive(int fd, void *bytes, size_t room, struct passed_fds *fds);
void passed_fds_close(struct passed_fds *fds);
