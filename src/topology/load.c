#include "base/error.h"
#include "base/settings.h"
#include "module/loader.h"
#include "topology/devices.h"
#include "topology/place.h"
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

static int load_xml(hwloc_topology_t topology, const char *path, const char *xml)
{
    /* XML allows nothing before its declaration, but a pasted file often has an empty line there. */
    xml += strspn(xml, " \t\r\n");
    if (lacks_complete_sets(xml))
        return fail(-EINVAL, "an object in the topology \"%s\" lacks complete_cpuset or complete_nodeset",
                    path);
    if (!*xml || hwloc_topology_set_xmlbuffer(topology, xml, (int)strlen(xml) + 1) ||
        hwloc_topology_load(topology))
        return fail(-EINVAL,
                    "\"%s\" is not a topology in hwloc 2's XML format, as `lstopo FILE.xml` writes it; "
                    "HWLOC_XML_VERBOSE=1 shows why",
                    path);
    return 0;
}

/* The caller frees the text, even after a failure. */
static int read_file(const char *path, char **text)
{
    size_t room = 0;
    FILE *file = fopen(path, "re");
    ssize_t length = file ? getdelim(text, &room, '\0', file) : -1;
    int status = 0;
    if (length < 0 && !(file && feof(file)))
        status = fail_errno("cannot read the topology \"%s\"", path);
    else if (length <= 0 || length >= INT_MAX)
        status = fail(-EINVAL, "the topology \"%s\" is empty, or too long for its XML format", path);
    if (file)
        fclose(file);
    return status;
}

static int start_hwloc(hwloc_topology_t *topology)
{
    if (hwloc_topology_init(topology))
        return fail_errno("cannot start hwloc");
    /* A container's share of the CPUs does not change where the devices are. */
    hwloc_topology_set_flags(*topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc_topology_set_io_types_filter(*topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    hwloc_topology_set_cache_types_filter(*topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    return 0;
}

int topo_load(const char *xml_path, struct topo **topo)
{
    hwloc_topology_t topology;
    char *xml = NULL;
    int status = start_hwloc(&topology);
    if (status)
        return status;
    if (!(status = read_file(xml_path, &xml)) && !(status = load_xml(topology, xml_path, xml)))
        status = topo_rank(topology, NULL, 0, topo);
    hwloc_topology_destroy(topology);
    free(xml);
    return status;
}

struct placing {
    hwloc_topology_t machine;
    int placed; /* how many devices, or an error */
};

static void place_device(void *context, const struct pci_place *place)
{
    struct placing *placing = context;
    int result = placing->placed < 0 ? 0 : place_assign(placing->machine, place);
    placing->placed = result < 0 ? result : placing->placed + result;
}

static int place_as_hwloc_says(struct placing *placing, const char *path, const char *xml)
{
    hwloc_topology_t given;
    int status = start_hwloc(&given);
    if (status)
        return status;
    status = load_xml(given, path, xml);
    for (hwloc_obj_t device = NULL; !status && (device = hwloc_get_next_pcidev(given, device));) {
        struct pci_place place = place_trace(device);
        place_device(placing, &place);
    }
    hwloc_topology_destroy(given);
    return status;
}

static int place_as_nccl_says(struct placing *placing, const char *xml)
{
    const struct module *module;
    int status = module_load("xml", &module);
    return status
               ? status
               : ((const struct layout_module *)module)->read(xml, (int)strlen(xml), place_device, placing);
}

/* A file is shared by all hosts of one type, so names, speeds and states are still the machine's. */
static int place_devices(hwloc_topology_t machine, const char *path)
{
    struct placing placing = {.machine = machine};
    char *xml = NULL;
    int status = read_file(path, &xml);
    if (!status)
        status = strstr(xml, "<system") ? place_as_nccl_says(&placing, xml)
                                        : place_as_hwloc_says(&placing, path, xml);
    free(xml);
    if (status || placing.placed > 0)
        return status;
    return placing.placed ? fail_memory() : fail(-ENODEV, "this machine has none of its PCI devices");
}

int topo_load_here(const struct settings *settings, struct topo **topo)
{
    hwloc_topology_t topology;
    struct topo_nic *further = NULL;
    size_t count = 0;
    int status = start_hwloc(&topology);
    if (status)
        return status;
    if (!(status = load_machine(topology))) {
        if (settings->topology && place_devices(topology, settings->topology)) {
            log_line(&settings->log, XFER_LOG_WARN, "the topology file %s is ignored: %s", settings->topology,
                     xfer_error());
            places_forget(topology);
        }
        if (!(status = find_further_nics(topology, &further, &count)))
            status = topo_rank(topology, further, count, topo);
        places_forget(topology);
    }
    free(further);
    hwloc_topology_destroy(topology);
    return status;
}
