/* A provider's device, opened for one agent. The control side opens it, and hands it over in a session;
 * from then on only the data side calls the provider, until control_close closes it. */
#pragma once
#include "module/provider.h"

#define PORTS_MAX 64

struct topo;
struct topo_nic;

struct port {
    unsigned index; /* below PORTS_MAX, and unique in the agent */
    const struct provider *provider;
    struct provider_port *handle;
    struct provider_device device;
    struct provider_traits traits;
    const struct topo *topo;    /* the agent's, or NULL */
    const struct topo_nic *nic; /* in it, or NULL */
};
