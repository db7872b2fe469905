/* Registering NCCL's buffers, once for each station however many comms ask. */
#include "comm.h"
#include "report.h"
#include <stdlib.h>
#include <string.h>

/* For the peers that have read a region to give its key back. */
#define DEREGISTER_MS 1000

static struct registration *find(struct station *station, const void *data, size_t size, int kind)
{
    struct registration *known = LIST_FIRST(&station->registrations);
    while (known && (known->data != data || known->size != size || known->kind != kind))
        known = LIST_NEXT(known, node);
    return known;
}

static nccl_result share(struct station *station, void *data, size_t size, int kind, xfer_access *access,
                         struct registration **shared)
{
    struct registration *registration = find(station, data, size, kind);
    if (!registration) {
        xfer_region_info info = {.size = sizeof info};
        if (!(registration = malloc(sizeof *registration)))
            return report_no_memory();
        *registration = (struct registration){.data = data, .size = size, .kind = kind};
        access->flags |= XFER_READ;
        access->memory = kind == NCCL_POINTER_CUDA ? XFER_MEMORY_CUDA : XFER_MEMORY_HOST;
        int status = size ? xfer_register(station->agent, data, size, access, &registration->region) : 0;
        if (status) {
            free(registration);
            return report_failure(status, "cannot register %zu bytes on %s", size, station->device->name);
        }
        if (size && !xfer_region_query(registration->region, &info))
            memcpy(registration->key, info.key, sizeof info.key);
        LIST_INSERT_HEAD(&station->registrations, registration, node);
    }
    registration->users++;
    *shared = registration;
    return NCCL_SUCCESS;
}

static nccl_result enrol(struct comm *comm, void *data, size_t size, int kind, xfer_access *access,
                         void **handle)
{
    struct station *station = comm->station;
    *handle = NULL;
    if (kind != NCCL_POINTER_HOST && kind != NCCL_POINTER_CUDA)
        return report_error(NCCL_INVALID_ARGUMENT, "cannot register memory of kind %d", kind);
    struct memory *memory = malloc(sizeof *memory);
    if (!memory)
        return report_no_memory();
    pthread_mutex_lock(&station->lock);
    nccl_result result = share(station, data, size, kind, access, &memory->registration);
    if (!result)
        LIST_INSERT_HEAD(&comm->memories, memory, node);
    pthread_mutex_unlock(&station->lock);
    if (result)
        free(memory);
    else
        *handle = memory;
    return result;
}

nccl_result memory_register(void *comm, void *data, size_t size, int kind, void **memory)
{
    return enrol(comm, data, size, kind, &(xfer_access){.size = sizeof(xfer_access)}, memory);
}

nccl_result memory_register_dmabuf(void *comm, void *data, size_t size, int kind, uint64_t offset, int fd,
                                   void **memory)
{
    xfer_access access = {
        .size = sizeof access, .flags = XFER_DMABUF, .dmabuf_fd = fd, .dmabuf_offset = offset};
    return enrol(comm, data, size, kind, &access, memory);
}

/* It is done on return, so NCCL gets no request. Only a read has a NIC write to the GPU. */
nccl_result memory_flush(void *receiver, int count, void **data, int *sizes, void **memories, void **request)
{
    const struct comm *comm = receiver;
    const struct memory *flushed = NULL;
    (void)data;
    *request = NULL;
    for (int i = 0; i < count && comm->invitations; i++) {
        if (!sizes[i] || memories[i] == flushed)
            continue;
        flushed = memories[i];
        int status = xfer_gpu_flush(flushed->registration->region);
        if (status)
            return report_failure(status, "cannot flush a receive from %s", comm_peer_name(comm));
    }
    return NCCL_SUCCESS;
}

nccl_result memory_deregister(void *owner, void *handle)
{
    struct comm *comm = owner;
    struct station *station = comm->station;
    struct memory *memory = handle;
    if (!memory)
        return NCCL_SUCCESS;
    /* After an abort NCCL frees the buffer next, and only then closes the comm. */
    requests_abandon(comm, memory);
    struct registration *registration = memory->registration;
    pthread_mutex_lock(&station->lock);
    LIST_REMOVE(memory, node);
    bool last = !--registration->users;
    if (last)
        LIST_REMOVE(registration, node);
    pthread_mutex_unlock(&station->lock);
    free(memory);
    if (!last)
        return NCCL_SUCCESS;
    /* No peer can write to it, so one that does not answer can be left until the agent closes. */
    if (registration->region &&
        xfer_region_close(registration->region, station_patience(station, DEREGISTER_MS))) {
        report_info("a buffer stays registered: %s", xfer_error());
        station_lose_patience(station);
    }
    free(registration);
    return NCCL_SUCCESS;
}
