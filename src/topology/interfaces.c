/* The devices that hwloc leaves out: loopback, veths and bonds, and RDMA devices that are on no bus. */
#include "base/error.h"
#include "base/file.h"
#include "topology/allowed.h"
#include "topology/devices.h"
#include <glob.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The kernel gives loopback this index in every namespace. */
#define LOOPBACK_INDEX 1

static enum nic_class class_of(const struct if_nameindex *interface)
{
    char text[256];
    if (interface->if_index == LOOPBACK_INDEX)
        return NIC_LOOPBACK;
    if (*file_text(text, sizeof text, "/sys/class/net/%s/device/uevent", interface->if_name))
        return NIC_ETHERNET;
    file_text(text, sizeof text, "/sys/class/net/%s/uevent", interface->if_name);
    return strstr(text, "DEVTYPE=bond") || strstr(text, "DEVTYPE=vlan") ? NIC_ETHERNET : NIC_VIRTUAL;
}

static void describe(const struct if_nameindex *interface, struct topo_nic *nic)
{
    char text[32];
    long speed =
        strtol(file_text(text, sizeof text, "/sys/class/net/%s/speed", interface->if_name), NULL, 10);
    *nic = (struct topo_nic){.fabric = FABRIC_TCP,
                             .class = class_of(interface),
                             .node = -1,
                             .speed_mbps = speed > 0 ? (uint64_t)speed : 0};
    snprintf(nic->name, sizeof nic->name, "%s", interface->if_name);
    snprintf(nic->interface, sizeof nic->interface, "%s", interface->if_name);
}

/* The state and the rate are of its first port, and read "4: ACTIVE" and "2.5 Gb/sec (1X SDR)". */
static void describe_rdma(const char *folder, struct topo_nic *nic)
{
    char text[64];
    *nic = (struct topo_nic){.fabric = fabric_at(folder), .node = -1};
    nic->guid = parse_guid(file_text(text, sizeof text, "%s/node_guid", folder));
    nic->class = *file_text(text, sizeof text, "%s/ports/1/state", folder) == '4' ? NIC_RDMA : NIC_DOWN;
    nic->speed_mbps = parse_scaled(file_text(text, sizeof text, "%s/ports/1/rate", folder), 1000);
    snprintf(nic->name, sizeof nic->name, "%s", basename(folder));
}

int find_further_nics(hwloc_topology_t topology, struct topo_nic **nics, size_t *count)
{
    struct if_nameindex *interfaces = if_nameindex();
    if (!interfaces)
        return fail_errno("cannot list the network interfaces");
    size_t all = 0;
    while (interfaces[all].if_name)
        all++;
    glob_t rdma = {0};
    glob("/sys/class/infiniband/*", 0, NULL, &rdma);
    *nics = calloc(all + rdma.gl_pathc + 1, sizeof **nics);
    *count = 0;
    for (size_t i = 0; *nics && i < rdma.gl_pathc; i++)
        if (!has_rdma_device(topology, basename(rdma.gl_pathv[i])))
            describe_rdma(rdma.gl_pathv[i], &(*nics)[(*count)++]);
    globfree(&rdma);
    for (size_t i = 0; *nics && i < all; i++)
        if (!has_interface(topology, interfaces[i].if_name))
            describe(&interfaces[i], &(*nics)[(*count)++]);
    if_freenameindex(interfaces);
    return *nics ? 0 : fail_memory();
}
