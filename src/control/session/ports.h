/* An agent's providers and ports, loaded and opened when first needed, one at a time and off the control
 * thread: libfabric takes a third of a second. */
#pragma once
#include "base/list.h"
#include "topology/ip.h"
#include "topology/policy.h"
#include "topology/port.h"

struct control;
struct port_task;

struct port_set {
    struct device_list *lists[PROVIDER_COUNT];
    struct topo *topo; /* or NULL */
    bool topo_tried;
    struct port_task *opened[PORTS_MAX];
    struct port_task *running;
    /* Only while its waiters are told. Later callers try afresh, since the cause may have passed. */
    struct port_task *failed;
    struct list waiters;
};

/* Leaves the list through list_remove, to stop waiting. */
struct port_waiter {
    struct list node;
    void (*retry)(struct port_waiter *waiter);
};

/* With -EINPROGRESS, the waiter is called when it should ask again. */
int port_set_devices(struct control *control, enum provider_id provider, struct port_waiter *waiter,
                     const struct device_list **list);
/* Loads it. If that fails, all NICs are taken to be equally good. */
int port_set_topology(struct control *control, struct port_waiter *waiter);
/* After port_set_devices has succeeded. Stores a hold on the port in *port, unless one is there already. */
int port_set_open(struct control *control, enum provider_id provider, const struct provider_device *device,
                  const struct ip *ip, struct port_waiter *waiter, struct port **port);
/* After jobs_finish. */
void port_set_close(struct port_set *ports);
