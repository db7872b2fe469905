/* A kind of memory that the CPU cannot touch, such as a GPU's.
 *
 * A `device` is a number from 1 that the module gives to one GPU context of this process; 0 is host memory.
 * Any thread may call, and a call leaves the thread's current GPU context as it was. Calls on one queue never
 * overlap. Failures return a negative errno, through the `fail` service. */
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

/* A queue of copies that run in order, alongside the program's own GPU work. A slot holds one submission. */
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

/* Another process's range, mapped for one device. */
struct memory_view {
    uint64_t address;
};

struct memory_kind {
    struct module module;

    /* Loads the driver, but does not initialise it. Nothing below is called unless this succeeds. */
    int (*find_driver)(void);
    int (*locate)(const void *address, uint64_t length, unsigned *device);
    /* The device's PCI address, such as "0000:17:00.0". */
    const char *(*pci)(unsigned device);
    /* Allocates zeroed memory on the calling thread's GPU, or on the first GPU if it has none. */
    int (*allocate)(uint64_t length, void **address, unsigned *device);
    void (*free)(unsigned device, void *address);
    /* Makes the writes of NICs visible to the device's running kernels. */
    int (*flush)(unsigned device);
    /* 0 once the caller's event has happened, and -EINPROGRESS before. */
    int (*query_event)(void *event);

    int (*open_queue)(unsigned device, struct memory_queue **queue);
    /* The caller has waited for all its slots. */
    void (*close_queue)(struct memory_queue *queue);
    /* Starts the slot's first `count` copies, in any order. None is empty. Each address lies in the slot, in
     * the device's own memory or in a view. With `foreign` it may lie on any device of this process. */
    int (*submit)(struct memory_queue *queue, unsigned slot, size_t count, bool foreign);
    int (*wait)(struct memory_queue *queue, unsigned slot);

    /* Lets a device reach the memory of another in this process. Otherwise copies go through the host. */
    int (*enable_peer_access)(unsigned device, unsigned owner);
    /* Exports a range. With `across_hosts`, it fails unless another host could open the share. */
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
