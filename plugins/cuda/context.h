/* The program's CUDA contexts, each of which is a `device` to libxfer. */
#pragma once
#include "driver.h"
#include <pthread.h>

struct context {
    CUcontext handle;
    unsigned long long id; /* identifies it, since CUDA may reuse a handle's value */
    CUdevice gpu;
    bool retained;
    bool needs_flush; /* its running kernels may miss what a NIC has written */
    char pci[MEMORY_PCI_SIZE];

    pthread_mutex_t lock; /* guards the fields below */
    bool tried_kernel;
    CUfunction kernel; /* or NULL */
    struct queue *spare_queues;
};

struct context *context_of(unsigned device);
/* An attribute of the context's GPU, or 0 if the driver does not know it. */
int context_attribute(const struct context *context, CUdevice_attribute name);
/* The calling thread's context, or else the first GPU's primary one. Starts the driver. */
int context_default(unsigned *device);
int context_locate(const void *address, uint64_t length, unsigned *device);

/* Between these, the context is current, and any CUDA call is allowed even while the program captures a
 * graph. context_leave returns `status`. */
int context_enter(const struct context *context, CUstreamCaptureMode *saved);
int context_leave(CUstreamCaptureMode saved, int status);
