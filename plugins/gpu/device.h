/* The GPU contexts that this process has used, each of which is a `device` to libxfer. */
#pragma once
#include "module/memory.h"
#include <errno.h>
#include <pthread.h>

struct device {
    uint64_t id; /* the vendor's, which is never reused */
    int ordinal;
    void *context;         /* NULL where the vendor has none */
    _Atomic bool retained; /* we hold a reference to the context */
    char pci[MEMORY_PCI_SIZE];

    pthread_mutex_t opening; /* held while a queue is made, which may wait for the GPU */
    bool tried_kernels;
    void *copy_kernel, *signal_kernel; /* both or neither */

    pthread_mutex_t spare_lock;
    struct queue *spare_queues;
};

/* The start of a vendor's own struct. */
struct view {
    struct memory_view shared;
    const struct device *device;
};

struct device *device_of(unsigned number);
/* Returns 0 if it has no number yet. */
unsigned device_find(uint64_t id);
/* Finds or assigns the number. */
int device_add(uint64_t id, int ordinal, void *context, unsigned *number);

struct visit {
    int previous, capture_mode;
};

/* Between these, the device is current, and any call is allowed even while the program captures a graph.
 * device_leave returns `status`. */
int device_enter(const struct device *device, struct visit *visit);
int device_leave(struct visit visit, int status);
/* Asks about an event or a stream, even while the program captures a graph. Returns the driver's result. */
int driver_query(int (*query)(void *object), void *object);
