#include "base/counters.h"
#include <errno.h>

const char method_names[METHOD_IDS][8] = {
    [METHOD_EAGER] = "eager",   [METHOD_MAPPED] = "mapped", [METHOD_CMA] = "cma",
    [METHOD_RING] = "ring",     [METHOD_IPC] = "ipc",       [METHOD_NATIVE] = "native",
    [METHOD_SERVED] = "served", [METHOD_GATHER] = "gather"};

#define CAUSE(name)                                                                                          \
    {                                                                                                        \
        -(name), #name                                                                                       \
    }

static const struct {
    int status;
    const char *name;
} known_causes[] = {CAUSE(ECANCELED),    CAUSE(ETIMEDOUT),    CAUSE(ESHUTDOWN), CAUSE(ECONNRESET),
                    CAUSE(ECONNREFUSED), CAUSE(EHOSTUNREACH), CAUSE(EPROTO),    CAUSE(EACCES),
                    CAUSE(ERANGE),       CAUSE(ESTALE),       CAUSE(EMSGSIZE),  CAUSE(ENOENT),
                    CAUSE(ENOTSUP),      CAUSE(EINVAL),       CAUSE(EIO),       CAUSE(ENOMEM),
                    {0, "other"}};
_Static_assert(sizeof known_causes / sizeof *known_causes == CAUSES, "each cause has a counter");

void count_cause(struct causes *causes, int status)
{
    size_t cause = 0;
    while (cause < CAUSES - 1 && known_causes[cause].status != status)
        cause++;
    causes->counts[cause]++;
}

void count_failure(struct peer_counters *counters, enum failure failure, int status)
{
    count_cause(COUNTERS_PART(counters, failures[failure]), status);
}

const char *cause_name(size_t cause)
{
    return known_causes[cause].name;
}

uint64_t counters_bytes(const struct peer_counters *counters, enum activity activity)
{
    uint64_t bytes = 0;
    for (size_t method = 0; method < METHOD_IDS; method++)
        bytes += counters->methods[method] ? counters->methods[method]->moved[activity].bytes : 0;
    return bytes;
}

/* For a part, which is nothing but counts. `more` may be NULL. */
static void add(void *sum, const void *more, size_t size)
{
    for (size_t i = 0; more && i < size / sizeof(uint64_t); i++)
        ((uint64_t *)sum)[i] += ((const uint64_t *)more)[i];
}

void counters_add(struct counters *sum, const struct peer_counters *more)
{
    struct tally *eager = sum->methods[METHOD_EAGER].moved;
    add(&eager[COUNT_SEND], &more->sent_eagerly, sizeof *eager);
    add(&eager[COUNT_RECEIVE], &more->received_eagerly, sizeof *eager);
    for (size_t i = 0; i < METHOD_IDS; i++)
        add(&sum->methods[i], more->methods[i], sizeof *sum->methods);
    for (size_t i = 0; i < TIMED_ACTIVITIES; i++)
        add(&sum->latencies[i], more->latencies[i], sizeof *sum->latencies);
    for (size_t i = 0; i < FAILURES; i++)
        add(&sum->failures[i], more->failures[i], sizeof *sum->failures);
}

void counters_free(struct peer_counters *counters)
{
    counters_add(counters->agents, counters);
    for (size_t i = 0; i < METHOD_IDS; i++)
        free(counters->methods[i]);
    for (size_t i = 0; i < TIMED_ACTIVITIES; i++)
        free(counters->latencies[i]);
    for (size_t i = 0; i < FAILURES; i++)
        free(counters->failures[i]);
}
