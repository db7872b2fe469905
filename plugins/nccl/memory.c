/* Registering NCCL's buffers. Each is registered once for a device, however many comms ask. */
#include "comm.h"
#include "report.h"
#include <stdlib.h>
#include <string.h>

/* How long to wait for the peers that have read a region to release its key. */
#define DEREGISTER_MS 1000

static struct registration *find(struct device_agent *owner, const void *data, size_t size, int kind)
{
    struct registration *known = LIST_FIRST(&owner->registrations);
    while (known && (known->data != data || known->size != size || known->kind != kind))
        known = LIST_NEXT(known, node);
    return known;
}

static nccl_result share(struct device_agent *owner, void *data, size_t size, int kind, xfer_access *access,
                         struct registration **shared)
{
    struct registration *registration = find(owner, data, size, kind);
    if (!registration) {
        xfer_region_info info = {.size = sizeof info};
        if (!(registration = malloc(sizeof *registration)))
            return report_no_memory();
        *registration = (struct registration){.data = data, .size = size, .kind = kind};
        access->flags |= XFER_READ;
        access->memory = kind == NCCL_POINTER_CUDA ? XFER_MEMORY_CUDA : XFER_MEMORY_HOST;
        int status = size ? xfer_register(owner->agent, data, size, access, &registration->region) : 0;
        if (status) {
            free(registration);
            return report_failure(status, "cannot register %zu bytes on %s", size, owner->device->name);
        }
        if (size && !xfer_region_query(registration->region, &info))
            memcpy(registration->key, info.key, sizeof info.key);
        LIST_INSERT_HEAD(&owner->registrations, registration, node);
    }
    registration->users++;
    *shared = registration;
    return NCCL_SUCCESS;
}

static nccl_result register_on_comm(struct comm *comm, void *data, size_t size, int kind, xfer_access *access,
                                    void **handle)
{
    struct device_agent *owner = comm->owner;
    *handle = NULL;
    if (kind != NCCL_POINTER_HOST && kind != NCCL_POINTER_CUDA)
        return report_error(NCCL_INVALID_ARGUMENT, "cannot register memory of kind %d", kind);
    struct memory *memory = malloc(sizeof *memory);
    if (!memory)
        return report_no_memory();
    pthread_mutex_lock(&owner->lock);
    nccl_result result = share(owner, data, size, kind, access, &memory->registration);
    if (!result)
        LIST_INSERT_HEAD(&comm->memories, memory, node);
    pthread_mutex_unlock(&owner->lock);
    if (result)
        free(memory);
    else
        *handle = memory;
    return result;
}

nccl_result memory_register(void *comm, void *data, size_t size, int kind, void **memory)
{
    return register_on_comm(comm, data, size, kind, &(xfer_access){.size = sizeof(xfer_access)}, memory);
}

nccl_result memory_register_dmabuf(void *comm, void *data, size_t size, int kind, uint64_t offset, int fd,
                                   void **memory)
{
    xfer_access access = {
        .size = sizeof access, .flags = XFER_DMABUF, .dmabuf_fd = fd, .dmabuf_offset = offset};
    return register_on_comm(comm, data, size, kind, &access, memory);
}

/* The flush is complete on return, so NCCL gets no request. It is needed only after a rendezvous, since
 * nothing else makes a NIC write to the GPU. */
nccl_result memory_flush(void *receiver, int count, void **data, int *sizes, void **memories, void **request)
{
    const struct comm *comm = receiver;
    const struct memory *flushed = NULL;
    (void)data;
    *request = NULL;
    for (int i = 0; i < count && comm->rts_count; i++) {
        if (!sizes[i] || memories[i] == flushed)
            continue;
        flushed = memories[i];
        int status = xfer_gpu_flush(flushed->registration->region);
        if (status)
            return report_failure(status, "cannot flush a receive from %s", comm_peer_name(comm));
    }
    return NCCL_SUCCESS;
}

nccl_result memory_deregister(void *from, void *handle)
{
    struct comm *comm = from;
    struct device_agent *owner = comm->owner;
    struct memory *memory = handle;
    if (!memory)
        return NCCL_SUCCESS;
    /* After an abort, NCCL frees the buffer before it closes the comm, so its transfers must end now. */
    requests_abandon(comm, memory);
    struct registration *registration = memory->registration;
    pthread_mutex_lock(&owner->lock);
    LIST_REMOVE(memory, node);
    bool last = !--registration->users;
    if (last)
        LIST_REMOVE(registration, node);
    pthread_mutex_unlock(&owner->lock);
    free(memory);
    if (!last)
        return NCCL_SUCCESS;
    /* The region is read-only to peers, so if one does not answer, it can safely stay until the agent
     * closes. */
    if (registration->region &&
        xfer_region_close(registration->region, device_agent_timeout(owner, DEREGISTER_MS))) {
        report_info("a buffer stays registered: %s", xfer_error());
        device_agent_fail_fast(owner);
    }
    free(registration);
    return NCCL_SUCCESS;
}
