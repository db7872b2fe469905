/* Which NICs NCCL gets, and how their agents are configured. */
#include "devices.h"
#include "report.h"
#include "site.h"
#include <glob.h>
#include <ifaddrs.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What NCCL itself assumes of a device that states no speed. */
#define UNKNOWN_SPEED_MBPS 10000
/* What Amazon's own plugin reports for most hosts. NCCL chooses between rings and trees by it. */
#define EFA_LATENCY_US 75
/* The second PCI function through which a NIC on Grace reaches the GPU. Its driver has had both names. */
#define DATA_DIRECT_FUNCTIONS "/sys/bus/pci/drivers/{mlx5_ib,mlx5_dd}/*:*"

struct discovery {
    struct device *devices;
    int count;
    bool has_gpus, native_forced, native_forbidden, devices_given, too_long;
    char require[64], options[OPTIONS_SIZE], interfaces[NAMES_SIZE];
};

static void note_fact(void *context, const xfer_fact *fact)
{
    struct discovery *found = context;
    if (strcmp(fact->kind, "module") == 0 &&
        strcmp(fact->name, site_gpu_memory() == XFER_MEMORY_ROCM ? "rocm" : "cuda") == 0)
        found->has_gpus = strcmp(fact->value, "loaded") == 0;
    if (strcmp(fact->kind, "setting") != 0 || strcmp(fact->note, "default") == 0)
        return;
    if (strcmp(fact->name, "XFER_RMA") == 0) {
        found->native_forced = strcasecmp(fact->value, "native") == 0;
        found->native_forbidden = strcasecmp(fact->value, "served") == 0;
    }
    if (strcmp(fact->name, "XFER_REQUIRE") == 0 && strcasecmp(fact->value, "none") != 0)
        found->too_long |= !list_add(found->require, sizeof found->require, ',', fact->value);
    if (strcmp(fact->name, "XFER_PROVIDER_OPTIONS") == 0)
        found->too_long |= !list_add(found->options, sizeof found->options, ';', fact->value);
    found->devices_given |= strcmp(fact->name, "XFER_DEVICES") == 0;
}

static struct device *add(struct discovery *found, const char *name, const char *fabric)
{
    struct device *device = &found->devices[found->count++];
    *device = (struct device){.speed_mbps = UNKNOWN_SPEED_MBPS,
                              .pointer_kinds = NCCL_POINTER_HOST,
                              .one_sided = found->native_forced};
    snprintf(device->name, sizeof device->name, "%s", name);
    snprintf(device->fabric, sizeof device->fabric, "%s", fabric);
    return device;
}

static void note_device(void *context, const xfer_device *nic)
{
    struct discovery *found = context;
    if (nic->near || found->count == DEVICES_MAX)
        return;
    struct device *device = add(found, nic->name, nic->fabric);
    snprintf(device->nics, sizeof device->nics, "%s", nic->name);
    snprintf(device->provider, sizeof device->provider, "%s", nic->provider);
    if (*nic->pci)
        snprintf(device->pci_path, sizeof device->pci_path, "%s", nic->sysfs_path);
    if (nic->speed_mbps)
        device->speed_mbps = (int)nic->speed_mbps;
    if (strcmp(nic->fabric, "EFA") == 0)
        device->latency_us = EFA_LATENCY_US;
    device->guid = nic->guid;
    device->tier = nic->tier;
    device->rdma = nic->rdma;
    device->one_sided |= nic->rdma && !found->native_forbidden;
    if (!nic->rdma && strcmp(nic->name, "lo") != 0)
        list_add(found->interfaces, sizeof found->interfaces, ',', nic->name);
}

static const char *filter_in(const struct discovery *found, const char *variable)
{
    return found->devices_given ? NULL : site_text(variable);
}

static void warn_of_filter(const char *variable)
{
    report_error(NCCL_SUCCESS, "%s=%s leaves no device, and is ignored", variable, site_text(variable));
}

static bool passes(const struct device *device, bool rdma, const char *filter)
{
    return device->rdma == rdma && (!filter || site_list_allows(filter, device->name, rdma ? 1 : -1));
}

/* Keeps only the best tier of those that pass the site's filter. NCCL assumes that any device can reach any
 * other, so it would otherwise pair loopback with InfiniBand. */
static void choose(struct discovery *found)
{
    struct device *devices = found->devices, *end = devices + found->count, *best = devices;
    bool rdma = devices->rdma;
    const char *variable = rdma ? "NCCL_IB_HCA" : "NCCL_SOCKET_IFNAME", *filter = filter_in(found, variable);
    while (best < end && !passes(best, rdma, filter))
        best++;
    if (best == end) {
        warn_of_filter(variable);
        filter = NULL;
        best = devices;
    }
    unsigned tier = best->tier;
    found->count = 0;
    for (const struct device *device = best; device < end && found->count < DEVICES_MAX / 2; device++)
        if (device->tier == tier && passes(device, rdma, filter))
            memmove(&devices[found->count++], device, sizeof *device);
}

static bool is_reachable(const struct sockaddr *address)
{
    const struct sockaddr_in6 *v6 = (const void *)address;
    return address && (address->sa_family == AF_INET ||
                       (address->sa_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr)));
}

static bool list_has(const char *list, const char *name)
{
    char exact[NAMES_SIZE + 1];
    snprintf(exact, sizeof exact, "=%s", list);
    return *list && site_list_allows(exact, name, -1);
}

/* Beside RDMA NICs, NCCL_SOCKET_IFNAME names the interfaces for control sockets. It may name a NIC's own,
 * which xfer does not list. */
static void choose_interfaces(struct discovery *found)
{
    const char *filter = filter_in(found, "NCCL_SOCKET_IFNAME");
    char names[sizeof found->interfaces] = "";
    struct ifaddrs *entries;
    if (!filter || getifaddrs(&entries) != 0)
        return;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        const char *name = entry->ifa_name;
        if (is_reachable(entry->ifa_addr) && !strchr(name, ':') && site_list_allows(filter, name, -1) &&
            !list_has(names, name))
            list_add(names, sizeof names, ',', name);
    }
    freeifaddrs(entries);
    if (*names)
        memcpy(found->interfaces, names, sizeof names);
    else
        warn_of_filter("NCCL_SOCKET_IFNAME");
}

static bool is_on(const struct device *device, const char *fabric)
{
    return strcmp(device->fabric, fabric) == 0;
}

static bool is_verbs(const struct device *device)
{
    return is_on(device, "InfiniBand") || is_on(device, "RoCE");
}

static bool is_ucx_on_verbs(const struct device *device)
{
    return is_verbs(device) && strcmp(device->provider, "ucx") == 0;
}

/* `name` is UCX's, without the prefix of its transport. */
static void translate(const struct discovery *found, struct device *device, const char *variable,
                      const char *name)
{
    long long value = site_number(variable);
    char option[64];
    if (value < 0 || strcasestr(found->options, name))
        return;
    snprintf(option, sizeof option, "ucx.IB_%s=%lld", name, value);
    list_add(device->options, sizeof device->options, ';', option);
    if (!is_ucx_on_verbs(device))
        report_error(NCCL_SUCCESS, "%s does not apply to %s, since only UCX can be told", variable,
                     device->name);
}

static void configure(struct discovery *found, struct device *device)
{
    if (is_verbs(device))
        translate(found, device, "NCCL_IB_TC", "TRAFFIC_CLASS");
    if (is_on(device, "RoCE"))
        translate(found, device, "NCCL_IB_GID_INDEX", "GID_INDEX");
    found->too_long |= !list_add(device->options, sizeof device->options, ';', found->options);
    memcpy(device->require, found->require, sizeof found->require);
    if (!device->rdma)
        return;
    /* An RDMA NIC may have no IP address, or one that only a bound socket can reach. So control sockets get
     * other interfaces too, which data must not take. */
    memcpy(device->interfaces, found->interfaces, sizeof found->interfaces);
    list_add(device->require, sizeof device->require, ',', "rdma");
}

/* Only a verbs NIC stores the 128 bytes of an LL128 line together. All ranks must make the same choice, so it
 * rests on settings and on the fabric, and not on what a registration gave. */
static bool keep_ll128_off(const struct discovery *found, const struct device *device)
{
    bool divided = is_ucx_on_verbs(device) && strcasestr(found->options, "MAX_RMA_RAILS");
    if (!device->rdma || (is_verbs(device) && !divided) || site_disables_ll128())
        return true;
    bool was_asked_for = site_enables_ll128();
    /* EFA does not promise LL's 8 bytes either. */
    if (!site_disable_ll128(is_on(device, "EFA") ? "Simple" : "^LL128"))
        return false;
    if (was_asked_for)
        report_error(NCCL_SUCCESS, "LL128 could give wrong results on %s, so NCCL_PROTO is now %s",
                     device->name, site_text("NCCL_PROTO"));
    else
        report_info("NCCL_PROTO is now %s, for %s", site_text("NCCL_PROTO"), device->name);
    return true;
}

static bool host_has_data_direct(void)
{
    glob_t functions;
    bool has = glob(DATA_DIRECT_FUNCTIONS, GLOB_BRACE, NULL, &functions) == 0;
    if (has)
        globfree(&functions);
    return has;
}

static void offer_gpu_memory(struct discovery *found, struct device *device)
{
    /* UCX divides a write among its queue pairs at any byte. */
    if (is_ucx_on_verbs(device) && !site_disables_ll128())
        found->too_long |= !list_add(device->options, sizeof device->options, ';', "ucx.MAX_RMA_RAILS=1");
    /* UCX does not accept a dma-buf from us. It exports its own. */
    device->pointer_kinds |=
        NCCL_POINTER_CUDA | (strcmp(device->provider, "ofi") == 0 ? NCCL_POINTER_DMABUF : 0);
    /* There data and its notice take different buses, which NCCL cannot tell from our PCI path. */
    device->force_flush = is_verbs(device) && host_has_data_direct();
}

static void number(struct device *devices, int index)
{
    struct device *device = &devices[index];
    device->fusion = (struct nccl_fusion_v12){1, {index}};
    device->guid = device->guid ? device->guid : (uint64_t)index;
    for (int i = 0; i <= index; i++)
        device->port += devices[i].guid == device->guid;
}

nccl_result discover(struct device *devices, int *count, bool marks_receives)
{
    const xfer_config config = {.size = sizeof config, .on_log = report_line};
    struct discovery found = {.devices = devices};
    int status = xfer_list_facts(&config, NULL, note_fact, &found);
    if (status || (status = xfer_list_devices(&config, NULL, note_device, &found)))
        return report_failure(status, "cannot list the devices");
    if (found.count)
        choose(&found);
    else
        add(&found, "shm", "this host only");
    if (devices->rdma)
        choose_interfaces(&found);
    for (int i = 0; i < found.count; i++)
        if (!keep_ll128_off(&found, &devices[i]))
            return report_no_memory();
    /* Before NCCL marked its receives, it chose LL128 for host memory only when told to. */
    bool unmarked_ll128 =
        marks_receives ? site_number("NCCL_NET_OPTIONAL_RECV_COMPLETION") == 0 && !site_disables_ll128()
                       : site_enables_ll128();
    for (struct device *device = devices; device < devices + found.count; device++) {
        number(devices, (int)(device - devices));
        configure(&found, device);
        device->orders_all = unmarked_ll128 || found.native_forced;
        if (found.has_gpus && device->one_sided && *device->nics && device_probe(device))
            offer_gpu_memory(&found, device);
    }
    if (found.too_long)
        return report_error(NCCL_INVALID_ARGUMENT, "XFER_REQUIRE or XFER_PROVIDER_OPTIONS is too long");
    *count = found.count;
    return NCCL_SUCCESS;
}
