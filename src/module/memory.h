/* A kind of memory that the CPU cannot touch, such as one vendor's GPUs.
 *
 * A `device` is a number from 1 that the module gives to one GPU context of this process; 0 is host memory.
 * Any thread may call, and a call leaves the thread's current GPU context as it was. Calls on one queue never
 * overlap. Failures return a negative errno, through the `fail` service.
 *
 * A driver may hold up any call, so libxfer makes them on threads of its own and without the agent's lock.
 * The exceptions are `locate`, `pci` and `query_event`, which a post may call. */
#pragma once
#include "module/module.h"
#include <stdbool.h>

#define MEMORY_DEVICES_MAX 63
#define MEMORY_PCI_SIZE 16
#define QUEUE_SLOTS 16
#define SLOT_COPIES 16384
#define SLOT_PAIRS (3 * SLOT_COPIES)
#define SLOT_BYTES ((size_t)512 * 1024)

struct memory_copy {
    uint64_t to, from, length;
};

/* Block `first + i` of a table has `length` bytes at `address + i * stride`. */
struct memory_span {
    uint64_t address, stride, length;
    uint32_t first, count;
};

/* A table in the device's own memory. Its spans are in the order of their blocks, with no gaps. */
struct memory_table {
    uint64_t spans; /* the address of `count` struct memory_span */
    uint32_t count;
    uint32_t blocks_per_span; /* if that is the same for all, else 0 */
};

/* A copy between two tables. Both blocks exist, and have the same length, which is not 0. */
struct memory_pair {
    uint32_t to, from;
};

/* What one submission owns from `submit` until `poll` reports its end. It is pinned host memory. */
struct memory_slot {
    union {
        struct memory_copy copies[SLOT_COPIES];
        struct memory_pair pairs[SLOT_PAIRS];
    };
    char bytes[SLOT_BYTES]; /* a bounce buffer */
};

/* Runs submissions alongside the program's own GPU work. They have no order among themselves, and one that
 * is slow should not hold up the others. */
struct memory_queue {
    struct memory_slot *slots; /* QUEUE_SLOTS of them */
    bool has_kernels;          /* without them, a submission has neither tables nor a signal that adds */
};

/* The update of an aligned 64-bit word. Whoever sees it, on any GPU, also sees the submission's copies. */
struct memory_signal {
    uint64_t address; /* in the device's own memory or in a view; 0 for none */
    uint64_t value;
    bool add; /* atomically; otherwise the value is stored */
};

/* The slot's first `count` copies or pairs, in any order, and then the signal unless a copy failed. No copy
 * is empty. Each address lies in the slot, in the device's own memory or in a view, so gathering and
 * scattering are lists like any other. */
struct memory_submission {
    size_t count;                 /* may be 0 if there is a signal */
    uint64_t length, longest;     /* the bytes of all the copies, and of the longest */
    bool foreign;                 /* an address may also lie on any device of this kind in this process */
    struct memory_table to, from; /* if to.spans is not 0, the slot holds pairs. Never with `foreign` */
    struct memory_signal signal;  /* never with `foreign` */
};

/* What another process needs to open a range. It is valid until `unshare`. */
struct memory_share {
    const void *bytes;
    size_t length;
};

/* Another process's range, mapped for one device. */
struct memory_view {
    uint64_t address;
    bool has_atomics; /* this device's additions there are atomic with those of the owner's */
};

struct memory_kind {
    struct module module;

    /* Loads the driver, but does not initialise it. Nothing below is called unless this succeeds. */
    int (*find_driver)(void);
    /* Sets *device to 0 for memory of any other kind. */
    int (*locate)(const void *address, uint64_t length, unsigned *device);
    /* The device's PCI address, such as "0000:17:00.0". */
    const char *(*pci)(unsigned device);
    /* The calling thread's GPU, or the first GPU if it has none. */
    int (*current_device)(unsigned *device);
    /* Allocates zeroed memory, which can be shared and exported. */
    int (*allocate)(unsigned device, uint64_t length, void **address);
    void (*free)(unsigned device, void *address);
    /* Makes the writes of NICs visible to the device's running kernels. */
    int (*flush)(unsigned device);
    /* 0 once the caller's event has happened, and -EINPROGRESS before. -ENODEV if the program has not
     * initialised this driver, so that the event is another's. */
    int (*query_event)(void *event);

    int (*open_queue)(unsigned device, struct memory_queue **queue);
    /* All its submissions have ended. No `wake` is running or will run once this returns. */
    void (*close_queue)(struct memory_queue *queue);
    /* Starts the work, and never waits for the GPU. A failure to start is reported by `poll`. */
    void (*submit)(struct memory_queue *queue, unsigned slot, const struct memory_submission *submission);
    /* -EINPROGRESS while the GPU may still touch any memory of the slot's submission, even if part of it has
     * failed. Then its status, once. A failure is that submission's alone: the slot can be used again. */
    int (*poll)(struct memory_queue *queue, unsigned slot);
    /* The caller is about to sleep. Has the driver call `wake`, on any thread, when the slot's submission has
     * ended. It is asked at most once for each. A wake-up may be lost to a failure, so the caller also polls
     * every few milliseconds. */
    void (*watch)(struct memory_queue *queue, unsigned slot, void (*wake)(void *argument), void *argument);

    /* Lets a device reach the memory of another in this process. Otherwise copies go through the host. */
    int (*enable_peer_access)(unsigned device, unsigned owner);
    /* Optional: exports a range. With `across_hosts`, it fails unless another host could open the share. */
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
