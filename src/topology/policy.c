/* Checks the provider settings, and orders the choices that two agents have in common. */
#include "topology/policy.h"
#include "base/error.h"
#include "base/text.h"
#include "module/loader.h"
#include <stdlib.h>
#include <string.h>

const char *provider_name(unsigned provider)
{
    return known_providers.at[provider].name;
}

bool provider_is_on_streams(unsigned provider)
{
    return known_providers.at[provider].on_streams;
}

const char *fabric_name(enum fabric fabric)
{
    static const char *const names[] = {[FABRIC_TCP] = "TCP",
                                        [FABRIC_INFINIBAND] = "InfiniBand",
                                        [FABRIC_ROCE] = "RoCE",
                                        [FABRIC_EFA] = "EFA",
                                        [FABRIC_SLINGSHOT] = "Slingshot"};
    return names[fabric];
}

static bool has_name(const struct provider_set *set, const char *name, size_t length)
{
    for (size_t i = 0; i < PROVIDERS_MAX && length; i++)
        if (strlen(set->at[i].name) == length && strncasecmp(set->at[i].name, name, length) == 0)
            return true;
    return false;
}

static int check_installed(const struct settings *settings)
{
    char path[PATH_MAX], reasons[ERROR_MAX] = "", installed[PROVIDER_NAMES_SIZE] = "";
    for (unsigned i = 0; i < PROVIDERS_MAX && *provider_name(i); i++) {
        bool present = known_providers.at[i].built_in || module_locate(provider_name(i), path) == 0;
        bool allowed = text_list_allows(settings->providers, provider_name(i));
        if (present && allowed)
            return 0;
        if (present)
            text_append(installed, sizeof installed, ", ", "%s", provider_name(i));
        else if (allowed)
            text_append(reasons, sizeof reasons, "; ", "%s", xfer_error());
    }
    return fail(-ENODEV, "XFER_PROVIDERS allows none of the installed providers (%s): %s", installed,
                reasons);
}

int policy_check(const struct settings *settings)
{
    char names[PROVIDER_NAMES_SIZE];
    struct provider_set modules = {0};
    for (size_t i = 0; i < PROVIDERS_MAX; i++)
        if (!known_providers.at[i].built_in)
            modules.at[i] = known_providers.at[i];
    for (char **name = settings->providers; name && *name; name++)
        if (!has_name(&known_providers, *name, strlen(*name)))
            return fail(-EINVAL, "XFER_PROVIDERS names \"%.200s\", but the providers are %s", *name,
                        policy_describe(&known_providers, names));
    for (char **option = settings->provider_options; option && *option; option++)
        if (!has_name(&modules, *option, strcspn(*option, ".")))
            return fail(-EINVAL,
                        "XFER_PROVIDER_OPTIONS has \"%.200s\", but the providers with options are %s",
                        *option, policy_describe(&modules, names));
    return check_installed(settings);
}

struct provider_set policy_providers(const struct settings *settings)
{
    struct provider_set allowed = {0};
    for (unsigned i = 0; i < PROVIDERS_MAX; i++)
        if (text_list_allows(settings->providers, provider_name(i)))
            allowed.at[i] = known_providers.at[i];
    return allowed;
}

const struct provider_manifest *policy_find(const struct provider_set *set, const char *name)
{
    for (size_t i = 0; i < PROVIDERS_MAX && *name; i++)
        if (strcmp(set->at[i].name, name) == 0)
            return &set->at[i];
    return NULL;
}

/* Ties are broken by name, since an index means nothing to the peer. */
static int compare_choices(const void *first, const void *second)
{
    const struct choice *a = first, *b = second;
    int by_name = strcmp(provider_name(a->provider), provider_name(b->provider));
    return a->rank != b->rank ? a->rank - b->rank : by_name ? by_name : a->fabric - b->fabric;
}

void policy_agree(const struct provider_set *ours, const struct provider_set *theirs, unsigned fabrics,
                  struct choices *choices)
{
    choices->count = 0;
    for (uint8_t provider = 0; provider < PROVIDERS_MAX; provider++) {
        const struct provider_manifest *here = &ours->at[provider], *there = policy_find(theirs, here->name);
        /* Two releases may rank a provider differently. The sum is the same on both sides. */
        for (uint8_t fabric = 0; there && fabric < FABRICS_MAX; fabric++)
            if (fabrics & 1U << fabric && here->ranks[fabric] && there->ranks[fabric])
                choices->at[choices->count++] =
                    (struct choice){fabric, provider, here->ranks[fabric] + there->ranks[fabric]};
    }
    qsort(choices->at, choices->count, sizeof *choices->at, compare_choices);
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(((const struct provider_device *)a)->name, ((const struct provider_device *)b)->name);
}

int policy_list_devices(unsigned provider, struct device_list *list)
{
    const struct module *module;
    int status = module_load(provider_name(provider), &module);
    if (status)
        return status;
    list->provider = (const struct provider *)module;
    struct signal_guard guard;
    signal_guard_enter(&guard);
    int count = list->provider->devices(list->at, PROVIDER_DEVICES_MAX);
    signal_guard_leave(&guard);
    if (count <= 0)
        return count ? count : fail(-ENODEV, "it finds no device");
    list->count = (size_t)count;
    qsort(list->at, list->count, sizeof *list->at, compare_names);
    return 0;
}

const char *policy_describe(const struct provider_set *set, char text[PROVIDER_NAMES_SIZE])
{
    text[0] = '\0';
    for (size_t i = 0; i < PROVIDERS_MAX; i++)
        if (*set->at[i].name)
            text_append(text, PROVIDER_NAMES_SIZE, ", ", "%s", set->at[i].name);
    return text;
}
