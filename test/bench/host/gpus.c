/* The simulated host's GPUs, which have a place in its topology and no memory. */
#include "module/memory.h"
#include "simulation.h"
#include <errno.h>
#include <stdlib.h>

static int find_driver(void)
{
    return 0;
}

static int locate(const void *address, uint64_t length, unsigned *device)
{
    (void)length;
    *device = gpu_at(address) < 0 ? 0 : (unsigned)gpu_at(address) % NICS + 1;
    return 0;
}

/* Those of test/topo/nic_per_gpu.xml. */
static const char *pci(unsigned device)
{
    static const char *const addresses[NICS] = {"0000:13:00.0", "0000:17:00.0", "0000:33:00.0",
                                                "0000:37:00.0", "0000:53:00.0", "0000:57:00.0",
                                                "0000:73:00.0", "0000:77:00.0"};
    return addresses[device - 1];
}

static int open_queue(unsigned device, struct memory_queue **queue)
{
    (void)device;
    if ((*queue = calloc(1, sizeof **queue)) &&
        ((*queue)->slots = calloc(QUEUE_SLOTS, sizeof *(*queue)->slots)))
        return 0;
    free(*queue);
    return -ENOMEM;
}

static void close_queue(struct memory_queue *queue)
{
    free(queue->slots);
    free(queue);
}

static void submit(struct memory_queue *queue, unsigned slot, const struct memory_submission *submission)
{
    (void)queue, (void)slot, (void)submission;
}

static int poll_slot(struct memory_queue *queue, unsigned slot)
{
    (void)queue, (void)slot;
    return 0;
}

const struct memory_kind xfer_module = {
    .module = {.abi = MODULE_ABI, .name = "cuda"},
    .find_driver = find_driver,
    .locate = locate,
    .pci = pci,
    .open_queue = open_queue,
    .close_queue = close_queue,
    .submit = submit,
    .poll = poll_slot,
};
