/* A kind of memory that the CPU cannot touch, such as a GPU's.
 *
 * A `device` is a number from 1 that the module gives to one GPU context of this process; 0 is host memory.
 * Any thread may call, and finds its own GPU state as it left it. Calls on one queue never overlap.
 * Failures return a negative errno, through the `fail` service. */
#pragma once
#include "module/module.h"
#include <stdbool.h>

#define MEMORY_DEVICES_MAX 255
#define MEMORY_PCI_SIZE 16
#define QUEUE_SLOTS 8
#define SLOT_COPIES 16384
#define SLOT_BYTES ((size_t)512 * 1024)

struct memory_copy {
    uint64_t to, from, length;
};

/* Submissions that run in order, beside the program's own work. A slot holds one at a time. */
struct memory_queue {
    struct {
        struct memory_copy copies[SLOT_COPIES];
        char bytes[SLOT_BYTES];
    } * slots; /* QUEUE_SLOTS of them, in pinned host memory */
};

/* What another process needs to open a range. It is valid until `unshare`. */
struct memory_share {
    const void *bytes;
    size_t length;
};

/* Another process's range, as one device sees it. */
struct memory_view {
    uint64_t address;
};

struct memory_kind {
    struct module module;

    /* Loads the driver, and leaves starting it to the program. Nothing below is called unless this succeeds.
     */
    int (*find_driver)(void);
    int (*locate)(const void *address, uint64_t length, unsigned *device);
    /* As "0000:17:00.0". */
    const char *(*pci)(unsigned device);
    /* Zeroed, on the calling thread's GPU or else on the first. */
    int (*allocate)(uint64_t length, void **address, unsigned *device);
    void (*free)(unsigned device, void *address);
    /* Makes the writes of NICs visible to the device's running kernels. */
    int (*flush)(unsigned device);
    /* 0 once the caller's event has happened, and -EINPROGRESS before. */
    int (*query_event)(void *event);

    int (*open_queue)(unsigned device, struct memory_queue **queue);
    /* All its slots have been waited for. */
    void (*close_queue)(struct memory_queue *queue);
    /* Starts a slot's first `count` copies, which are not empty, in any order. Each address is in the slot,
     * the device's own or a view's, or with `foreign` on any device of this process. */
    int (*submit)(struct memory_queue *queue, unsigned slot, size_t count, bool foreign);
    int (*wait)(struct memory_queue *queue, unsigned slot);

    /* With `across_hosts`, only a share that another host could open will do. */
    int (*share)(unsigned device, uint64_t address, uint64_t length, bool across_hosts,
                 struct memory_share **share);
    void (*unshare)(struct memory_share *share);
    /* `owner` is the process that made the share, or 0 if it has no id here. */
    int (*open_view)(unsigned device, struct memory_share share, uint64_t length, int owner,
                     struct memory_view **view);
    void (*close_view)(struct memory_view *view);

    /* Returns a dma-buf's fd, and sets where in it the range starts. */
    int (*export_dmabuf)(unsigned device, uint64_t address, uint64_t length, uint64_t *offset);
};
