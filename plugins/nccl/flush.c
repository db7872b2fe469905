/* Making what a NIC has written to a GPU visible to the kernel that waits for it. A read does not overtake
 * earlier writes on its bus, so each NIC reads the buffer back, through a connection to itself. The driver's
 * own flush could block behind that kernel. */
#include "comm.h"
#include "report.h"
#include <sys/param.h>

static int loopback_open(struct loopback *loopback, const struct registration *registration,
                         const xfer_access *access, bool is_member)
{
    xfer_agent *agent = loopback->owner->agent;
    xfer_peer *self;
    int status = connect_to_self(agent, &self);
    if (!status && is_member)
        status = xfer_register(agent, registration->data, registration->size, access, &loopback->region);
    xfer_region *region = is_member ? loopback->region : registration->region;
    if (status || (status = xfer_region_prepare(region, self, PREPARE_TIMEOUT_MS)))
        return status;
    return import_own(region, self, &loopback->view);
}

/* A get cannot choose its NIC, so a fused device reads through the agent of each member. */
nccl_result loopbacks_open(struct device_agent *owner, struct registration *registration,
                           const xfer_access *access)
{
    const struct nccl_fusion_v12 *fusion = &owner->device->fusion;
    nccl_result result = NCCL_SUCCESS;
    while (registration->loopback_count < fusion->count && !result) {
        struct loopback *loopback = &registration->loopbacks[registration->loopback_count];
        *loopback = (struct loopback){0};
        int index = fusion->count > 1 ? fusion->devices[registration->loopback_count] : owner->index;
        if ((result = device_agent_get(index, &loopback->owner)))
            break;
        registration->loopback_count++;
        int status = loopback_open(loopback, registration, access, loopback->owner != owner);
        if (status)
            result = report_failure(status, "%s cannot read GPU memory back", loopback->owner->device->name);
    }
    if (result)
        loopbacks_close(registration);
    return result;
}

void loopbacks_close(struct registration *registration)
{
    while (registration->loopback_count) {
        const struct loopback *loopback = &registration->loopbacks[--registration->loopback_count];
        if (loopback->view)
            xfer_region_close(loopback->view, 0);
        device_agent_take_back(loopback->owner, loopback->region);
        device_agent_put(loopback->owner);
    }
}

int loopback_read(const struct loopback *loopback, struct transfer *transfer)
{
    const struct registration *registration = transfer->memory->registration;
    size_t length = MIN(FLUSH_SIZE, registration->size),
           offset = MIN((size_t)(transfer->data - registration->data), registration->size - length);
    return xfer_get(loopback->owner->sink, 0, loopback->view, offset, length, NULL, &transfer->pending);
}
