#include "base/error.h"
#include "module/loader.h"
#include "topology/devices.h"
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int load_machine(hwloc_topology_t topology)
{
    /* These start GPU drivers, connect to X displays or move the thread from CPU to CPU. sysfs has all that
     * is needed. Naming one that is not installed fails, harmlessly. */
    static const char *const unwanted[] = {"cuda", "nvml", "rsmi", "levelzero", "opencl", "gl", "x86", "pci"};
    for (size_t i = 0; i < sizeof unwanted / sizeof *unwanted; i++)
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unwanted[i]);
    /* For its lock: hwloc calls libudev, whose first use in a process is not thread-safe. */
    struct signal_guard guard;
    signal_guard_enter(&guard);
    int status = hwloc_topology_load(topology) ? fail_errno("hwloc cannot read this machine's topology") : 0;
    signal_guard_leave(&guard);
    if (status)
        return status;
    if (hwloc_topology_is_thissystem(topology))
        annotate_nics(topology, "/sys");
    return 0;
}

static bool has_attribute(const char *tag, const char *name)
{
    return memmem(tag, strcspn(tag, ">"), name, strlen(name));
}

/* hwloc 2.9 crashes on this omission, which is an easy one for whoever writes a file without lstopo. */
static bool lacks_complete_sets(const char *xml)
{
    for (const char *tag = xml; (tag = strstr(tag, "<object")); tag += strcspn(tag, ">"))
        if ((has_attribute(tag, "cpuset") && !has_attribute(tag, "complete_cpuset")) ||
            (has_attribute(tag, "nodeset") && !has_attribute(tag, "complete_nodeset")))
            return true;
    return false;
}

static int load_xml(hwloc_topology_t topology, const char *path, const char *xml, ssize_t length)
{
    /* XML allows nothing before its declaration, but a pasted file often has an empty line there. */
    for (; length > 0 && strchr(" \t\r\n", *xml) && *xml; length--)
        xml++;
    if (length > 0 && lacks_complete_sets(xml))
        return fail(-EINVAL, "an object in the topology \"%s\" lacks complete_cpuset or complete_nodeset",
                    path);
    if (length <= 0 || length >= INT_MAX || hwloc_topology_set_xmlbuffer(topology, xml, (int)length + 1) ||
        hwloc_topology_load(topology))
        return fail(-EINVAL,
                    "\"%s\" is not a topology in hwloc 2's XML format, as `lstopo FILE.xml` writes it; "
                    "HWLOC_XML_VERBOSE=1 shows why",
                    path);
    return 0;
}

static int load_file(hwloc_topology_t topology, const char *path)
{
    char *xml = NULL;
    size_t room = 0;
    FILE *file = fopen(path, "re");
    ssize_t length = file ? getdelim(&xml, &room, '\0', file) : -1;
    int status = length < 0 && !(file && feof(file)) ? fail_errno("cannot read the topology \"%s\"", path)
                                                     : load_xml(topology, path, xml, length);
    if (file)
        fclose(file);
    free(xml);
    return status;
}

int topo_load(const char *xml_path, struct topo **topo)
{
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology))
        return fail_errno("cannot start hwloc");
    /* A container's share of the CPUs does not change where the devices are. */
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    int status = xml_path ? load_file(topology, xml_path) : load_machine(topology);
    struct topo_nic *further = NULL;
    size_t count = 0;
    if (!status && !xml_path)
        status = find_further_nics(topology, &further, &count);
    if (!status)
        status = topo_rank(topology, further, count, topo);
    free(further);
    hwloc_topology_destroy(topology);
    return status;
}
