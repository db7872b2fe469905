#include "base/counters.h"
#include <errno.h>

const char method_names[METHOD_IDS][8] = {
    [METHOD_EAGER] = "eager", [METHOD_MAPPED] = "mapped", [METHOD_CMA] = "cma",      [METHOD_RING] = "ring",
    [METHOD_IPC] = "ipc",     [METHOD_NATIVE] = "native", [METHOD_SERVED] = "served"};

#define CAUSE(name)                                                                                          \
    {                                                                                                        \
        -(name), #name                                                                                       \
    }

static const struct {
    int status;
    const char *name;
} causes[] = {CAUSE(ECANCELED),    CAUSE(ETIMEDOUT), CAUSE(ESHUTDOWN), CAUSE(ECONNRESET), CAUSE(ECONNREFUSED),
              CAUSE(EHOSTUNREACH), CAUSE(EPROTO),    CAUSE(EACCES),    CAUSE(ERANGE),     CAUSE(ESTALE),
              CAUSE(EMSGSIZE),     CAUSE(ENOENT),    CAUSE(ENOTSUP),   CAUSE(EINVAL),     CAUSE(EIO),
              CAUSE(ENOMEM),       {0, "other"}};
_Static_assert(sizeof causes / sizeof *causes == CAUSES, "each cause has a counter");

void count_failure(struct counters *counters, enum failure failure, int status)
{
    size_t cause = 0;
    while (cause < CAUSES - 1 && causes[cause].status != status)
        cause++;
    counters->failures[failure][cause]++;
}

const char *cause_name(size_t cause)
{
    return causes[cause].name;
}

uint64_t counters_bytes(const struct counters *counters, enum activity activity)
{
    uint64_t bytes = 0;
    for (size_t method = 0; method < METHOD_IDS; method++)
        bytes += counters->moved[method][activity].bytes;
    return bytes;
}

/* The struct is nothing but counts. */
void counters_add(struct counters *sum, const struct counters *more)
{
    for (size_t at = 0; at < sizeof *sum; at += sizeof(uint64_t))
        *(uint64_t *)((char *)sum + at) += *(const uint64_t *)((const char *)more + at);
}
