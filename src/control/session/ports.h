/* An agent's providers and ports, loaded and opened when first needed, one at a time and off the control
 * thread: libfabric takes a third of a second. */
#pragma once
#include "control/session/context.h"

/* To stop waiting, call list_remove on its node. */
struct port_waiter {
    struct list node;
    void (*retry)(struct port_waiter *waiter);
};

/* These three may return -EINPROGRESS. The waiter is then called when it is time to try again. */
int port_set_devices(struct control *control, unsigned provider, struct port_waiter *waiter,
                     const struct device_list **list);
/* Loads the topology. If that fails, all NICs are taken to be equally good. */
int port_set_topology(struct control *control, struct port_waiter *waiter);
/* After port_set_devices has succeeded. Stores a hold on the port in *port, unless one is there already. */
int port_set_open(struct control *control, unsigned provider, const struct provider_device *device,
                  const struct ip *ip, struct port_waiter *waiter, struct port **port);
/* Whether any peer has been reached through this provider on this fabric. */
bool port_set_is_proven(const struct port_set *ports, unsigned provider, enum fabric fabric);
/* Fails unless a provider would have enough fds left, after this many streams. */
int ports_check_spare_fds(const struct control *control, int streams);
/* After jobs_finish. */
void port_set_close(struct port_set *ports);
