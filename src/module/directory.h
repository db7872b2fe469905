/* A directory: it maps agents' names to their addresses. The scheme of its URL names the module.
 *
 * Calls are thread-safe and may block until their deadline, a time of base/clock.h or NEVER.
 * Failures return a negative errno, through the `fail` service. */
#pragma once
#include "module/module.h"
#include <stdatomic.h>

/* Each module defines this struct for itself. An instance belongs to one agent. */
struct directory;

struct directory_module {
    struct module module;

    /* Checks a URL such as "etcd://host:port,host:port/prefix?ttl=10", and sends nothing. */
    int (*open)(const char *url, const struct log *log, struct directory **directory);
    /* Called at most once. It takes the name over from any other agent, and a thread of the module keeps the
     * entry alive until `stop`. An address has XFER_ADDRESS_SIZE bytes. */
    int (*publish)(struct directory *directory, const char *name, const void *address, uint64_t deadline);
    /* Waits for the name to appear. At the deadline it fails with -ENOENT, or with -EHOSTUNREACH if the
     * directory does not answer. It ends with -ECANCELED soon after `stop`, or after `*abandoned` is set;
     * that may be NULL. The address is unverified, and its agent may have died. */
    int (*lookup)(struct directory *directory, const char *name, void *address, uint64_t deadline,
                  const atomic_bool *abandoned);
    /* Interrupts the calls above, now and later, and withdraws the entry unless another agent has taken the
     * name. Takes about a second at most; an entry that it could not withdraw expires. */
    void (*stop)(struct directory *directory);
    /* After `stop`, once every other call has returned. */
    void (*close)(struct directory *directory);
};
