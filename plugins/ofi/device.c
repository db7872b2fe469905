/* Which libfabric provider serves which device. */
#include "../common/guest.h"
#include "../common/option.h"
#include "ofi.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#define QUEUE_PAIR_SPEED 200000000000U /* bits a second */
/* A private flag of fi_getinfo, which is the same from libfabric 1.17 to 2.6. */
#define HIDDEN_PROVIDERS_TOO ((uint64_t)1 << 60)

/* Best first. They are asked for by name, so that xfer's own libfabric provider is never called. */
static const struct candidate {
    const char *name;
    enum fabric fabric;
} candidates[] = {
    {"efa", FABRIC_EFA}, {"cxi", FABRIC_SLINGSHOT}, {"verbs", FABRIC_INFINIBAND},
    {"net", FABRIC_TCP}, {"tcp", FABRIC_TCP},       {"tcp;ofi_rxm", FABRIC_TCP},
};
#define CANDIDATES (sizeof candidates / sizeof *candidates)

/* efa uses the NIC's RDMA unasked from 1.18, and takes a dma-buf from 1.20. The structs are those of 1.17. */
static uint32_t api_version(void)
{
    return fi_version() < FI_VERSION(1, 20) ? fi_version() : FI_VERSION(1, 20);
}

/* MPICH chooses its provider by FI_PROVIDER alone. If that is xfer's own, it is not meant to hide the ones
 * that carry xfer's data. RxM cannot be reached even so, since it looks for its core provider again. */
static uint64_t flags_to_find(const struct candidate *candidate)
{
    const char *filter = getenv("FI_PROVIDER");
    return filter && strcasecmp(filter, "xfer") == 0 && !strchr(candidate->name, ';') ? HIDDEN_PROVIDERS_TOO
                                                                                      : 0;
}

/* On a NIC each posted receive pins a whole packet, and many are posted. */
size_t ofi_packet_max(enum fabric fabric)
{
    return fabric == FABRIC_TCP ? LARGE_PACKET : PACKET_FOR(64 * 1024);
}

/* Offers every mode that the code here can obey. Returns NULL if nothing matches. */
static struct fi_info *query(const struct candidate *candidate, const char *ip, bool gpu)
{
    struct fi_info *hints = fi_allocinfo(), *list = NULL;
    if (!hints)
        return NULL;
    bool verbs = candidate->fabric == FABRIC_INFINIBAND;
    hints->caps = FI_MSG | FI_RMA | (gpu ? FI_HMEM : 0);
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->ep_attr->type = verbs ? FI_EP_MSG : FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                  FI_MR_ENDPOINT | (gpu ? FI_MR_HMEM : 0);
    /* RxM takes the completion level of its short sends from here, and not from the flags of each.
     * With verbs this leaves out iWARP, as it must: there a send or a write completes once it has left the
     * buffer and not once it has arrived, and a packet that finds no receive ends the connection. */
    if (verbs || strstr(candidate->name, ";ofi_rxm"))
        hints->tx_attr->op_flags = FI_TRANSMIT_COMPLETE;
    hints->fabric_attr->prov_name = (char *)candidate->name;

    sigset_t mask = guest_block_signals();
    if (fi_getinfo(api_version(), ip, NULL, flags_to_find(candidate) | (ip ? FI_SOURCE | FI_NUMERICHOST : 0),
                   hints, &list))
        list = NULL;
    guest_restore_signals(&mask);
    hints->fabric_attr->prov_name = NULL;
    fi_freeinfo(hints);
    return list;
}

static bool cut_suffix(char *name, const char *suffix)
{
    size_t length = strlen(name), suffix_length = strlen(suffix);
    if (length <= suffix_length || strcmp(name + length - suffix_length, suffix) != 0)
        return false;
    name[length - suffix_length] = '\0';
    return true;
}

/* False for an entry that is of no use: a query also returns layered providers and variants of a device. */
static bool describe(const struct candidate *candidate, const struct fi_info *info,
                     struct provider_device *device)
{
    if (strcmp(info->fabric_attr->prov_name, candidate->name) != 0 || !info->domain_attr->name ||
        info->ep_attr->max_msg_size < ofi_packet_max(candidate->fabric) ||
        (info->fabric_attr->name && strcmp(info->fabric_attr->name, "efa-direct") == 0))
        return false;

    *device = (struct provider_device){.fabric = candidate->fabric};
    snprintf(device->name, sizeof device->name, "%s", info->domain_attr->name);
    if (candidate->fabric == FABRIC_EFA)
        cut_suffix(device->name, "-rdm");
    if (candidate->fabric != FABRIC_INFINIBAND)
        return true;

    const struct fi_link_attr *link = info->nic ? info->nic->link_attr : NULL;
    if (link && link->network_type && strcmp(link->network_type, "Ethernet") == 0)
        device->fabric = FABRIC_ROCE;
    return !cut_suffix(device->name, "-xrc") && !(link && link->state == FI_LINK_DOWN);
}

static bool listed(const struct provider_device *devices, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(devices[i].name, name) == 0)
            return true;
    return false;
}

int ofi_devices(struct provider_device *devices, size_t room)
{
    size_t count = 0;
    for (size_t i = 0; i < CANDIDATES; i++) {
        struct fi_info *list = query(&candidates[i], NULL, false);
        for (struct fi_info *info = list; info && count < room; info = info->next)
            if (describe(&candidates[i], info, &devices[count]) &&
                !listed(devices, count, devices[count].name))
                count++;
        fi_freeinfo(list);
    }
    return (int)count;
}

/* A semicolon would end the option, so "rxm" names "tcp;ofi_rxm". */
static bool is_named(const struct candidate *candidate, const char *name)
{
    if (strcasecmp(name, "rxm") == 0)
        name = "tcp;ofi_rxm";
    size_t length = strlen(name);
    return strncasecmp(candidate->name, name, length) == 0 &&
           (candidate->name[length] == '\0' || candidate->name[length] == ';');
}

static int check_provider(const char *name)
{
    for (size_t i = 0; i < CANDIDATES; i++)
        if (is_named(&candidates[i], name))
            return 0;
    return ofi_services->fail(-EINVAL,
                              "libfabric's provider \"%s\" is not supported: choose efa, cxi, verbs, "
                              "net, tcp or rxm",
                              name);
}

static int read_queue_pairs(const char *text, unsigned *count)
{
    *count = (unsigned)(*text - '0');
    return *count >= 1 && *count <= QUEUE_PAIRS_MAX && !text[1]
               ? 0
               : ofi_services->fail(-EINVAL, "ofi's queue_pairs is \"%s\": use 1 to %d", text,
                                    QUEUE_PAIRS_MAX);
}

static int read_options(const char *const *options, struct provider_option *provider, unsigned *queue_pairs)
{
    int status = 0;
    for (; options && *options && !status; options++) {
        struct provider_option option;
        bool parsed = option_parse(*options, &option);
        if (parsed && strcmp(option.name, "PROVIDER") == 0) {
            *provider = option;
            status = check_provider(option.value);
        } else if (parsed && strcmp(option.name, "QUEUE_PAIRS") == 0) {
            status = read_queue_pairs(option.value, queue_pairs);
        } else {
            status = ofi_services->fail(
                -EINVAL,
                "\"%s\" is not an option of ofi, which takes only provider=NAME and queue_pairs=COUNT",
                *options);
        }
    }
    return status;
}

/* One for each 200 Gb/s, since reads on a single one stop at about 300. */
static unsigned queue_pairs_to_fill(const struct fi_info *info)
{
    size_t speed = info->nic && info->nic->link_attr ? info->nic->link_attr->speed : 0;
    return (unsigned)MAX(1, MIN(QUEUE_PAIRS_MAX, speed / QUEUE_PAIR_SPEED));
}

static struct fi_info *find(const struct candidate *candidate, const struct provider_config *config, bool gpu)
{
    const char *ip = candidate->fabric == FABRIC_TCP ? config->ip : NULL;
    struct fi_info *list = query(candidate, ip, gpu), *found = NULL;
    struct provider_device device;
    /* An address pins the interface by itself, and libfabric has no name for some, such as 127.0.0.2. */
    for (struct fi_info *info = list; info && !found; info = info->next)
        if (describe(candidate, info, &device) && (ip || strcmp(device.name, config->device.name) == 0))
            found = fi_dupinfo(info);
    fi_freeinfo(list);
    return found;
}

int ofi_choose(const struct provider_config *config, struct fi_info **chosen, unsigned *queue_pairs)
{
    struct provider_option provider = {0};
    unsigned wanted = 0;
    int status = read_options(config->options, &provider, &wanted);
    if (status)
        return status;

    enum fabric fabric = config->device.fabric == FABRIC_ROCE ? FABRIC_INFINIBAND : config->device.fabric;
    for (size_t i = 0; i < CANDIDATES; i++) {
        const struct candidate *candidate = &candidates[i];
        if (candidate->fabric != fabric || (*provider.value && !is_named(candidate, provider.value)))
            continue;
        *chosen = fabric == FABRIC_TCP ? NULL : find(candidate, config, true);
        if (!*chosen)
            *chosen = find(candidate, config, false);
        if (!*chosen)
            continue;
        /* efa and cxi have no connections, and their NICs spread the load by themselves. */
        *queue_pairs = fabric != FABRIC_INFINIBAND ? 1 : wanted ? wanted : queue_pairs_to_fill(*chosen);
        return 0;
    }
    return ofi_services->fail(-ENODEV, "libfabric has no provider%s%s for %s, or FI_PROVIDER excludes it",
                              *provider.value ? " " : "", provider.value, config->device.name);
}
