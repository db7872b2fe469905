/* Addresses, allocations and IPC handles. */
#include "engine.h"
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define ADDRESSES ((uint64_t)1 << 40)
#define ALLOCATION_MAX ((uint64_t)16 << 30)
#define GRANULE ((uint64_t)2 << 20)
#define RESERVED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

/* Device addresses are never reused. The CPU finds their bytes ADDRESSES higher up. An allocation has the
 * same offset in the arena as among the addresses. */
static uint64_t first_address, taken;
static int arena;
static void *mappings;
static struct mapping *opened;

struct ipc_handle {
    int owner, arena, gpu;
    uint64_t offset, length;
};

void memory_start(void)
{
    void *addresses = mmap(NULL, 2 * ADDRESSES + GRANULE, PROT_NONE, RESERVED, -1, 0);
    arena = memfd_create("stand-in-gpu", MFD_CLOEXEC);
    if (addresses == MAP_FAILED || arena < 0 || ftruncate(arena, ADDRESSES))
        undefined("cannot start");
    first_address = roundup((uintptr_t)addresses, GRANULE);
}

uint64_t take_addresses(uint64_t length)
{
    uint64_t start = first_address + taken;
    taken += roundup(length + 1, GRANULE);
    if (taken > ADDRESSES)
        undefined("out of addresses");
    return start;
}

static bool is_device_address(uint64_t address)
{
    return address - first_address < taken;
}

char *bytes_at(uint64_t address)
{
    return (char *)(uintptr_t)(is_device_address(address) ? address + ADDRESSES : address);
}

static int compare(const void *left, const void *right)
{
    const struct mapping *a = left, *b = right;
    return (a->start >= b->start + b->length) - (b->start >= a->start + a->length);
}

struct mapping *mapping_at(uint64_t address)
{
    struct mapping **found = tfind(&(struct mapping){.start = address, .length = 1}, &mappings, compare);
    return found ? *found : NULL;
}

static bool map_file(void *at, uint64_t length, int fd, uint64_t offset)
{
    return mmap(at, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, (off_t)offset) != MAP_FAILED;
}

struct mapping *mapping_add(struct mapping mapping, int fd, uint64_t offset)
{
    struct mapping *added = malloc(sizeof *added), **node;
    if (!added || (fd >= 0 && !map_file(bytes_at(mapping.start), mapping.length, fd, offset)))
        undefined("out of host memory");
    *added = mapping;
    if (!(node = tsearch(added, &mappings, compare)) || *node != added)
        undefined("addresses are mapped twice");
    return added;
}

void mapping_remove(struct mapping *mapping)
{
    if (mapping->origin == PINNED)
        munmap(bytes_at(mapping->start), mapping->length);
    else if (mmap(bytes_at(mapping->start), mapping->length, PROT_NONE, RESERVED | MAP_FIXED, -1, 0) ==
             MAP_FAILED)
        undefined("out of host memory");
    tdelete(mapping, &mappings, compare);
    free(mapping);
}

bool can_reach(uint64_t address, uint64_t length, int gpu)
{
    for (uint64_t at = address; at < address + length;) {
        const struct mapping *mapping = mapping_at(at);
        if (!mapping)
            return at == address && gpu == BY_ENGINE && !is_device_address(at);
        if (!(mapping->reached_by & (gpu == BY_ENGINE ? ~0U : 1U << gpu)))
            return false;
        at = mapping->start + mapping->length;
    }
    return true;
}

int memory_copy(uint64_t to, uint64_t from, uint64_t length)
{
    REQUIRE(can_reach(to, length, BY_ENGINE) && can_reach(from, length, BY_ENGINE), INVALID_VALUE);
    if (length)
        memmove(bytes_at(to), bytes_at(from), length);
    return 0;
}

int memory_allocate(int gpu, uint64_t length, enum origin origin, uint64_t *address)
{
    REQUIRE(!stand_in_refuses_allocations, OUT_OF_MEMORY);
    wait_while_calls_block();
    REQUIRE(length, INVALID_VALUE);
    REQUIRE(length <= ALLOCATION_MAX, OUT_OF_MEMORY);
    if (origin == PINNED) {
        void *bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        REQUIRE(bytes != MAP_FAILED, OUT_OF_MEMORY);
        *address = (uintptr_t)bytes;
        mapping_add((struct mapping){*address, length, PINNED, gpu, gpu, .reached_by = ~0U}, -1, 0);
        return 0;
    }
    *address = take_addresses(length);
    mapping_add((struct mapping){*address, length, origin, gpu, gpu, .reached_by = 1U << gpu}, arena,
                *address - first_address);
    memset(bytes_at(*address), 0xcd, MIN(length, 64)); /* it comes uncleared */
    return 0;
}

int memory_free(uint64_t address, enum origin origin)
{
    wait_while_calls_block();
    struct mapping *mapping = mapping_at(address);
    REQUIRE(mapping && mapping->origin == origin && mapping->start == address, INVALID_VALUE);
    if (origin != PINNED)
        fallocate(arena, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)(address - first_address),
                  (off_t)roundup(mapping->length, GRANULE));
    mapping_remove(mapping);
    return 0;
}

bool stand_in_pin(void *address, size_t length)
{
    LOCKED;
    const struct mapping *mapping = mapping_at((uintptr_t)address);
    return mapping && mapping->origin == ALLOCATED && !stand_in_refuses_pins &&
           length <= mapping->start + mapping->length - (uintptr_t)address &&
           map_file((void *)(uintptr_t)mapping->start, mapping->length, arena,
                    mapping->start - first_address);
}

int memory_export(uint64_t address, void *handle)
{
    const struct mapping *mapping = mapping_at(address);
    REQUIRE(mapping && mapping->origin == ALLOCATED && mapping->start == address, INVALID_VALUE);
    struct ipc_handle ours = {getpid(), arena, mapping->gpu, address - first_address, mapping->length};
    memcpy(memset(handle, 0, HANDLE_SIZE), &ours, sizeof ours);
    return 0;
}

int open_theirs(int owner, int fd)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", owner, fd);
    return open(path, O_RDWR | O_CLOEXEC);
}

int memory_import(int gpu, const void *handle, uint64_t *address)
{
    struct ipc_handle theirs;
    wait_while_calls_block();
    memcpy(&theirs, handle, sizeof theirs);
    REQUIRE(theirs.owner != getpid(), INVALID_CONTEXT);
    struct mapping *mapping = opened;
    while (mapping &&
           (mapping->owner != theirs.owner || mapping->offset != theirs.offset || mapping->holder != gpu))
        mapping = mapping->next_opened;
    if (!mapping) {
        int fd = open_theirs(theirs.owner, theirs.arena);
        REQUIRE(fd >= 0, INVALID_HANDLE);
        opened = mapping = mapping_add((struct mapping){take_addresses(theirs.length), theirs.length, OPENED,
                                                        theirs.gpu, gpu, 1U << gpu, .owner = theirs.owner,
                                                        .offset = theirs.offset, .next_opened = opened},
                                       fd, theirs.offset);
        close(fd);
    }
    mapping->opens++;
    stand_in_imports++;
    stand_in_views++;
    *address = mapping->start;
    return 0;
}

int memory_close(int gpu, uint64_t address)
{
    wait_while_calls_block();
    struct mapping **link = &opened, *mapping;
    while ((mapping = *link) && mapping->start != address)
        link = &mapping->next_opened;
    if (!mapping || mapping->holder != gpu)
        undefined("an address was closed that this GPU had not opened");
    stand_in_views--;
    if (!--mapping->opens) {
        *link = mapping->next_opened;
        mapping_remove(mapping);
    }
    return 0;
}
