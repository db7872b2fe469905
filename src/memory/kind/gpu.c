#include "memory/kind/gpu.h"
#include "base/error.h"
#include "module/loader.h"
#include <sched.h>
#include <stdlib.h>

static int load_driver(const struct memory_kind **driver)
{
    const struct module *module;
    int status = module_load("cuda", &module);
    if (status)
        return fail(-ENOTSUP, "there is no CUDA memory without xfer's CUDA module: %s", xfer_error());
    status = ((const struct memory_kind *)module)->find_driver();
    if (!status)
        *driver = (const struct memory_kind *)module;
    return status;
}

void gpus_open(struct gpus *gpus, unsigned kinds)
{
    if (kinds & 1U << XFER_MEMORY_CUDA)
        load_driver(&gpus->driver);
}

void gpus_close(struct gpus *gpus)
{
    gpus_settle(gpus);
    while (gpus->copiers) {
        struct copier *copier = gpus->copiers;
        gpus->copiers = copier->next;
        gpus->driver->close_queue(copier->queue);
        free(copier);
    }
}

int gpus_require(const struct gpus *gpus)
{
    const struct memory_kind *driver;
    if (gpus->driver)
        return 0;
    int status = load_driver(&driver);
    return status ? status : fail(-ENODEV, "the CUDA driver could not be loaded when this agent was opened");
}

int gpus_copier(struct gpus *gpus, unsigned device, struct copier **found)
{
    for (*found = gpus->copiers; *found; *found = (*found)->next)
        if ((*found)->device == device)
            return 0;
    struct copier *copier = malloc(sizeof *copier);
    if (!copier)
        return fail_memory();
    *copier = (struct copier){.next = gpus->copiers, .driver = gpus->driver, .device = device};
    int status = gpus->driver->open_queue(device, &copier->queue);
    if (status)
        free(copier);
    else
        *found = gpus->copiers = copier;
    return status;
}

int gpus_settle(struct gpus *gpus)
{
    int status = 0;
    for (struct copier *copier = gpus->copiers; copier; copier = copier->next)
        for (int slot = 0; slot < QUEUE_SLOTS; slot++)
            if (copier_wait(copier, slot))
                status = -EIO;
    return status;
}

int copier_take_slot(struct copier *copier, const struct slot_use *keep)
{
    int slot;
    do
        slot = (int)(copier->turn++ % QUEUE_SLOTS);
    while (&copier->uses[slot] == keep);
    int status = copier_wait(copier, slot);
    copier->uses[slot].reader = 0;
    return status ? status : slot;
}

int copier_submit(struct copier *copier, int slot, size_t count, bool foreign)
{
    struct memory_submission submission = {.count = count, .foreign = foreign};
    for (size_t i = 0; i < count; i++) {
        uint64_t length = copier->queue->slots[slot].copies[i].length;
        submission.length += length;
        submission.longest = length > submission.longest ? length : submission.longest;
    }
    if (!count)
        return 0;
    copier->driver->submit(copier->queue, (unsigned)slot, &submission);
    int status = copier->driver->poll(copier->queue, (unsigned)slot);
    copier->uses[slot].busy = status == -EINPROGRESS;
    return status == -EINPROGRESS ? 0 : status;
}

static int await(struct copier *copier, int slot)
{
    int status;
    while ((status = copier->driver->poll(copier->queue, (unsigned)slot)) == -EINPROGRESS)
        sched_yield();
    return status;
}

int copier_wait(struct copier *copier, int slot)
{
    bool was_busy = copier->uses[slot].busy;
    copier->uses[slot].busy = false;
    /* The failed copy may have been another request's, so mark the copier broken: that request must fail
     * too. */
    if (was_busy && await(copier, slot)) {
        copier->broken = true;
        return -EIO;
    }
    return copier->broken
               ? fail(-EIO, "an earlier copy on GPU %s failed", copier->driver->pci(copier->device))
               : 0;
}
