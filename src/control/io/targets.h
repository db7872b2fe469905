/* Looks up the socket addresses that a host and port stand for. */
#pragma once
#include "base/host_port.h"
#include "topology/ip.h"

#define TARGETS_MAX 16

/* Socket addresses to try, best first. */
struct targets {
    size_t count;
    struct socket_address at[TARGETS_MAX];
};

/* Lists IPv4 addresses first. With `numeric` it accepts only an IP address; otherwise it may block on DNS. */
int host_port_look_up(const struct host_port *where, bool numeric, struct targets *targets);
