#include "topology/listing/inventory.h"
#include "base/error.h"
#include "base/sized.h"
#include "base/text.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool has_address(const struct inventory *inventory, const char *interface)
{
    for (size_t i = 0; i < inventory->interfaces.count; i++)
        if (strcmp(inventory->interfaces.at[i].name, interface) == 0)
            return true;
    return false;
}

/* A provider is loaded only once a device needs it. */
static bool carries(struct inventory *inventory, struct choice choice, const char *name)
{
    struct device_list *list = &inventory->lists[choice.provider];
    if (!inventory->listed[choice.provider] && policy_list_devices(choice.provider, list) != 0)
        log_line(&inventory->settings.log, XFER_LOG_INFO, "skipping %s: %s", provider_name(choice.provider),
                 xfer_error());
    inventory->listed[choice.provider] = true;
    for (size_t i = 0; i < list->count; i++)
        if (list->at[i].fabric == choice.fabric && strcmp(list->at[i].name, name) == 0)
            return true;
    return false;
}

static struct usage usage_as(struct inventory *inventory, const char *name, enum fabric fabric)
{
    struct provider_set providers = policy_providers(&inventory->settings);
    struct choices choices;
    policy_agree(&providers, &providers, 1U << fabric, &choices);
    if (inventory->live && !text_list_allows(inventory->settings.devices, name))
        return (struct usage){.unused = "XFER_DEVICES excludes it"};
    if (inventory->live && fabric == FABRIC_TCP && !has_address(inventory, name))
        return (struct usage){.unused = "it is down, or has no IP address"};
    for (unsigned i = 0; i < choices.count; i++)
        if (!inventory->live || provider_is_on_streams(choices.at[i].provider) ||
            carries(inventory, choices.at[i], name))
            return (struct usage){NULL, name, choices.at[i]};
    return (struct usage){.unused = "no provider that is installed and allowed (XFER_PROVIDERS) finds it"};
}

static struct usage usage_of(struct inventory *inventory, const struct topo_nic *nic)
{
    struct usage usage = inventory->live && nic->class == NIC_DOWN
                             ? (struct usage){.unused = "none of its ports is active"}
                             : usage_as(inventory, nic->name, nic->fabric);
    if (!usage.unused || nic->fabric == FABRIC_TCP || !*nic->interface)
        return usage;
    struct usage over_tcp = usage_as(inventory, nic->interface, FABRIC_TCP);
    return over_tcp.unused ? usage : over_tcp;
}

static int take_inventory(struct inventory *inventory, const char *topology)
{
    const struct settings *settings = &inventory->settings;
    int status = policy_check(settings);
    inventory->live = !topology;
    if (!status && inventory->live && !(status = devices_check(settings)))
        status = devices_interfaces(settings, &inventory->interfaces);
    if (!status)
        status =
            topology ? topo_load(topology, &inventory->topo) : topo_load_here(settings, &inventory->topo);
    if (status)
        return status;
    inventory->usages = calloc(inventory->topo->nic_count + 1, sizeof *inventory->usages);
    if (!inventory->usages)
        return fail_memory();
    for (size_t i = 0; i < inventory->topo->nic_count; i++)
        inventory->usages[i] = usage_of(inventory, &inventory->topo->nics[i]);
    return 0;
}

int inventory_open(const xfer_config *given, const char *topology, struct inventory **opened)
{
    struct inventory *inventory = *opened = calloc(1, sizeof *inventory);
    if (!inventory)
        return fail_memory();
    xfer_config config;
    int status = sized_read(&config, sizeof config, given, "xfer_config");
    if (!status)
        status = settings_read(&inventory->settings, &config);
    if (!status)
        status = take_inventory(inventory, topology);
    if (status)
        inventory_close(inventory);
    return status;
}

void inventory_close(struct inventory *inventory)
{
    settings_free(&inventory->settings);
    topo_free(inventory->topo);
    free(inventory->usages);
    free(inventory);
}

const char *inventory_location_name(const struct inventory *inventory, size_t location,
                                    char name[LOCATION_NAME_MAX])
{
    const struct topo *topo = inventory->topo;
    if (location < topo->gpu_count)
        return topo->gpus[location].pci;
    snprintf(name, LOCATION_NAME_MAX, "node%u", topo->nodes[location - topo->gpu_count].id);
    return name;
}
