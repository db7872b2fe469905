/* What an agent with a given config would find on a machine, worked out with no agent. */
#pragma once
#include "topology/allowed.h"
#include "topology/policy.h"
#include "topology/topology.h"

#define LOCATION_NAME_MAX 24

/* What becomes of one NIC. */
struct verdict {
    const char *unused; /* why, or NULL if the rest is set */
    const char *name;
    struct choice choice;
};

struct survey {
    struct settings settings;
    bool live; /* of this machine, and not of a file */
    struct topo *topo;
    struct verdict *verdicts; /* for each of its NICs */
    struct interfaces interfaces;
    struct device_list lists[PROVIDERS_MAX];
    bool listed[PROVIDERS_MAX];
};

int survey_open(const xfer_config *config, const char *topology, struct survey **opened);
void survey_close(struct survey *survey);
/* A GPU's PCI address, or "node0". */
const char *survey_location_name(const struct survey *survey, size_t location, char name[LOCATION_NAME_MAX]);

struct fact_visitor {
    void (*visit)(void *context, const xfer_fact *fact);
    void *context;
};

static inline void tell_fact(const struct fact_visitor *visitor, const char *kind, const char *name,
                             const char *value, const char *note)
{
    visitor->visit(visitor->context, &(xfer_fact){sizeof(xfer_fact), kind, name, value, note});
}

/* The limits of this process that can cost speed. Those that do come with a remedy. */
void tell_limits(const struct fact_visitor *visitor);
