#include "namespaces.h"
#include "support/harness.h"
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static bool write_file(const char *path, const char *format, unsigned number)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    return fd >= 0 && dprintf(fd, format, number) > 0 && close(fd) == 0;
}

static bool become_root(void)
{
    unsigned user = geteuid(), group = getegid();
    return unshare(CLONE_NEWUSER) == 0 && write_file("/proc/self/setgroups", "deny", 0) &&
           write_file("/proc/self/uid_map", "0 %u 1", user) &&
           write_file("/proc/self/gid_map", "0 %u 1", group);
}

static bool become_first_process(void)
{
    int status;
    pid_t first = fork();
    if (first > 0)
        _exit(waitpid(first, &status, 0) == first && status == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
    return first == 0 && prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 &&
           mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL) == 0;
}

static bool try_entering(int kinds)
{
    kinds |= CLONE_NEWNS;
    return (unshare(kinds) == 0 || (become_root() && unshare(kinds) == 0)) &&
           mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           (!(kinds & CLONE_NEWNET) || mount("sysfs", "/sys", "sysfs", MS_RDONLY, NULL) == 0) &&
           (!(kinds & CLONE_NEWPID) || become_first_process());
}

void enter_namespaces(int kinds)
{
    if (!try_entering(kinds))
        fail_at(HERE, "cannot enter new namespaces: %s", strerror(errno));
}

static void probe(struct process *parent)
{
    tell_number(parent, try_entering((int)hear_number(parent)) ? 0 : (uint64_t)errno);
    _exit(EXIT_SUCCESS);
}

void require_namespaces(int kinds)
{
    char reason[128];
    struct process *child = child_start(probe);
    tell_number(child, (uint64_t)kinds);
    int cause = (int)hear_number(child);
    child_finish(child);
    snprintf(reason, sizeof reason, "namespaces cannot be made here: %s", strerror(cause));
    if (cause)
        test_skip(reason);
}

void shell(const char *format, ...)
{
    char command[512] = "PATH=$PATH:/usr/sbin:/sbin; ";
    size_t at = strlen(command);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(command + at, sizeof command - at, format, arguments);
    va_end(arguments);
    if (system(command) != 0)
        fail_at(HERE, "this failed: %s", command + at);
}
