/* The drivers of the kinds of GPU memory, and the devices of this process.
 *
 * Outside the modules, a `device` stands for both a kind and the number that its module gave. It fits in 8
 * bits, and 0 is the host. */
#pragma once
#include "base/memory_kinds.h"
#include "module/memory.h"

#define DEVICES_OF_A_KIND (MEMORY_DEVICES_MAX + 1)
_Static_assert((MEMORY_KINDS - 1) * DEVICES_OF_A_KIND <= 256, "a device fits in struct piece");

/* Loads the kind's module and its driver, or fails with the reason. */
int kind_load(xfer_memory kind);
/* For a kind that has been loaded. */
const struct memory_kind *kind_driver(xfer_memory kind);

static inline unsigned device_make(xfer_memory kind, unsigned number)
{
    return (kind - 1U) * DEVICES_OF_A_KIND + number;
}

static inline xfer_memory device_memory(unsigned device)
{
    return device ? (xfer_memory)(device / DEVICES_OF_A_KIND + 1) : XFER_MEMORY_HOST;
}

/* What its module calls it. */
static inline unsigned device_number(unsigned device)
{
    return device % DEVICES_OF_A_KIND;
}

static inline const struct memory_kind *device_driver(unsigned device)
{
    return kind_driver(device_memory(device));
}

static inline const char *device_pci(unsigned device)
{
    return device_driver(device)->pci(device_number(device));
}
