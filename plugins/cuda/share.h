/* Letting another process, or a NIC, reach GPU memory. */
#pragma once
#include "context.h"

enum handle_kind { HANDLE_IPC = 1, HANDLE_FD, HANDLE_FABRIC };

/* The contents of a share: the handles of the allocations behind a range, in order of address. */
struct description {
    uint32_t kind, count;
    uint64_t offset; /* where the range starts in the first segment */
    struct segment {
        uint64_t length;
        union {
            CUipcMemHandle ipc;
            CUmemFabricHandle fabric;
            int fd; /* the owner's */
        } handle;
    } segments[];
};

int share_open(unsigned device, uint64_t address, uint64_t length, bool across_hosts,
               struct memory_share **opened);
void share_close(struct memory_share *share);
int share_dmabuf(unsigned device, uint64_t address, uint64_t length, uint64_t *offset);

int view_open(unsigned device, struct memory_share share, uint64_t length, int owner,
              struct memory_view **opened);
void view_close(struct memory_view *closed);
