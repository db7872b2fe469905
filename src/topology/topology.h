/* Which NICs are best for each GPU and each NUMA node. */
#pragma once
#include "module/provider.h"
#include <hwloc.h>
#include <sched.h>

#define PCI_ADDRESS_MAX sizeof "00000000:00:00.0"
/* A NIC this many times slower than another adds little beside it, and is likely a management port. */
#define FAR_SLOWER 8

enum distance {
    DISTANCE_SWITCH,
    DISTANCE_NESTED_SWITCHES,
    DISTANCE_HOST_BRIDGE,
    DISTANCE_SOCKET, /* also where the topology does not say */
    DISTANCE_CROSS_SOCKET,
};

/* Best first. A bond or a VLAN counts as Ethernet, and a bridge, a veth or a tunnel as virtual. */
enum nic_class { NIC_RDMA, NIC_ETHERNET, NIC_VIRTUAL, NIC_LOOPBACK, NIC_DOWN };

struct topo_nic {
    char name[64];      /* the RDMA name, or else the interface's */
    char interface[64]; /* or empty */
    enum fabric fabric;
    enum nic_class class;      /* NIC_DOWN: an RDMA device with no active port */
    int node;                  /* its NUMA node if the machine has several, or -1 */
    char pci[PCI_ADDRESS_MAX]; /* "0000:17:00.0", or empty */
    char sysfs_path[48];       /* a link to the PCI device, for realpath(3); or empty */
    uint64_t speed_mbps;       /* the slower of its port and its PCIe link; 0 if neither is known */
    uint64_t guid;             /* or 0 */
    cpu_set_t cpus;            /* nearby, whether or not this process may use them */
};

struct topo_rank {
    const struct topo_nic *nic;
    enum distance distance;
    unsigned tier; /* counts from 0; the NICs of one tier are equally near, and share the data */
};

/* A ranking lists every NIC, best first. */
struct topo_gpu {
    char pci[PCI_ADDRESS_MAX];
    struct topo_rank *ranking;
};

struct topo_node {
    unsigned id; /* the kernel's */
    struct topo_rank *ranking;
};

/* NICs and GPUs are in the order of their PCI addresses, and interfaces that hwloc lacks come last. It keeps
 * no reference to the hwloc topology. */
struct topo {
    size_t nic_count, gpu_count, node_count;
    struct topo_nic *nics;
    struct topo_gpu *gpus;
    struct topo_node *nodes;
    struct topo_rank *ranks; /* the memory behind the rankings */
};

struct settings;

/* From an hwloc XML file. */
int topo_load(const char *xml_path, struct topo **topo);
/* From this machine, with the places that the settings' topology file gives. A bad file costs a warning. */
int topo_load_here(const struct settings *settings, struct topo **topo);
/* A pure function of the topology, and of further interfaces, whose place is unknown. */
int topo_rank(hwloc_topology_t topology, const struct topo_nic *further, size_t count, struct topo **topo);
void topo_free(struct topo *topo);

/* By either of its names, or NULL. */
const struct topo_nic *topo_find_nic(const struct topo *topo, const char *name);

/* A location is where a buffer can be. The GPUs are numbered first, and then the nodes. */
static inline size_t topo_location_count(const struct topo *topo)
{
    return topo->gpu_count + topo->node_count;
}

static inline const struct topo_rank *topo_ranking(const struct topo *topo, size_t location)
{
    return location < topo->gpu_count ? topo->gpus[location].ranking
                                      : topo->nodes[location - topo->gpu_count].ranking;
}

const char *distance_name(enum distance distance);
