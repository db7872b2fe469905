/* The devices that NCCL sees. The list only grows, and lasts until the library is unloaded. */
#pragma once
#include "abi.h"
#include <limits.h>
#include <stdbool.h>

#define DEVICES_MAX 128
#define GROUP_MAX 8 /* buffers of one receive */

#define NAMES_SIZE 512
#define OPTIONS_SIZE 2048

struct device {
    char name[NAMES_SIZE];
    char pci_path[PATH_MAX];
    char fabric[16], provider[16];
    uint64_t guid;
    unsigned tier;
    int port, speed_mbps, pointer_kinds;
    float latency_us; /* beyond what NCCL assumes of InfiniBand */
    bool rdma, force_flush;
    bool one_sided;  /* a sender writes to the receiver's registered buffer */
    bool orders_all; /* a receive that NCCL has not marked may need its stores in order too */
    struct nccl_fusion_v12 fusion;
    /* For its agent. */
    char nics[NAMES_SIZE];       /* empty if there is only shared memory */
    char interfaces[NAMES_SIZE]; /* further ones, for control sockets */
    char require[80], options[OPTIONS_SIZE];
};

/* discovery.c. Fills in the physical devices, and may set NCCL_PROTO. */
nccl_result discover(struct device *devices, int *count, bool marks_receives);
/* device_agent.c. Opens the device, and returns whether it can write to memory of the calling thread's GPU.
 * Clears `one_sided` if the CPU would have to serve its writes. */
bool device_probe(struct device *device);

/* Does nothing once it has succeeded. From version 9, NCCL marks the receives that the GPU polls. */
nccl_result devices_discover(bool marks_receives);
nccl_result devices_count(int *count);
/* Warns and gives NULL if there is none. */
const struct device *device_at(int index);
nccl_result device_describe(int index, struct nccl_properties_v12 *properties);
nccl_result devices_fuse(const int *members, int count, int *index);
