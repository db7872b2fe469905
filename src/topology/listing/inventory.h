/* What an agent with a given config would find on a machine, worked out with no agent. */
#pragma once
#include "topology/allowed.h"
#include "topology/policy.h"
#include "topology/topology.h"

#define LOCATION_NAME_MAX 24

/* How an agent would use one NIC. */
struct usage {
    const char *unused; /* why, or NULL if the rest is set */
    const char *name;
    struct choice choice;
};

struct inventory {
    struct settings settings;
    bool live; /* of this machine, and not of a file */
    struct topo *topo;
    struct usage *usages; /* for each of its NICs */
    struct interfaces interfaces;
    struct device_list lists[PROVIDERS_MAX];
    bool listed[PROVIDERS_MAX];
};

int inventory_open(const xfer_config *config, const char *topology, struct inventory **opened);
void inventory_close(struct inventory *inventory);
/* A GPU's PCI address, or "node0". */
const char *inventory_location_name(const struct inventory *inventory, size_t location,
                                    char name[LOCATION_NAME_MAX]);

struct fact_visitor {
    void (*visit)(void *context, const xfer_fact *fact);
    void *context;
};

static inline void report_fact(const struct fact_visitor *visitor, const char *kind, const char *name,
                               const char *value, const char *note)
{
    visitor->visit(visitor->context, &(xfer_fact){sizeof(xfer_fact), kind, name, value, note});
}

/* The limits of this process that can cost speed. Those that do come with a remedy. */
void report_limits(const struct fact_visitor *visitor);
