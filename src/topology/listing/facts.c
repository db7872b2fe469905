/* The rest of what xfer_info shows: providers, unused devices and settings. */
#include "base/error.h"
#include "base/text.h"
#include "memory/kind/kinds.h"
#include "module/loader.h"
#include "topology/listing/inventory.h"

static void report_topology(const struct fact_visitor *visitor, const struct inventory *inventory)
{
    const struct topo *topo = inventory->topo;
    char name[LOCATION_NAME_MAX];
    for (size_t location = 0; location < topo_location_count(topo); location++)
        report_fact(visitor, location < topo->gpu_count ? "gpu" : "node",
                    inventory_location_name(inventory, location, name), "", "");
    for (size_t i = 0; i < topo->nic_count; i++)
        if (inventory->usages[i].unused)
            report_fact(visitor, "unused", topo->nics[i].name, fabric_name(topo->nics[i].fabric),
                        inventory->usages[i].unused);
}

static void report_module(const struct fact_visitor *visitor, const char *name)
{
    const struct module *module;
    char path[PATH_MAX];
    if (module_load(name, &module) == 0 && module_locate(name, path) == 0)
        report_fact(visitor, "module", name, "loaded", path);
    else
        report_fact(visitor, "module", name, "skipped", xfer_error());
}

static void report_modules(const struct fact_visitor *visitor, const struct settings *settings)
{
    for (unsigned id = 0; id < PROVIDERS_MAX && *provider_name(id); id++) {
        if (!text_list_allows(settings->providers, provider_name(id)))
            report_fact(visitor, "module", provider_name(id), "skipped", "XFER_PROVIDERS excludes it");
        else if (known_providers.at[id].built_in)
            report_fact(visitor, "module", provider_name(id), "loaded", "built in");
        else
            report_module(visitor, provider_name(id));
    }
    for (xfer_memory kind = XFER_MEMORY_HOST + 1; kind < MEMORY_KINDS; kind++) {
        const char *name = memory_kinds[kind].name;
        if (!(settings->memory_kinds & 1U << kind))
            report_fact(visitor, "module", name, "skipped", "XFER_MEMORY_KINDS excludes it");
        else if (kind_load(kind))
            report_fact(visitor, "module", name, "skipped", xfer_error());
        else
            report_module(visitor, name);
    }
    report_module(visitor, "etcd");
    report_module(visitor, "pmix");
    report_module(visitor, "xml");
}

static void report_settings(const struct fact_visitor *visitor, const struct settings *settings)
{
    static const char *const origins[] = {
        [ORIGIN_DEFAULT] = "default", [ORIGIN_ENVIRONMENT] = "environment", [ORIGIN_CONFIG] = "config"};
    for (const struct setting_source *source = settings->sources; source < settings->sources + SETTING_COUNT;
         source++)
        report_fact(visitor, "setting", source->variable, source->text, origins[source->origin]);
}

int xfer_list_facts(const xfer_config *config, const char *topology,
                    void (*visit)(void *context, const xfer_fact *fact), void *context)
{
    struct inventory *inventory;
    int status = visit ? inventory_open(config, topology, &inventory)
                       : fail(-EINVAL, "%s: the visitor is NULL", __func__);
    if (status)
        return status;
    const struct fact_visitor visitor = {visit, context};
    report_topology(&visitor, inventory);
    report_modules(&visitor, &inventory->settings);
    text_drop_password(inventory->settings.sources[SETTING_DIRECTORY].text);
    report_settings(&visitor, &inventory->settings);
    report_limits(&visitor);
    inventory_close(inventory);
    return 0;
}
