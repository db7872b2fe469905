/* The limits that a container or a login sets, and that can make xfer slower. */
#include "base/file.h"
#include "topology/listing/inventory.h"
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* A peer takes a few fds on each link. */
#define OPEN_FILES_ENOUGH 4096

static void report_rlimit(const struct fact_visitor *visitor, const char *name, int resource, rlim_t enough,
                          const char *remedy)
{
    struct rlimit limit = {0};
    char value[32] = "unlimited";
    getrlimit(resource, &limit);
    if (limit.rlim_cur != RLIM_INFINITY)
        snprintf(value, sizeof value, "%llu", (unsigned long long)limit.rlim_cur);
    report_fact(visitor, "limit", name, value, limit.rlim_cur < enough ? remedy : "");
}

static void report_cross_process_copy(const struct fact_visitor *visitor)
{
    char from = 0, to, scope[8];
    const char *value = "allowed", *remedy = "";
    if (process_vm_readv(getpid(), &(struct iovec){&to, 1}, 1, &(struct iovec){&from, 1}, 1, 0) != 1) {
        value = "denied";
        remedy = "large transfers on one host are copied twice: allow process_vm_readv and process_vm_writev "
                 "(docker run --cap-add SYS_PTRACE), or take the memory from xfer_allocate";
    } else if (*file_text(scope, sizeof scope, "/proc/sys/kernel/yama/ptrace_scope") > '0') {
        value = "restricted";
        remedy = "without CAP_SYS_PTRACE, large transfers on one host are copied twice: set "
                 "kernel.yama.ptrace_scope to 0, or take the memory from xfer_allocate";
    }
    report_fact(visitor, "limit", "cross-process copy", value, remedy);
}

/* In CPUs, or 0 for none. A container sees its own cgroup as the root, of either version. */
static double cpu_quota(void)
{
    char text[64], *rest;
    double quota = strtod(file_text(text, sizeof text, "/sys/fs/cgroup/cpu.max"), &rest);
    double period = strtod(rest, NULL);
    if (!*text) {
        quota = strtod(file_text(text, sizeof text, "/sys/fs/cgroup/cpu/cpu.cfs_quota_us"), NULL);
        period = strtod(file_text(text, sizeof text, "/sys/fs/cgroup/cpu/cpu.cfs_period_us"), NULL);
    }
    return quota > 0 && period > 0 ? quota / period : 0;
}

static void report_cpus(const struct fact_visitor *visitor)
{
    cpu_set_t allowed;
    char value[32];
    long count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed)
                                                                     : sysconf(_SC_NPROCESSORS_ONLN);
    snprintf(value, sizeof value, "%ld", count);
    report_fact(visitor, "limit", "CPUs", value,
                count < 2
                    ? "the progress thread shares a CPU with the program: allow two (taskset, docker run "
                      "--cpuset-cpus)"
                    : "");
    double quota = cpu_quota();
    snprintf(value, sizeof value, "%.2f", quota);
    report_fact(visitor, "limit", "CPU quota", quota > 0 ? value : "unlimited",
                quota > 0 && quota < (double)count
                    ? "a process that spends its quota is paused: give it whole "
                      "CPUs (docker run --cpuset-cpus, not --cpus)"
                    : "");
}

static void report_placement(const struct fact_visitor *visitor)
{
    bool denied = syscall(SYS_move_pages, 0, 0, NULL, NULL, NULL, 0) != 0;
    bool matters = access("/sys/devices/system/node/node1", F_OK) == 0;
    report_fact(
        visitor, "limit", "NUMA calls", denied ? "denied" : "allowed",
        denied && matters
            ? "data may take a NIC on another socket: allow move_pages and mbind in the seccomp profile"
            : "");
}

static void report_rdma_access(const struct fact_visitor *visitor)
{
    glob_t found;
    if (glob("/sys/class/infiniband_verbs/uverbs*", 0, NULL, &found) != 0)
        return;
    size_t open = 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char path[128];
        snprintf(path, sizeof path, "/dev/infiniband/%s", basename(found.gl_pathv[i]));
        open += access(path, R_OK | W_OK) == 0;
    }
    char value[64];
    snprintf(value, sizeof value, "%zu of %zu", open, found.gl_pathc);
    report_fact(visitor, "limit", "RDMA device files", value,
                open < found.gl_pathc
                    ? "a NIC without its file carries only TCP: docker run --device /dev/infiniband"
                    : "");
    globfree(&found);
}

void report_limits(const struct fact_visitor *visitor)
{
    report_rlimit(visitor, "locked memory", RLIMIT_MEMLOCK, RLIM_INFINITY,
                  "an RDMA NIC can register only this many bytes: ulimit -l unlimited (docker run --ulimit "
                  "memlock=-1)");
    report_rlimit(
        visitor, "open files", RLIMIT_NOFILE, OPEN_FILES_ENOUGH,
        "each peer and each xfer_allocate takes some: raise ulimit -n (docker run --ulimit nofile=65536)");
    report_cross_process_copy(visitor);
    report_cpus(visitor);
    report_placement(visitor);
    report_rdma_access(visitor);
}
