/* A reader of topology files that hwloc cannot read. Failures return a negative errno, through the `fail`
 * service. */
#pragma once
#include "module/module.h"

#define BRIDGES_MAX 32

/* Where a PCI device is. */
struct pci_place {
    unsigned domain, bus, device, function;
    int node; /* the kernel's number for its NUMA node, or -1 */
    /* The bridges above it, from the host's down, by numbers that differ within one topology. A switch is
     * two: its upstream port, and below that the port towards the device. */
    unsigned depth;
    uint64_t bridges[BRIDGES_MAX];
};

struct layout_module {
    struct module module;

    /* Visits each device that the text lists. */
    int (*read)(const char *text, int length, void (*visit)(void *context, const struct pci_place *place),
                void *context);
};
