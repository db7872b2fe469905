/* Letting another process, or a NIC, reach GPU memory. */
#pragma once
#include "driver.h"

enum handle_kind { HANDLE_IPC = 1, HANDLE_FD, HANDLE_FABRIC };

/* The contents of a share: the handles of the allocations behind a range, in order of address. */
struct description {
    uint32_t kind, count;
    uint64_t offset;           /* where the range starts in the first segment */
    char pci[MEMORY_PCI_SIZE]; /* of the owner's GPU */
    struct segment {
        uint64_t length;
        union {
            CUipcMemHandle ipc;
            CUmemFabricHandle fabric;
            int fd; /* the owner's */
        } handle;
    } segments[];
};
