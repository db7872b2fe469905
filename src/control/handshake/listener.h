/* The listening sockets: the agent's own, which its address names, and those from xfer_listen. */
#pragma once
#include "control/handshake/pending.h"

struct listeners {
    struct pending_set pending;
    struct list sockets;
    /* See container.h and knock.h. */
    struct knocks *knocks;
    struct list offers;
    int socket_file;
};

/* One socket may be both the agent's own and one from xfer_listen, where settings leave it a single port. */
struct listen_socket {
    struct list node;
    struct pending_set *pending;
    struct service service;
    bool own;
    struct ip ip; /* as bound */
    uint16_t port;
    struct watch watch;
    struct timer pause;
};

/* Writes the port that was bound into `address`. `added` may be NULL. */
int listeners_add(struct listeners *listeners, struct socket_address *address, struct service service,
                  struct listen_socket **added);
void listen_socket_close(struct listen_socket *socket);
/* Serves one control_listen. Port 0 stands for any that XFER_PORTS allows. */
int listeners_listen(struct listeners *listeners, struct socket_address *address, uint64_t id);
/* Undoes it. */
void listeners_remove(struct listeners *listeners, uint64_t id);
void listeners_close(struct listeners *listeners);
/* Whether a socket that is bound to `bound` accepts connections to `ip`. */
bool listener_covers(const struct ip *bound, const struct ip *ip);
/* Returns -EADDRINUSE, with an error that names XFER_PORTS. */
int listeners_fail_range(const struct listeners *listeners);
