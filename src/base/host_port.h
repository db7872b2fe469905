/* Parses "host:port" as people type it. */
#pragma once
#include <stdint.h>

#define HOST_MAX 255

struct host_port {
    char host[HOST_MAX + 1]; /* without brackets. ":5" and "*:5" give 0.0.0.0 */
    uint16_t port;
};

int host_port_parse(const char *text, struct host_port *parsed);
/* The same, but the port may be left out, which gives 0. An IPv6 address then needs no brackets. */
int host_parse(const char *text, struct host_port *parsed);
