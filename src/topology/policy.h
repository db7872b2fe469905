/* Which provider carries which fabric, in order of preference. */
#pragma once
#include "base/settings.h"
#include "module/provider.h"

enum provider_id { PROVIDER_SHM, PROVIDER_UCX, PROVIDER_OFI, PROVIDER_COUNT };

struct choice {
    enum fabric fabric;
    enum provider_id provider;
};

#define CHOICE_COUNT 8
#define PROVIDER_DEVICES_MAX 256

struct device_list {
    const struct provider *provider;
    size_t count;
    struct provider_device at[PROVIDER_DEVICES_MAX];
};

/* Both sides walk this table together, so its order is part of WIRE_VERSION. shm comes before all of it. */
extern const struct choice policy_choices[CHOICE_COUNT];
extern const char *const provider_names[PROVIDER_COUNT];
const char *fabric_name(enum fabric fabric);

/* Refuses unknown providers, in XFER_PROVIDERS and in options, and a list of which none is installed. */
int policy_check(const struct settings *settings);
/* A bit for each enum provider_id that XFER_PROVIDERS allows. */
unsigned policy_providers(const struct settings *settings);
/* The first choice at or after `from` with one of these providers and fabrics, or CHOICE_COUNT. */
unsigned policy_next(unsigned from, unsigned providers, unsigned fabrics);
/* Loads the provider, which may take most of a second. Fails if it finds no device. */
int policy_list_devices(enum provider_id provider, struct device_list *list);
/* "shm, ucx" */
const char *policy_describe(unsigned providers, char *text, size_t room);
