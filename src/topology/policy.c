#include "topology/policy.h"
#include "base/error.h"
#include "base/text.h"
#include "module/loader.h"
#include <stdlib.h>
#include <string.h>

const struct choice policy_choices[CHOICE_COUNT] = {
    {FABRIC_EFA, PROVIDER_OFI},        //
    {FABRIC_SLINGSHOT, PROVIDER_OFI},  //
    {FABRIC_INFINIBAND, PROVIDER_UCX}, //
    {FABRIC_ROCE, PROVIDER_UCX},       //
    {FABRIC_INFINIBAND, PROVIDER_OFI}, // RDMA under the other library still beats TCP
    {FABRIC_ROCE, PROVIDER_OFI},       //
    {FABRIC_TCP, PROVIDER_UCX},        // they measure alike, and UCX starts sooner: see xfer-paths(7)
    {FABRIC_TCP, PROVIDER_OFI},
};

const char *const provider_names[PROVIDER_COUNT] = {
    [PROVIDER_SHM] = "shm", [PROVIDER_UCX] = "ucx", [PROVIDER_OFI] = "ofi"};

const char *fabric_name(enum fabric fabric)
{
    static const char *const names[] = {[FABRIC_TCP] = "TCP",
                                        [FABRIC_INFINIBAND] = "InfiniBand",
                                        [FABRIC_ROCE] = "RoCE",
                                        [FABRIC_EFA] = "EFA",
                                        [FABRIC_SLINGSHOT] = "Slingshot"};
    return names[fabric];
}

static bool is_provider(const char *name, size_t length, enum provider_id from)
{
    for (enum provider_id id = from; id < PROVIDER_COUNT; id++)
        if (strlen(provider_names[id]) == length && strncasecmp(provider_names[id], name, length) == 0)
            return true;
    return false;
}

static int check_installed(unsigned providers)
{
    char path[PATH_MAX], reasons[ERROR_MAX] = "", installed[32] = "";
    for (enum provider_id id = 0; id < PROVIDER_COUNT; id++) {
        bool present = id == PROVIDER_SHM || module_locate(provider_names[id], path) == 0;
        bool allowed = providers & 1U << id;
        if (present && allowed)
            return 0;
        if (present)
            text_append(installed, sizeof installed, ", ", "%s", provider_names[id]);
        else if (allowed)
            text_append(reasons, sizeof reasons, "; ", "%s", xfer_error());
    }
    return fail(-ENODEV, "XFER_PROVIDERS allows none of the installed providers (%s): %s", installed,
                reasons);
}

int policy_check(const struct settings *settings)
{
    char known[32];
    for (char **name = settings->providers; name && *name; name++)
        if (!is_provider(*name, strlen(*name), PROVIDER_SHM))
            return fail(-EINVAL, "XFER_PROVIDERS names \"%.200s\", but the providers are %s", *name,
                        policy_describe(~0U, known, sizeof known));
    for (char **option = settings->provider_options; option && *option; option++)
        if (!is_provider(*option, strcspn(*option, "."), PROVIDER_SHM + 1))
            return fail(-EINVAL,
                        "XFER_PROVIDER_OPTIONS has \"%.200s\", but the providers with options are %s",
                        *option, policy_describe(~(1U << PROVIDER_SHM), known, sizeof known));
    return check_installed(policy_providers(settings));
}

unsigned policy_providers(const struct settings *settings)
{
    unsigned providers = 0;
    for (enum provider_id id = 0; id < PROVIDER_COUNT; id++)
        if (text_list_allows(settings->providers, provider_names[id]))
            providers |= 1U << id;
    return providers;
}

unsigned policy_next(unsigned from, unsigned providers, unsigned fabrics)
{
    for (; from < CHOICE_COUNT; from++)
        if (providers & 1U << policy_choices[from].provider && fabrics & 1U << policy_choices[from].fabric)
            return from;
    return CHOICE_COUNT;
}

static int compare_names(const void *a, const void *b)
{
    return strverscmp(((const struct provider_device *)a)->name, ((const struct provider_device *)b)->name);
}

int policy_list_devices(enum provider_id provider, struct device_list *list)
{
    const struct module *module;
    int status = module_load(provider_names[provider], &module);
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

const char *policy_describe(unsigned providers, char *text, size_t room)
{
    text[0] = '\0';
    for (enum provider_id id = 0; id < PROVIDER_COUNT; id++)
        if (providers & 1U << id)
            text_append(text, room, ", ", "%s", provider_names[id]);
    return text;
}
