/* Reading /proc/self/maps takes time in proportion to the number of mappings, which is too slow for a program
 * that registers thousands. So a range that lies in one mapping, as nearly all do, is probed instead. */
#include "memory/region/pages.h"
#include <errno.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum protection { INACCESSIBLE, READ_ONLY, WRITABLE };

/* Neither call wakes anybody or changes the word, and each gives EFAULT where an instruction would fault. */
static enum protection probe(uint64_t page)
{
    static uint32_t nobody;
    if (syscall(SYS_futex, &nobody, FUTEX_WAKE_OP_PRIVATE, 0, 0, page,
                FUTEX_OP(FUTEX_OP_OR, 0, FUTEX_OP_CMP_EQ, 0xfff)) >= 0)
        return WRITABLE;
    return syscall(SYS_futex, page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0, &nobody, 0) >= 0 || errno == EAGAIN
               ? READ_ONLY
               : INACCESSIBLE;
}

/* Growing the pages before `last` in place must fail, since `last` is mapped. The error is ENOMEM only if
 * they are all in one mapping. */
static bool is_one_mapping(uint64_t first, uint64_t last, uint64_t page_size)
{
    return last - first <= page_size ||
           (syscall(SYS_mremap, first, last - first, last - first + page_size, 0) < 0 && errno == ENOMEM);
}

static bool maps_show_read_only(uint64_t start, uint64_t end)
{
    char *line = NULL, *rest;
    size_t room = 0;
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return false;
    while (!found && getline(&line, &room, maps) > 0 && strtoull(line, &rest, 16) < end)
        found = strtoull(rest + 1, &rest, 16) > start && rest[1] == 'r' && rest[2] != 'w';
    free(line);
    fclose(maps);
    return found;
}

void fault_in_page(uint64_t address)
{
    probe(address & -(uint64_t)getpagesize());
}

bool has_read_only_pages(uint64_t address, uint64_t length)
{
    if (!length)
        return false;
    uint64_t page_size = (uint64_t)getpagesize();
    uint64_t first = address & -page_size, last = (address + length - 1) & -page_size;
    enum protection at_first = probe(first), at_last = last == first ? at_first : probe(last);
    /* A guard page at either end is common. */
    if (at_first == INACCESSIBLE && first < last)
        at_first = probe(first += page_size);
    if (at_last == INACCESSIBLE && first < last)
        at_last = probe(last -= page_size);
    if (at_first == READ_ONLY || at_last == READ_ONLY)
        return true;
    if (at_first == WRITABLE && at_last == WRITABLE && is_one_mapping(first, last, page_size))
        return false;
    return maps_show_read_only(address, address + length);
}
