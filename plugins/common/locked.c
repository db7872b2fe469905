#include "locked.h"
#include <errno.h>
#include <linux/capability.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The inode number that Linux gives its first user namespace. */
#define INITIAL_USER_NAMESPACE 0xEFFFFFFDU

/* Enough for the large packets that four peers have in flight, which is more than one CPU can fill. */
#define PACKET_BUDGET_MAX ((size_t)8 << 20)
#define PACKET_SHARE 8 /* of the limit */

/* The root of a user namespace, as in a rootless container, has the capability and is still limited. */
static bool is_exempt(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct sets[2] = {0};
    struct stat user;
    return !syscall(SYS_capget, &header, sets) && sets[0].effective & 1U << CAP_IPC_LOCK &&
           (stat("/proc/self/ns/user", &user) || user.st_ino == INITIAL_USER_NAMESPACE);
}

size_t locked_limit(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY || is_exempt()
               ? SIZE_MAX
               : limit.rlim_cur;
}

static size_t pinned_bytes(void)
{
    char line[256];
    size_t kib = 0;
    FILE *status = fopen("/proc/self/status", "re");
    if (!status)
        return 0;
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "VmPin:", 6) == 0)
            kib = strtoul(line + 6, NULL, 10);
    fclose(status);
    return kib * 1024;
}

size_t locked_room(void)
{
    size_t limit = locked_limit();
    if (limit == SIZE_MAX)
        return limit;
    size_t pinned = pinned_bytes();
    return limit > pinned ? limit - pinned : 0;
}

int locked_fail(const struct module_services *services, size_t bytes, size_t room, const char *purpose)
{
    return services->fail(-ENOMEM, "%s needs %zu KiB of locked memory, and ulimit -l (%zu KiB) leaves %zu",
                          purpose, howmany(bytes, 1024), locked_limit() / 1024, room / 1024);
}

int locked_check(const struct module_services *services, size_t bytes, const char *purpose)
{
    size_t room = locked_room();
    return bytes <= room ? 0 : locked_fail(services, bytes, room, purpose);
}

size_t locked_packet_budget(void)
{
    return MIN(PACKET_BUDGET_MAX, locked_limit() / PACKET_SHARE);
}

size_t locked_span(const void *address, size_t length)
{
    size_t page = (size_t)getpagesize();
    return roundup((uintptr_t)address % page + length, page);
}

/* Of messages that other threads have been allowed to pin, and which the kernel may not count yet. */
static atomic_size_t being_pinned;

int locked_begin_message(const struct module_services *services, const void *address, size_t length)
{
    size_t span = locked_span(address, length), others = atomic_fetch_add(&being_pinned, span);
    size_t limit = locked_limit();
    if (limit == SIZE_MAX)
        return 0;
    size_t needed = span + limit / 4, pinned = pinned_bytes(), room = limit - MIN(limit, pinned + others);
    if (needed <= room)
        return 0;
    being_pinned -= span;
    return locked_fail(services, needed, room, "with a quarter of the limit to spare, it");
}

void locked_end_message(const void *address, size_t length)
{
    being_pinned -= locked_span(address, length);
}
