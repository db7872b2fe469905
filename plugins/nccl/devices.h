/* The devices that NCCL sees. The list only grows, and lasts until the library is unloaded. */
#pragma once
#include "abi.h"
#include <limits.h>
#include <stdbool.h>

#define DEVICES_MAX 128
#define GROUP_MAX 8 /* buffers of one receive */

struct device {
    char name[512];
    char nics[512]; /* for xfer_config.devices; empty if there is only shared memory */
    char pci_path[PATH_MAX];
    char fabric[16];
    uint64_t guid;
    int port, speed_mbps, pointer_kinds;
    bool one_sided;   /* the receiver can read a registered buffer with no copy */
    bool torn_writes; /* a socket may fill that buffer, so a poller can see half of a word */
    struct nccl_fusion_v12 fusion;
};

/* Does nothing once it has succeeded. */
nccl_result devices_discover(void);
nccl_result devices_count(int *count);
/* Warns and gives NULL if there is none. */
const struct device *device_at(int index);
nccl_result device_describe(int index, struct nccl_properties_v12 *properties);
nccl_result devices_fuse(const int *members, int count, int *index);
