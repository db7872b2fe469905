/* The xfer agent of one NCCL device, with what the device's comms share: connections and registrations. It is
 * open while a comm or a listener uses it. Any thread may make these calls. */
#pragma once
#include "devices.h"
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <xfer.h>

/* What a flush reads. UCX could emulate a read of 64 bytes or less, with a CUDA copy. */
#define FLUSH_SIZE 256

/* A receive that the GPU polls arrives in a bounce buffer first. See bounce.c. */
struct bounce_buffer {
    SLIST_ENTRY(bounce_buffer) node;
    void *data;
    size_t size;
    xfer_region *region;
    unsigned char key[XFER_REGION_KEY_SIZE];
};

/* A connection to a peer, and the number of comms that use it. */
struct remote {
    LIST_ENTRY(remote) node;
    xfer_peer *peer;
    size_t users;
    bool dialled;
};

#define PREPARE_TIMEOUT_MS 120000 /* enough to pin a terabyte */

struct device_agent {
    const struct device *device;
    xfer_agent *agent;
    xfer_region *sink; /* where flushes read to */
    int index;
    size_t users;
    void *library;
    atomic_uint listeners_made;
    _Atomic int64_t fail_fast_until, peer_is_silent_until;
    pthread_mutex_t lock; /* of the lists */
    LIST_HEAD(, remote) remotes;
    LIST_HEAD(, registration) registrations;
    SLIST_HEAD(, bounce_buffer) busy_bounces; /* which a stopped peer may still write */
};

int64_t now_ms(void);

nccl_result device_agent_get(int device, struct device_agent **owner);
void device_agent_put(struct device_agent *owner);

/* An abort closes hundreds of comms in a row, and each could wait out its timeout. So after one wait has
 * failed, call device_agent_fail_fast: for a while, device_agent_timeout then returns a very short
 * timeout. */
int device_agent_timeout(struct device_agent *owner, int timeout_ms);
void device_agent_fail_fast(struct device_agent *owner);

/* Closes a region, which may be NULL. False if it has to stay until the agent closes. */
bool device_agent_take_back(struct device_agent *owner, xfer_region *region);

/* Waits for the connection, which lasts as long as the agent. */
int connect_to_self(xfer_agent *agent, xfer_peer **self);
/* Gives a handle through which the agent's NIC reaches the agent's own region. */
int import_own(xfer_region *region, xfer_peer *self, xfer_region **view);
nccl_result remote_dial(struct device_agent *owner, const void *address, struct remote **remote);
/* Does not block. If no peer has sent its hello yet, it sets *remote to NULL and keeps the request. */
nccl_result remote_accept(struct device_agent *owner, xfer_request **hello, struct remote **remote);
void remote_put(struct device_agent *owner, struct remote *remote);
