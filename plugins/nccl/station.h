/* A station is the agent of one device, with what its comms share: connections and registrations.
 * It is open while a comm or a listener uses it. Any thread may make these calls. */
#pragma once
#include "devices.h"
#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>
#include <xfer.h>

struct remote {
    LIST_ENTRY(remote) node;
    xfer_peer *peer;
    size_t users;
    bool dialled;
};

struct station {
    const struct device *device;
    xfer_agent *agent;
    int index;
    size_t users;
    void *library;
    atomic_uint listeners_made;
    _Atomic int64_t impatient_until;
    pthread_mutex_t lock; /* of the lists */
    LIST_HEAD(, remote) remotes;
    LIST_HEAD(, registration) registrations;
};

int64_t now_ms(void);

nccl_result station_get(int device, struct station **station);
void station_put(struct station *station);

/* An abort closes hundreds of comms in a row, so once one wait has been in vain, the next are cut short. */
int station_patience(struct station *station, int timeout_ms);
void station_lose_patience(struct station *station);

nccl_result remote_dial(struct station *station, const void *address, struct remote **remote);
/* Waits for nothing. Gives NULL, and keeps the request, if no peer has sent the message yet. */
nccl_result remote_accept(struct station *station, xfer_request **hello, struct remote **remote);
void remote_put(struct station *station, struct remote *remote);
