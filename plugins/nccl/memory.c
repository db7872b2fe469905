/* Registering NCCL's buffers. Each is registered once for a device, however many comms ask. */
#include "comm.h"
#include "report.h"
#include "site.h"
#include <stdlib.h>
#include <string.h>

static struct registration *find(struct device_agent *owner, const void *data, size_t size, int kind)
{
    struct registration *known = LIST_FIRST(&owner->registrations);
    while (known && (known->data != data || known->size != size || known->kind != kind))
        known = LIST_NEXT(known, node);
    return known;
}

int memory_make_region(const struct comm *comm, void *data, size_t size, const xfer_access *access,
                       xfer_region **region, void *key)
{
    xfer_region_info info = {.size = sizeof info};
    /* Another comm's thread may be reading the key of a region that exists. */
    if (!*region) {
        int status = xfer_register(comm->owner->agent, data, size, access, region);
        if (status || (status = xfer_region_query(*region, &info)))
            return status;
        memcpy(key, info.key, sizeof info.key);
    }
    int status = comm->one_sided ? xfer_region_prepare(*region, comm->remote->peer, PREPARE_TIMEOUT_MS) : 0;
    /* That the peer has gone is for the comm's requests to report. */
    return result_of(status) == NCCL_REMOTE_ERROR ? 0 : status;
}

static void release(struct device_agent *owner, struct registration *registration)
{
    pthread_mutex_lock(&owner->lock);
    bool last = !--registration->users;
    if (last)
        LIST_REMOVE(registration, node);
    pthread_mutex_unlock(&owner->lock);
    if (!last)
        return;
    loopbacks_close(registration);
    device_agent_take_back(owner, registration->region);
    free(registration);
}

/* Even if it fails, it may have set *shared, which must then be released. */
static nccl_result share(struct comm *comm, void *data, size_t size, int kind, const xfer_access *access,
                         struct registration **shared)
{
    struct device_agent *owner = comm->owner;
    struct registration *registration = find(owner, data, size, kind);
    if (!registration) {
        if (!(registration = malloc(sizeof *registration)))
            return report_no_memory();
        *registration = (struct registration){.data = data, .size = size, .kind = kind};
        LIST_INSERT_HEAD(&owner->registrations, registration, node);
    }
    registration->users++;
    *shared = registration;
    if (!size)
        return NCCL_SUCCESS;
    int status = memory_make_region(comm, data, size, access, &registration->region, registration->key);
    if (status)
        return report_failure(status, "cannot register %zu bytes on %s", size, owner->device->name);
    return kind == NCCL_POINTER_CUDA && !comm->sends ? loopbacks_open(owner, registration, access)
                                                     : NCCL_SUCCESS;
}

static nccl_result register_on_comm(struct comm *comm, void *data, size_t size, int kind, xfer_access *access,
                                    void **handle)
{
    struct device_agent *owner = comm->owner;
    *handle = NULL;
    if (kind != NCCL_POINTER_HOST && kind != NCCL_POINTER_CUDA)
        return report_error(NCCL_INVALID_ARGUMENT, "cannot register memory of kind %d", kind);
    if (kind == NCCL_POINTER_CUDA && !(comm->one_sided && owner->device->pointer_kinds & kind))
        return report_error(NCCL_INVALID_USAGE, "%s takes host memory only, with %s", owner->device->name,
                            comm_peer_name(comm));
    struct memory *memory = calloc(1, sizeof *memory);
    if (!memory)
        return report_no_memory();
    access->memory = kind == NCCL_POINTER_CUDA ? site_gpu_memory() : XFER_MEMORY_HOST;
    pthread_mutex_lock(&owner->lock);
    nccl_result result = share(comm, data, size, kind, access, &memory->registration);
    if (!result)
        LIST_INSERT_HEAD(&comm->memories, memory, node);
    pthread_mutex_unlock(&owner->lock);
    if (!result) {
        *handle = memory;
        return NCCL_SUCCESS;
    }
    if (memory->registration)
        release(owner, memory->registration);
    free(memory);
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

nccl_result memory_deregister(void *from, void *handle)
{
    struct comm *comm = from;
    struct device_agent *owner = comm->owner;
    struct memory *memory = handle;
    if (!memory)
        return NCCL_SUCCESS;
    /* After an abort, NCCL frees the buffer before it closes the comm, so its transfers must end now. */
    requests_abandon(comm, memory);
    pthread_mutex_lock(&owner->lock);
    LIST_REMOVE(memory, node);
    pthread_mutex_unlock(&owner->lock);
    release(owner, memory->registration);
    free(memory);
    return NCCL_SUCCESS;
}
