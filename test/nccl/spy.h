/* The suite stands in for two calls of libxfer, to invent devices and to see the plugin's agents. */
#pragma once
#include "nccl/rig.h"

/* While `devices` is set, the plugin finds those. Its agents open on the path under test instead, except that
 * one on the device "broken" fails. */
struct spy {
    const xfer_device *devices;
    size_t device_count;
    bool data_direct; /* the host seems to have such a PCI function */
    /* The latest agent, and what the plugin asked for. */
    xfer_agent *agent;
    char names[1024], options[2048], require[80];
};

extern struct spy spy;

#define INVENT(list) (spy.devices = (list), spy.device_count = COUNT_OF(list))
#define NIC(...)                                                                                             \
    {                                                                                                        \
        .size = sizeof(xfer_device), __VA_ARGS__                                                             \
    }
#define RDMA_NIC(...) NIC(.pci = "0000:17:00.0", .speed_mbps = 200000, .rdma = 1, __VA_ARGS__)
#define TCP_NIC(...) NIC(.fabric = "TCP", .provider = "ofi", .pci = "", .sysfs_path = "", __VA_ARGS__)
