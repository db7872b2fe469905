/* Parses "host:port" as people type it, and looks up the socket addresses that it stands for. */
#pragma once
#include "topology/ip.h"

#define HOST_MAX 255
#define TARGETS_MAX 8

struct host_port {
    char host[HOST_MAX + 1]; /* without brackets. ":5" and "*:5" give 0.0.0.0 */
    uint16_t port;
};

/* Socket addresses to try, best first. */
struct targets {
    size_t count;
    struct socket_address at[TARGETS_MAX];
};

int host_port_parse(const char *text, struct host_port *parsed);
/* Lists IPv4 addresses first. With `numeric` it accepts only an IP address; otherwise it may block on DNS. */
int host_port_look_up(const struct host_port *where, bool numeric, struct targets *targets);
