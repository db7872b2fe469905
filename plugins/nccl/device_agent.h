/* The xfer agent of one NCCL device, with what the device's comms share: connections and registrations. It is
 * open while a comm or a listener uses it. Any thread may make these calls. */
#pragma once
#include "devices.h"
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <xfer.h>

/* A connection to a peer, and the number of comms that use it. */
struct remote {
    LIST_ENTRY(remote) node;
    xfer_peer *peer;
    size_t users;
    bool dialled;
};

struct device_agent {
    const struct device *device;
    xfer_agent *agent;
    int index;
    size_t users;
    void *library;
    atomic_uint listeners_made;
    _Atomic int64_t fail_fast_until;
    pthread_mutex_t lock; /* of the lists */
    LIST_HEAD(, remote) remotes;
    LIST_HEAD(, registration) registrations;
};

int64_t now_ms(void);

nccl_result device_agent_get(int device, struct device_agent **owner);
void device_agent_put(struct device_agent *owner);

/* An abort closes hundreds of comms in a row, and each could wait out its timeout. So after one wait has
 * failed, call device_agent_fail_fast: for a while, device_agent_timeout then returns a very short
 * timeout. */
int device_agent_timeout(struct device_agent *owner, int timeout_ms);
void device_agent_fail_fast(struct device_agent *owner);

nccl_result remote_dial(struct device_agent *owner, const void *address, struct remote **remote);
/* Does not block. If no peer has sent its hello yet, it sets *remote to NULL and keeps the request. */
nccl_result remote_accept(struct device_agent *owner, xfer_request **hello, struct remote **remote);
void remote_put(struct device_agent *owner, struct remote *remote);
