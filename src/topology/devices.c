#include "topology/devices.h"
#include "base/file.h"
#include "topology/place.h"
#include <ctype.h>
#include <glob.h>
#include <hwloc/glibc-sched.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INFO_PORT_SPEED "XferPortMbps"
#define INFO_CXI_NAME "XferCxiName"

enum pci_class {
    CLASS_INFINIBAND = 0x0207,
    CLASS_VGA = 0x0300,
    CLASS_3D = 0x0302,
    CLASS_OTHER_DISPLAY = 0x0380,
    CLASS_SERIAL_INFINIBAND = 0x0c06,
    CLASS_ACCELERATOR = 0x1200,
};

enum pci_vendor { VENDOR_AMD = 0x1002, VENDOR_NVIDIA = 0x10de, VENDOR_CRAY = 0x17db, VENDOR_AMAZON = 0x1d0f };

enum pci_device { AMD_RAGE_XL = 0x4752, AMD_ES1000 = 0x515e, CRAY_CASSINI = 0x0501, AMAZON_EFA = 0xefa0 };

hwloc_obj_t pci_device_of(hwloc_obj_t device)
{
    if (device->type == HWLOC_OBJ_OS_DEVICE)
        device = device->parent;
    return device->type == HWLOC_OBJ_PCI_DEVICE ? device : NULL;
}

void format_pci_address(hwloc_obj_t device, char address[PCI_ADDRESS_MAX])
{
    address[0] = '\0';
    device = pci_device_of(device);
    if (!device)
        return;
    const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;
    snprintf(address, PCI_ADDRESS_MAX, "%04x:%02x:%02x.%x", pci->domain, pci->bus, pci->dev, pci->func & 7U);
}

bool is_gpu(hwloc_obj_t device)
{
    const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;
    if (pci->class_id != CLASS_VGA && pci->class_id != CLASS_3D && pci->class_id != CLASS_OTHER_DISPLAY &&
        pci->class_id != CLASS_ACCELERATOR)
        return false;
    /* Boards' display chips come from other vendors, but for these two. */
    if (pci->vendor_id == VENDOR_AMD)
        return pci->device_id != AMD_RAGE_XL && pci->device_id != AMD_ES1000;
    return pci->vendor_id == VENDOR_NVIDIA;
}

static bool is_named(hwloc_obj_t device, hwloc_obj_osdev_type_t type)
{
    return device->type == HWLOC_OBJ_OS_DEVICE && device->attr->osdev.type == type && device->name;
}

/* Of that type on the same PCI function, the first by name: hwloc's own order is a directory's. */
static hwloc_obj_t sibling(hwloc_obj_t device, hwloc_obj_osdev_type_t type)
{
    hwloc_obj_t function = pci_device_of(device), first = NULL;
    for (hwloc_obj_t child = function ? function->io_first_child : NULL; child; child = child->next_sibling)
        if (is_named(child, type) && (!first || strverscmp(child->name, first->name) < 0))
            first = child;
    return first;
}

bool is_nic(hwloc_obj_t device)
{
    return is_named(device, HWLOC_OBJ_OSDEV_OPENFABRICS) ||
           (is_named(device, HWLOC_OBJ_OSDEV_NETWORK) && !sibling(device, HWLOC_OBJ_OSDEV_OPENFABRICS));
}

static const char *info(hwloc_obj_t object, const char *name)
{
    const char *value = object ? hwloc_obj_get_info_by_name(object, name) : NULL;
    return value ? value : "";
}

static enum fabric fabric_of(hwloc_obj_t device, hwloc_obj_t interface)
{
    hwloc_obj_t function = pci_device_of(device);
    struct hwloc_pcidev_attr_s pci = function ? function->attr->pcidev : (struct hwloc_pcidev_attr_s){0};
    if (*info(device, INFO_CXI_NAME) || (device->subtype && strcmp(device->subtype, "Slingshot") == 0) ||
        (pci.vendor_id == VENDOR_CRAY && pci.device_id == CRAY_CASSINI))
        return FABRIC_SLINGSHOT;
    if (device == interface)
        return FABRIC_TCP;
    if (pci.vendor_id == VENDOR_AMAZON && (pci.device_id & 0xfff0) == AMAZON_EFA)
        return FABRIC_EFA;
    /* Only InfiniBand has LIDs, and link addresses longer than Ethernet's. */
    if (pci.class_id == CLASS_INFINIBAND || pci.class_id == CLASS_SERIAL_INFINIBAND ||
        strtoul(info(device, "Port1LID"), NULL, 16) ||
        strlen(info(interface, "Address")) > strlen("00:00:00:00:00:00"))
        return FABRIC_INFINIBAND;
    return FABRIC_ROCE;
}

static bool is_down(hwloc_obj_t device)
{
    static const char active[] = "4";
    for (unsigned port = 1;; port++) {
        char name[32];
        snprintf(name, sizeof name, "Port%uState", port);
        const char *state = info(device, name);
        if (!*state)
            return port > 1;
        if (strcmp(state, active) == 0)
            return false;
    }
}

static uint64_t speed_of(hwloc_obj_t device)
{
    hwloc_obj_t function = pci_device_of(device);
    double gigabytes = function ? function->attr->pcidev.linkspeed : 0;
    uint64_t link = gigabytes > 0 && gigabytes < 1e6 ? (uint64_t)(gigabytes * 8000 + 0.5) : 0;
    uint64_t port = strtoull(info(device, INFO_PORT_SPEED), NULL, 10);
    return port && (!link || port < link) ? port : link;
}

uint64_t parse_guid(const char *text)
{
    uint64_t guid = 0;
    for (const char *group = text; group; group = strchr(group, ':')) {
        group += *group == ':';
        guid = guid << 16 | (strtoul(group, NULL, 16) & 0xffff);
    }
    return guid;
}

static int node_of(hwloc_topology_t topology, hwloc_obj_t device)
{
    hwloc_const_nodeset_t nodes = place_home(topology, device)->nodeset;
    return hwloc_bitmap_isequal(nodes, hwloc_get_root_obj(topology)->nodeset) ? -1
                                                                              : hwloc_bitmap_first(nodes);
}

bool has_interface(hwloc_topology_t topology, const char *name)
{
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_osdev(topology, device));)
        if (is_named(device, HWLOC_OBJ_OSDEV_NETWORK) && strcmp(device->name, name) == 0)
            return is_nic(device) || sibling(device, HWLOC_OBJ_OSDEV_NETWORK) == device;
    return false;
}

bool has_rdma_device(hwloc_topology_t topology, const char *name)
{
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_osdev(topology, device));)
        if (is_named(device, HWLOC_OBJ_OSDEV_OPENFABRICS) && strcmp(device->name, name) == 0)
            return true;
    return false;
}

void describe_nic(hwloc_topology_t topology, hwloc_obj_t device, struct topo_nic *nic)
{
    hwloc_obj_t interface =
        is_named(device, HWLOC_OBJ_OSDEV_NETWORK) ? device : sibling(device, HWLOC_OBJ_OSDEV_NETWORK);
    const char *cxi_name = info(device, INFO_CXI_NAME);
    *nic = (struct topo_nic){.fabric = fabric_of(device, interface),
                             .node = node_of(topology, device),
                             .speed_mbps = speed_of(device),
                             .guid = parse_guid(info(device, "NodeGUID"))};
    nic->class = is_down(device) ? NIC_DOWN : nic->fabric == FABRIC_TCP ? NIC_ETHERNET : NIC_RDMA;
    snprintf(nic->name, sizeof nic->name, "%s", *cxi_name ? cxi_name : device->name);
    snprintf(nic->interface, sizeof nic->interface, "%s", interface ? interface->name : "");
    format_pci_address(device, nic->pci);
    if (nic->pci[0])
        snprintf(nic->sysfs_path, sizeof nic->sysfs_path, "/sys/bus/pci/devices/%s", nic->pci);
    hwloc_cpuset_to_glibc_sched_affinity(topology, place_home(topology, device)->cpuset, &nic->cpus,
                                         sizeof nic->cpus);
}

/* Not strtod, which depends on the program's locale. */
uint64_t parse_scaled(const char *text, uint64_t scale)
{
    char *end;
    long whole = strtol(text, &end, 10);
    if (whole <= 0)
        return 0;
    return (uint64_t)whole * scale +
           (*end == '.' && isdigit(end[1]) ? (uint64_t)(end[1] - '0') * scale / 10 : 0);
}

static void annotate_speed(hwloc_obj_t device, const char *path, unsigned long mbps_per_unit)
{
    char text[32];
    uint64_t mbps = parse_scaled(file_text(text, sizeof text, "%s", path), mbps_per_unit);
    if (!mbps)
        return;
    snprintf(text, sizeof text, "%llu", (unsigned long long)mbps);
    hwloc_obj_add_info(device, INFO_PORT_SPEED, text);
}

static void annotate_cxi_name(hwloc_obj_t device, const char *pattern)
{
    glob_t found;
    if (glob(pattern, 0, NULL, &found) == 0)
        hwloc_obj_add_info(device, INFO_CXI_NAME, basename(found.gl_pathv[0]));
    globfree(&found);
}

void annotate_nics(hwloc_topology_t topology, const char *sysfs)
{
    char path[PATH_MAX];
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_osdev(topology, device));) {
        if (is_named(device, HWLOC_OBJ_OSDEV_OPENFABRICS)) {
            snprintf(path, sizeof path, "%s/class/infiniband/%s/ports/1/rate", sysfs, device->name);
            annotate_speed(device, path, 1000);
        } else if (is_nic(device)) {
            snprintf(path, sizeof path, "%s/class/net/%s/speed", sysfs, device->name);
            annotate_speed(device, path, 1);
            snprintf(path, sizeof path, "%s/class/net/%s/device/cxi/cxi*", sysfs, device->name);
            annotate_cxi_name(device, path);
        }
    }
}
