#include "station.h"
#include "report.h"
#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <time.h>

/* For what was sent to reach a peer that is slow to read it. */
#define CLOSE_MS 5000
#define IMPATIENCE_MS 1000
#define IMPATIENT_WAIT_MS 1

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct station *stations[DEVICES_MAX];

int64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* The agent's threads call into this library, which NCCL may unload with a comm left open. */
static void *pin_library(void)
{
    Dl_info self;
    return dladdr(stations, &self) ? dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD) : NULL;
}

static nccl_result station_open(const struct device *device, int index)
{
    const xfer_config config = {
        .size = sizeof config, .devices = *device->nics ? device->nics : NULL, .on_log = report_line};
    struct station *station = malloc(sizeof *station);
    if (!station)
        return report_no_memory();
    *station = (struct station){.device = device, .index = index, .lock = PTHREAD_MUTEX_INITIALIZER};
    int status = xfer_agent_open(&config, &station->agent);
    if (status) {
        free(station);
        return report_failure(status, "cannot open %s", device->name);
    }
    station->library = pin_library();
    stations[index] = station;
    return NCCL_SUCCESS;
}

nccl_result station_get(int index, struct station **station)
{
    const struct device *device = device_at(index);
    if (!device)
        return NCCL_INVALID_ARGUMENT;
    pthread_mutex_lock(&lock);
    nccl_result result = stations[index] ? NCCL_SUCCESS : station_open(device, index);
    if (!result) {
        *station = stations[index];
        stations[index]->users++;
    }
    pthread_mutex_unlock(&lock);
    return result;
}

static void station_close(struct station *station)
{
    int status = xfer_agent_close(station->agent, XFER_FORCE, station_patience(station, CLOSE_MS));
    if (status)
        report_info("closing %s: %s", station->device->name, xfer_error());
    for (struct remote *remote = LIST_FIRST(&station->remotes), *next; remote; remote = next) {
        next = LIST_NEXT(remote, node);
        free(remote);
    }
    if (station->library && status != -EBUSY)
        dlclose(station->library);
    free(station);
}

void station_put(struct station *station)
{
    pthread_mutex_lock(&lock);
    bool last = !--station->users;
    if (last)
        stations[station->index] = NULL;
    pthread_mutex_unlock(&lock);
    if (last)
        station_close(station);
}

int station_patience(struct station *station, int timeout_ms)
{
    return now_ms() < station->impatient_until ? IMPATIENT_WAIT_MS : timeout_ms;
}

void station_lose_patience(struct station *station)
{
    station->impatient_until = now_ms() + IMPATIENCE_MS;
}

/* A connection that lives stays open, since the peer may be starting a comm on it at this moment. */
static void close_ended_remotes(struct station *station)
{
    for (struct remote *remote = LIST_FIRST(&station->remotes), *next; remote; remote = next) {
        xfer_peer_info info = {.size = sizeof info};
        next = LIST_NEXT(remote, node);
        if (remote->users || xfer_peer_query(remote->peer, &info) || !info.status ||
            info.status == -EINPROGRESS || xfer_peer_close(remote->peer, XFER_ABORT, 0) == -EBUSY)
            continue;
        LIST_REMOVE(remote, node);
        free(remote);
    }
}

/* A peer that cannot be listed is closed with the agent. */
static nccl_result adopt(struct station *station, xfer_peer *peer, bool dialled, struct remote **adopted)
{
    xfer_peer_info info = {.size = sizeof info};
    xfer_peer_query(peer, &info);
    struct remote *remote = info.context;
    if (!remote) {
        close_ended_remotes(station);
        if (!(remote = calloc(1, sizeof *remote)))
            return report_no_memory();
        remote->peer = peer;
        xfer_peer_set_context(peer, remote);
        LIST_INSERT_HEAD(&station->remotes, remote, node);
    }
    /* xfer wants a close for each connect, and only the last one acts. */
    if (dialled && remote->dialled)
        xfer_peer_close(peer, 0, 0);
    remote->dialled |= dialled;
    remote->users++;
    *adopted = remote;
    return NCCL_SUCCESS;
}

nccl_result remote_dial(struct station *station, const void *address, struct remote **remote)
{
    xfer_peer *peer;
    pthread_mutex_lock(&station->lock);
    int status = xfer_connect_address(station->agent, address, XFER_ADDRESS_SIZE, 0, &peer);
    nccl_result result = status ? report_failure(status, "cannot connect from %s", station->device->name)
                                : adopt(station, peer, true, remote);
    pthread_mutex_unlock(&station->lock);
    return result;
}

nccl_result remote_accept(struct station *station, xfer_request **hello, struct remote **remote)
{
    xfer_result message = {.size = sizeof message};
    nccl_result result = NCCL_SUCCESS;
    *remote = NULL;
    pthread_mutex_lock(&station->lock);
    int status = xfer_wait(*hello, 0, &message);
    if (status != -EINPROGRESS)
        *hello = NULL;
    if (status && status != -EINPROGRESS)
        result = report_failure(status, "cannot accept on %s", station->device->name);
    else if (!status && !message.peer)
        result = report_error(NCCL_REMOTE_ERROR, "the peer ended before it was accepted");
    else if (!status)
        result = adopt(station, message.peer, false, remote);
    pthread_mutex_unlock(&station->lock);
    return result;
}

void remote_put(struct station *station, struct remote *remote)
{
    pthread_mutex_lock(&station->lock);
    if (!--remote->users)
        close_ended_remotes(station);
    pthread_mutex_unlock(&station->lock);
}
