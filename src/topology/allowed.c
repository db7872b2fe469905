#include "topology/allowed.h"
#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include <glob.h>
#include <ifaddrs.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define RDMA_DEVICES_MAX 128
#define SLINGSHOT_CLASS "/sys/class/cxi/"

struct rdma_devices {
    size_t count;
    struct provider_device at[RDMA_DEVICES_MAX];
};

enum fabric fabric_at(const char *folder)
{
    if (strncmp(folder, SLINGSHOT_CLASS, strlen(SLINGSHOT_CLASS)) == 0)
        return FABRIC_SLINGSHOT;
    char path[PATH_MAX], text[PATH_MAX] = "";
    snprintf(path, sizeof path, "%s/device/driver", folder);
    if (readlink(path, text, sizeof text - 1) > 0 && strcmp(basename(text), "efa") == 0)
        return FABRIC_EFA;
    file_text(text, sizeof text, "%s/ports/1/link_layer", folder);
    return strcmp(text, "Ethernet") == 0 ? FABRIC_ROCE : FABRIC_INFINIBAND;
}

static void find_rdma_devices(struct rdma_devices *devices)
{
    glob_t found;
    devices->count = 0;
    if (glob("/sys/class/{infiniband,cxi}/*", GLOB_BRACE, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc && i < RDMA_DEVICES_MAX; i++) {
        struct provider_device *device = &devices->at[devices->count++];
        snprintf(device->name, sizeof device->name, "%s", basename(found.gl_pathv[i]));
        device->fabric = fabric_at(found.gl_pathv[i]);
    }
    globfree(&found);
}

static bool exists(const char *name, const struct rdma_devices *rdma, const struct if_nameindex *interfaces)
{
    for (size_t i = 0; i < rdma->count; i++)
        if (strcasecmp(rdma->at[i].name, name) == 0)
            return true;
    for (; interfaces->if_name; interfaces++)
        if (strcasecmp(interfaces->if_name, name) == 0)
            return true;
    return false;
}

int devices_check(const struct settings *settings)
{
    if (!settings->devices)
        return 0;
    struct if_nameindex *interfaces = if_nameindex();
    if (!interfaces)
        return fail_errno("cannot list the network interfaces");
    struct rdma_devices rdma;
    find_rdma_devices(&rdma);
    char names[ERROR_MAX] = "";
    for (size_t i = 0; i < rdma.count; i++)
        text_append(names, sizeof names, ", ", "%s", rdma.at[i].name);
    for (const struct if_nameindex *interface = interfaces; interface->if_name; interface++)
        text_append(names, sizeof names, ", ", "%s", interface->if_name);

    bool any = false;
    for (char **name = settings->devices; *name; name++) {
        if (exists(*name, &rdma, interfaces))
            any = true;
        else
            log_line(&settings->log, XFER_LOG_WARN, "XFER_DEVICES names %s, but this host has %s", *name,
                     names);
    }
    if_freenameindex(interfaces);
    if (!any)
        return fail(-ENODEV, "XFER_DEVICES is \"%.200s\", but this host has %s",
                    settings->sources[SETTING_DEVICES].text, names);
    return 0;
}

unsigned devices_fabrics(const struct settings *settings)
{
    struct rdma_devices rdma;
    find_rdma_devices(&rdma);
    /* Any other name may be an interface, if only one that appears later. */
    bool tcp = !settings->devices;
    for (char **name = settings->devices; name && *name; name++)
        tcp |= !exists(*name, &rdma, &(struct if_nameindex){0});
    unsigned fabrics = (unsigned)tcp << FABRIC_TCP;
    for (size_t i = 0; i < rdma.count; i++)
        if (text_list_allows(settings->devices, rdma.at[i].name))
            fabrics |= 1U << rdma.at[i].fabric;
    return fabrics;
}

static bool is_allowed(char *const *names, const char *interface)
{
    if (text_list_allows(names, interface))
        return true;
    for (; *names; names++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "/sys/class/infiniband/%s/device/net/%s", *names, interface);
        if (access(path, F_OK) == 0)
            return true;
    }
    return false;
}

/* The interfaces of the default routes, or "". */
struct default_routes {
    char v4[IF_NAMESIZE], v6[IF_NAMESIZE];
};

/* `format` reads a line's interface, and then counts the characters only if the route is a default one. */
static void find_default_route(const char *path, const char *format, char name[IF_NAMESIZE])
{
    char line[256];
    int matched = 0;
    FILE *routes = fopen(path, "re");
    while (routes && !matched && fgets(line, sizeof line, routes))
        if (sscanf(line, format, name, &matched) != 1 || strcmp(name, "lo") == 0)
            matched = 0;
    if (routes)
        fclose(routes);
    if (!matched)
        name[0] = '\0';
}

enum preference {
    PREFER_DEFAULT_ROUTE,
    PREFER_V4,
    PREFER_DEFAULT_ROUTE_V6,
    PREFER_V6,
    PREFER_NO_CARRIER,
    PREFER_LOOPBACK_V4,
    PREFER_LOOPBACK_V6,
    PREFER_NEVER
};

static enum preference preference_of(const struct ifaddrs *entry, const struct ip *ip,
                                     const struct default_routes *routes)
{
    /* A link-local address means nothing without its scope, which is not the same on another host. */
    static const struct ip link_local = {16, {0xfe, 0x80}};
    if (!ip->length || !(entry->ifa_flags & IFF_UP) || ip_share_prefix(ip, &link_local, 10))
        return PREFER_NEVER;
    if (ip_is_loopback(ip))
        return ip->length == 4 ? PREFER_LOOPBACK_V4 : PREFER_LOOPBACK_V6;
    if (!(entry->ifa_flags & IFF_RUNNING))
        return PREFER_NO_CARRIER;
    if (ip->length == 16)
        return strcmp(entry->ifa_name, routes->v6) == 0 ? PREFER_DEFAULT_ROUTE_V6 : PREFER_V6;
    return strcmp(entry->ifa_name, routes->v4) == 0 ? PREFER_DEFAULT_ROUTE : PREFER_V4;
}

static void collect(const struct ifaddrs *entries, char *const *names, struct interfaces *interfaces)
{
    struct default_routes routes;
    find_default_route("/proc/thread-self/net/route", "%15s 00000000 %*s %*s %*s %*s %*s 00000000%n",
                       routes.v4);
    find_default_route("/proc/thread-self/net/ipv6_route", "%*s 00 %*s %*s %*s %*s %*s %*s %*s %15s%n",
                       routes.v6);
    interfaces->count = 0;
    for (enum preference preference = 0; preference < PREFER_NEVER; preference++) {
        size_t room = preference < PREFER_LOOPBACK_V4 ? INTERFACES_MAX - 1 : INTERFACES_MAX;
        for (const struct ifaddrs *entry = entries; entry && interfaces->count < room;
             entry = entry->ifa_next) {
            struct interface interface = {.ip = ip_of(entry->ifa_addr), .preference = (uint8_t)preference};
            if (preference_of(entry, &interface.ip, &routes) != preference)
                continue;
            /* eth0:1 labels a further address of eth0. */
            snprintf(interface.name, sizeof interface.name, "%.*s", (int)strcspn(entry->ifa_name, ":"),
                     entry->ifa_name);
            struct ip mask = ip_of(entry->ifa_netmask);
            for (size_t i = 0; i < mask.length; i++)
                interface.prefix += (uint8_t)__builtin_popcount(mask.bytes[i]);
            if (is_allowed(names, interface.name))
                interfaces->at[interfaces->count++] = interface;
        }
    }
}

int devices_interfaces(const struct settings *settings, struct interfaces *interfaces)
{
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0)
        return fail_errno("cannot list the network interfaces");
    collect(entries, settings->devices, interfaces);
    if (!interfaces->count && devices_fabrics(settings) != 1U << FABRIC_TCP)
        collect(entries, NULL, interfaces);
    freeifaddrs(entries);
    return 0;
}
