/* A provider's device, opened for one agent. The control side opens it and hands it over in a link plan. From
 * then on only the data side calls the provider.
 *
 * A port stays open while something holds it: a link plan, or the hub that polls it. The hub keeps a port for
 * good once a peer has been reached through it. Any other closes with its last hold, on that holder's thread,
 * so that it gives its pinned memory back. */
#pragma once
#include "base/hot.h"
#include "base/loop/lock.h"
#include "module/provider.h"
#include <stdatomic.h>

#define PORTS_MAX 64

struct topo;
struct topo_nic;

struct port {
    unsigned index;             /* below PORTS_MAX, and unique among the agent's open ports */
    bool lent;                  /* to the workers, who may then take `claim` and call the provider */
    struct shared_port *shared; /* while workers have any part in it, or NULL */
    const struct provider *provider;
    struct provider_port *handle;
    struct provider_device device;
    struct provider_traits traits;
    const struct topo *topo;    /* the agent's, or NULL */
    const struct topo_nic *nic; /* in it, or NULL */
    atomic_uint holds;
    atomic_bool closed; /* the control side may free it */
    atomic_bool proven; /* a peer has been reached through it */
    struct lock claim;  /* once it has been shared. The data side holds this unless the port is lent */
};

/* For each of the data side's calls on the port. It is the data side's again until the hub next polls it. */
static inline const struct provider *port_recall(struct port *port)
{
    if (!usually(!port->lent)) {
        lock_take(&port->claim);
        port->lent = false;
    }
    return port->provider;
}

/* A port on TCP stays until its agent closes. It pins nothing, and libfabric leaks the socket of a peer that
 * is connecting while a port closes. */
static inline bool port_is_permanent(const struct port *port)
{
    return port->device.fabric == FABRIC_TCP;
}

/* Fails once the last hold has gone. */
static inline bool port_try_hold(struct port *port)
{
    unsigned holds = port->holds;
    while (holds && !atomic_compare_exchange_weak(&port->holds, &holds, holds + 1))
        continue;
    return holds != 0;
}

static inline void port_close(struct port *port)
{
    port->provider->close(port->handle);
    port->closed = true;
}

/* The port may be NULL. */
static inline void port_release(struct port *port)
{
    if (port && atomic_fetch_sub(&port->holds, 1) == 1)
        port_close(port);
}
