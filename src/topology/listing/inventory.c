#include "topology/listing/inventory.h"
#include "base/error.h"
#include "base/process.h"
#include "base/sized.h"
#include "base/text.h"
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool has_address(const struct survey *survey, const char *interface)
{
    for (size_t i = 0; i < survey->interfaces.count; i++)
        if (strcmp(survey->interfaces.at[i].name, interface) == 0)
            return true;
    return false;
}

/* A provider is loaded only once a device needs it. */
static bool carries(struct survey *survey, struct choice choice, const char *name)
{
    struct device_list *list = &survey->lists[choice.provider];
    if (!survey->listed[choice.provider] && policy_list_devices(choice.provider, list) != 0)
        log_line(&survey->settings.log, XFER_LOG_INFO, "skipping %s: %s", provider_name(choice.provider),
                 xfer_error());
    survey->listed[choice.provider] = true;
    for (size_t i = 0; i < list->count; i++)
        if (list->at[i].fabric == choice.fabric && strcmp(list->at[i].name, name) == 0)
            return true;
    return false;
}

static struct verdict judge_as(struct survey *survey, const char *name, enum fabric fabric)
{
    struct provider_set providers = policy_providers(&survey->settings);
    struct choices choices;
    policy_agree(&providers, &providers, 1U << fabric, &choices);
    if (survey->live && !text_list_allows(survey->settings.devices, name))
        return (struct verdict){.unused = "XFER_DEVICES excludes it"};
    if (survey->live && fabric == FABRIC_TCP && !has_address(survey, name))
        return (struct verdict){.unused = "it is down, or has no IP address"};
    for (unsigned i = 0; i < choices.count; i++)
        if (!survey->live || carries(survey, choices.at[i], name))
            return (struct verdict){NULL, name, choices.at[i]};
    return (struct verdict){.unused = "no provider that is installed and allowed (XFER_PROVIDERS) finds it"};
}

static struct verdict judge(struct survey *survey, const struct topo_nic *nic)
{
    struct verdict verdict = survey->live && nic->class == NIC_DOWN
                                 ? (struct verdict){.unused = "none of its ports is active"}
                                 : judge_as(survey, nic->name, nic->fabric);
    if (!verdict.unused || nic->fabric == FABRIC_TCP || !*nic->interface)
        return verdict;
    struct verdict over_tcp = judge_as(survey, nic->interface, FABRIC_TCP);
    return over_tcp.unused ? verdict : over_tcp;
}

static int look_around(struct survey *survey, const char *topology)
{
    const struct settings *settings = &survey->settings;
    int status = policy_check(settings);
    survey->live = !topology;
    if (!status && survey->live && !(status = devices_check(settings)))
        status = devices_interfaces(settings, &survey->interfaces);
    if (status || (status = topo_load(topology, &survey->topo)))
        return status;
    survey->verdicts = calloc(survey->topo->nic_count + 1, sizeof *survey->verdicts);
    if (!survey->verdicts)
        return fail_memory();
    for (size_t i = 0; i < survey->topo->nic_count; i++)
        survey->verdicts[i] = judge(survey, &survey->topo->nics[i]);
    return 0;
}

int survey_open(const xfer_config *given, const char *topology, struct survey **opened)
{
    xfer_config config;
    int status = sized_read(&config, sizeof config, given, "xfer_config");
    if (status)
        return status;
    process_init();
    if (sodium_init() < 0)
        return fail(-EIO, "libsodium cannot start");
    struct survey *survey = calloc(1, sizeof *survey);
    status = survey ? settings_read(&survey->settings, &config) : fail_memory();
    if (status) {
        free(survey);
        return status;
    }
    status = look_around(survey, topology);
    if (status)
        survey_close(survey);
    else
        *opened = survey;
    return status;
}

void survey_close(struct survey *survey)
{
    settings_free(&survey->settings);
    topo_free(survey->topo);
    free(survey->verdicts);
    free(survey);
}

const char *survey_location_name(const struct survey *survey, size_t location, char name[LOCATION_NAME_MAX])
{
    const struct topo *topo = survey->topo;
    if (location < topo->gpu_count)
        return topo->gpus[location].pci;
    snprintf(name, LOCATION_NAME_MAX, "node%u", topo->nodes[location - topo->gpu_count].id);
    return name;
}
