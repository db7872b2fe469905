/* Keeps a library's listening sockets within XFER_PORTS. UCX and libfabric have ranges of their own, but
 * libfabric's comes only from the environment, and UCX spins for ever once its own is used up. */
#pragma once
#include "module/provider.h"

struct port_picker {
    const struct module_services *services;
    const struct provider_config *config;
    const char *library;
    bool reuses_addresses; /* the library sets SO_REUSEADDR */
    unsigned next;
    bool warned;
};

/* Listens on that port, or with 0 on any. Returns -EADDRINUSE if another socket has taken it. */
typedef int port_listener(void *context, uint16_t number);

static inline bool ports_are_limited(const struct provider_config *config)
{
    return config->device.fabric == FABRIC_TCP && config->ports.high;
}

/* Calls `listen` with each free port until one is not taken, and returns as that does. */
int port_pick(struct port_picker *picker, port_listener *listen, void *context);
