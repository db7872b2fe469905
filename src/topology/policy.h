/* Decides which provider carries which fabric, and in what order two agents try them. */
#pragma once
#include "base/settings.h"
#include "module/provider.h"

#define PROVIDERS_MAX 8
#define FABRICS_MAX 8
#define PROVIDER_NAME_SIZE 15
#define PROVIDER_NAMES_SIZE ((size_t)PROVIDERS_MAX * (PROVIDER_NAME_SIZE + 1))
#define PROVIDER_DEVICES_MAX 256

/* What is known of a provider without loading it. It comes from the provider.def in the provider's folder,
 * and travels in the handshake. */
struct provider_manifest {
    char name[PROVIDER_NAME_SIZE];
    uint8_t built_in;   /* it is part of libxfer, so it has no module and takes no options */
    uint8_t on_streams; /* it listens nowhere, and is given a struct provider_streams for an address */
    /* For each enum fabric. A lower rank is tried first, and 0 means that it does not carry that fabric. */
    uint8_t ranks[FABRICS_MAX];
};

/* An entry with an empty name is vacant. */
struct provider_set {
    struct provider_manifest at[PROVIDERS_MAX];
};

/* Installed or not. Inside a process, a provider is identified by its index here. */
extern const struct provider_set known_providers;

struct choice {
    uint8_t fabric, provider;
    uint16_t rank;
};

struct choices {
    unsigned count;
    struct choice at[PROVIDERS_MAX * FABRICS_MAX]; /* best first */
};

struct device_list {
    const struct provider *provider;
    size_t count;
    struct provider_device at[PROVIDER_DEVICES_MAX];
};

const char *provider_name(unsigned provider);
bool provider_is_on_streams(unsigned provider);
const char *fabric_name(enum fabric fabric);

/* Refuses unknown providers, in XFER_PROVIDERS and in options, and a list of which none is installed. */
int policy_check(const struct settings *settings);
/* known_providers, with those that XFER_PROVIDERS excludes left vacant. */
struct provider_set policy_providers(const struct settings *settings);
/* Returns NULL if the set has no provider of that name. */
const struct provider_manifest *policy_find(const struct provider_set *set, const char *name);
/* Lists the providers that both sets have, on each of `fabrics` (a bit for each) that both say it carries.
 * `ours` is from policy_providers. The peer, which swaps the two sets, gets the same order. */
void policy_agree(const struct provider_set *ours, const struct provider_set *theirs, unsigned fabrics,
                  struct choices *choices);
/* Loads the provider, which may take most of a second. Fails if it finds no device. */
int policy_list_devices(unsigned provider, struct device_list *list);
/* Returns the names, as in "shm, ucx". */
const char *policy_describe(const struct provider_set *set, char text[PROVIDER_NAMES_SIZE]);
