/* The network devices that UCX can use. They come from its transport layer, which opens no listener. */
#include "../common/guest.h"
#include "ucx.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef bool visitor(const struct transport *transport, void *context);

#define IBV_FORK_UNNEEDED 2 /* from libibverbs, which a provider is built without */

static bool fork_is_safe;

/* UCX has loaded libibverbs by now, if it can use an RDMA device. */
static void ask_libibverbs(void)
{
    int (*fork_status)(void);
    void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD);
    fork_is_safe = library && (*(void **)&fork_status = dlsym(library, "ibv_is_fork_initialized")) &&
                   fork_status() == IBV_FORK_UNNEEDED;
}

bool ucx_fork_is_safe(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, ask_libibverbs);
    return fork_is_safe;
}

/* rc_gda serves GPU kernels, and lists each NIC again for each GPU, as in cuda0-mlx5_0:1. */
static bool is_nic(const uct_tl_resource_desc_t *resource)
{
    return resource->dev_type == UCT_DEVICE_TYPE_NET && strcmp(resource->tl_name, "rc_gda") != 0;
}

static bool find_in_domain(struct transport *transport, const char *name, visitor *visit, void *context)
{
    uct_md_config_t *config;
    if (uct_md_config_read(transport->component, NULL, NULL, &config) != UCS_OK)
        return false;
    if (strcmp(transport->component_name, "ib") == 0 && ucx_fork_is_safe() && !ucx_user_sets("IB_FORK_INIT"))
        uct_config_modify(config, "FORK_INIT", "no"); /* later versions check for themselves */
    ucx_refuse_hooks(NULL);
    ucs_status_t status = uct_md_open(transport->component, name, config, &transport->domain);
    ucx_allow_hooks();
    uct_config_release(config);
    if (status != UCS_OK)
        return false;

    bool found = false;
    uct_tl_resource_desc_t *resources;
    unsigned count;
    if (uct_md_query_tl_resources(transport->domain, &resources, &count) == UCS_OK) {
        for (unsigned i = 0; i < count && !found; i++) {
            transport->resource = &resources[i];
            found = is_nic(&resources[i]) && visit(transport, context);
        }
        uct_release_tl_resource_list(resources);
    }
    uct_md_close(transport->domain);
    return found;
}

static bool may_have(const struct transport *transport, const char *domain, const char *device)
{
    return !device || strcmp(transport->component_name, "ib") != 0 ||
           (strlen(domain) == strcspn(device, ":") && strncmp(domain, device, strlen(domain)) == 0);
}

static bool find_in_component(uct_component_h component, const char *device, visitor *visit, void *context)
{
    uct_component_attr_t about = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
    if (uct_component_query(component, &about) != UCS_OK ||
        (strcmp(about.name, "tcp") != 0 && strcmp(about.name, "ib") != 0))
        return false;
    about.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
    if (uct_component_query(component, &about) != UCS_OK || about.md_resource_count == 0)
        return false;

    bool found = false;
    about.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    uct_md_resource_desc_t domains[about.md_resource_count];
    about.md_resources = domains;
    if (uct_component_query(component, &about) == UCS_OK) {
        struct transport transport = {.component = component, .component_name = about.name};
        for (unsigned i = 0; i < about.md_resource_count && !found; i++)
            found = may_have(&transport, domains[i].md_name, device) &&
                    find_in_domain(&transport, about.md_resources[i].md_name, visit, context);
    }
    return found;
}

bool ucx_find_transport(const char *device, visitor *visit, void *context)
{
    bool found = false;
    uct_component_h *components;
    unsigned count;
    sigset_t mask = guest_block_signals();
    if (uct_query_components(&components, &count) == UCS_OK) {
        for (unsigned i = 0; i < count && !found; i++)
            found = find_in_component(components[i], device, visit, context);
        uct_release_component_list(components);
    }
    guest_restore_signals(&mask);
    return found;
}

/* A port sets NET_DEVICES itself, so the user's list has to be applied here. */
static bool user_allows(const char *name)
{
    const char *list = getenv("UCX_NET_DEVICES");
    if (!list || strcmp(list, "all") == 0)
        return true;
    bool negated = *list == '^';
    for (const char *item = list + negated; *item; item += *item == ',') {
        size_t length = strcspn(item, ",");
        if (strncmp(item, name, length) == 0 && (name[length] == '\0' || name[length] == ':'))
            return !negated;
        item += length;
    }
    return negated;
}

static bool runs_on_ethernet(const char *device, const char *port)
{
    char path[256], layer[16] = "";
    snprintf(path, sizeof path, "/sys/class/infiniband/%s/ports/%s/link_layer", device, port);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool ethernet = fgets(layer, sizeof layer, file) && strncmp(layer, "Ethernet", 8) == 0;
    fclose(file);
    return ethernet;
}

static struct provider_device describe(const uct_tl_resource_desc_t *resource)
{
    struct provider_device device = {.fabric = FABRIC_TCP};
    snprintf(device.name, sizeof device.name, "%s", resource->dev_name);
    if (strcmp(resource->tl_name, "tcp") == 0)
        return device;

    char *port = strrchr(device.name, ':');
    if (port)
        *port++ = '\0';
    if (strcmp(resource->tl_name, "srd") == 0)
        device.fabric = FABRIC_EFA;
    else
        device.fabric = port && runs_on_ethernet(device.name, port) ? FABRIC_ROCE : FABRIC_INFINIBAND;
    return device;
}

struct listing {
    struct provider_device *devices;
    size_t count, room;
};

static bool add_device(const struct transport *transport, void *context)
{
    struct listing *listing = context;
    if (!user_allows(transport->resource->dev_name))
        return false;
    struct provider_device device = describe(transport->resource);
    for (size_t i = 0; i < listing->count; i++) {
        if (strcmp(listing->devices[i].name, device.name) != 0)
            continue;
        if (device.fabric == FABRIC_EFA) /* its UD transport looks like InfiniBand's */
            listing->devices[i].fabric = FABRIC_EFA;
        return false;
    }
    if (listing->count < listing->room)
        listing->devices[listing->count++] = device;
    return false;
}

int ucx_devices(struct provider_device *devices, size_t room)
{
    struct listing listing = {.devices = devices, .room = room};
    int status = ucx_check_not_forked();
    if (status)
        return status;
    ucx_find_transport(NULL, add_device, &listing);
    return (int)listing.count;
}

struct naming {
    const struct provider_device *device;
    char *name;
};

static bool name_device(const struct transport *transport, void *context)
{
    struct naming *naming = context;
    if (!user_allows(transport->resource->dev_name) ||
        strcmp(describe(transport->resource).name, naming->device->name) != 0)
        return false;
    memcpy(naming->name, transport->resource->dev_name, UCT_DEVICE_NAME_MAX);
    return true;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): name_device writes it */
int ucx_device_name(const struct provider_device *device, char name[UCT_DEVICE_NAME_MAX])
{
    if (!ucx_find_transport(device->name, name_device, &(struct naming){device, name}))
        return ucx_services->fail(-ENODEV, "UCX has no device \"%s\", or UCX_NET_DEVICES excludes it",
                                  device->name);
    return 0;
}
