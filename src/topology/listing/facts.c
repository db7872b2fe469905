/* Why things are as they are: the rest of what xfer_info shows. */
#include "base/error.h"
#include "base/text.h"
#include "memory/kind/gpu.h"
#include "module/loader.h"
#include "topology/listing/inventory.h"

static void tell_topology(const struct fact_visitor *visitor, const struct survey *survey)
{
    const struct topo *topo = survey->topo;
    char name[LOCATION_NAME_MAX];
    for (size_t location = 0; location < topo_location_count(topo); location++)
        tell_fact(visitor, location < topo->gpu_count ? "gpu" : "node",
                  survey_location_name(survey, location, name), "", "");
    for (size_t i = 0; i < topo->nic_count; i++)
        if (survey->verdicts[i].unused)
            tell_fact(visitor, "unused", topo->nics[i].name, fabric_name(topo->nics[i].fabric),
                      survey->verdicts[i].unused);
}

static void tell_module(const struct fact_visitor *visitor, const char *name)
{
    const struct module *module;
    char path[PATH_MAX];
    if (module_load(name, &module) == 0 && module_locate(name, path) == 0)
        tell_fact(visitor, "module", name, "loaded", path);
    else
        tell_fact(visitor, "module", name, "skipped", xfer_error());
}

static void tell_modules(const struct fact_visitor *visitor, const struct settings *settings)
{
    for (unsigned id = 0; id < PROVIDERS_MAX && *provider_name(id); id++) {
        if (!text_list_allows(settings->providers, provider_name(id)))
            tell_fact(visitor, "module", provider_name(id), "skipped", "XFER_PROVIDERS excludes it");
        else if (known_providers.at[id].built_in)
            tell_fact(visitor, "module", provider_name(id), "loaded", "built in");
        else
            tell_module(visitor, provider_name(id));
    }
    struct gpus gpus = {0};
    gpus_open(&gpus);
    if (gpus_require(&gpus) == 0)
        tell_module(visitor, "cuda");
    else
        tell_fact(visitor, "module", "cuda", "skipped", xfer_error());
    tell_module(visitor, "etcd");
    tell_module(visitor, "pmix");
}

static void tell_settings(const struct fact_visitor *visitor, const struct settings *settings)
{
    static const char *const origins[] = {
        [ORIGIN_DEFAULT] = "default", [ORIGIN_ENVIRONMENT] = "environment", [ORIGIN_CONFIG] = "config"};
    for (const struct setting_source *source = settings->sources; source < settings->sources + SETTING_COUNT;
         source++)
        tell_fact(visitor, "setting", source->variable, source->text, origins[source->origin]);
}

int xfer_list_facts(const xfer_config *config, const char *topology,
                    void (*visit)(void *context, const xfer_fact *fact), void *context)
{
    struct survey *survey;
    int status =
        visit ? survey_open(config, topology, &survey) : fail(-EINVAL, "%s: the visitor is NULL", __func__);
    if (status)
        return status;
    const struct fact_visitor visitor = {visit, context};
    tell_topology(&visitor, survey);
    tell_modules(&visitor, &survey->settings);
    tell_settings(&visitor, &survey->settings);
    tell_limits(&visitor);
    survey_close(survey);
    return 0;
}
